"""Runs that are extended, that start from earlier models, that watch themselves, and `gpil eval`."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import sled
import toy
from PIL import Image
from tiny import SETTINGS, TD3, after_rounds, command, ctrl_c, outcome

from gpil_data import build_dataset
from gpil_models import load_reward, save_reward
from gpil_rl import load_policy
from gpil_rl.cli import main
from gpil_rl.report.records import find_runs
from gpil_rl.runs.metrics import read_metrics
from gpil_rl.workflows.watch import levelled_off

both_learners = pytest.mark.parametrize("learner", [(), TD3], ids=["ppo", "td3"])
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 4))


@pytest.fixture
def run(point):
    dataset = build_dataset(point, episodes=10).id
    return lambda out, *more, steps=120, demos=dataset: main(command(point, demos, out, *more, steps=steps))


@pytest.fixture
def any_reward_judges(monkeypatch):
    """These runs' rewards have learned too little to be trusted with an estimate."""
    monkeypatch.setattr("gpil_models.rewards.judge.LEAST_RISE", -1)


def read(folder, name="result.json"):
    return json.loads(Path(folder, name).read_text())


@both_learners
def test_more_steps_extend_a_finished_run(run, learner, capsys):
    assert run("run", *learner) == 0
    rows, first = read_metrics(Path("run")), read("run")
    shutil.copytree("run", "stopped")
    assert run("run", *learner, "--resume", steps=360) == 0
    longer = read_metrics(Path("run"))
    assert longer[: len(rows)] == rows and longer[-1]["env_steps"] == read("run")["env_steps"] == 360
    assert read("run", "config.json")["earlier_results"][0]["mean_return"] == first["mean_return"]
    assert not np.allclose(load_policy("run")(STATES), load_policy("stopped")(STATES))

    with after_rounds(1, ctrl_c):
        assert run("stopped", *learner, "--resume", steps=360) == 130
    assert not Path("stopped/result.json").exists()
    assert run("stopped", *learner, "--resume", steps=360) == 0
    assert outcome("stopped") == outcome("run")

    assert run("run", *learner, "--resume", steps=240) == 1
    assert "can only grow" in capsys.readouterr().err and read("run")["env_steps"] == 360


def test_a_run_with_no_checkpoint_is_pointed_to_its_models(run, capsys):
    assert run("run", "--no-keep-checkpoint") == 0
    assert run("run", "--resume", steps=240) == 1
    assert "--reward run --policy run" in capsys.readouterr().err and read("run")["env_steps"] == 120


@both_learners
def test_a_run_starts_from_earlier_models_and_inherits_their_signals(run, learner):
    assert run("first", *learner, "--success-signal") == 0
    grown, frozen = toy.write_demos("toy/grown-v0"), (*learner[1:], "online.updates=0", "ppo.epochs=0")
    options = *frozen, "--no-success-signal", "--reward", "first", "--policy", "first", "--seed", "1"
    assert run("second", *options, demos=grown) == 0
    np.testing.assert_array_equal(*(load_reward(name).proximity(STATES) for name in ("first", "second")))
    # td3's policy goes on fading the columns in which it strays.
    np.testing.assert_allclose(
        *(load_policy(name)(STATES) for name in ("first", "second")), atol=0.05 * bool(learner)
    )
    result, config = read("second"), read("second", "config.json")
    assert (result["signals"], result["success_signal"]) == (["states", "success"], False)
    assert config["recipe"]["learner"] == ("td3" if learner else "ppo")
    assert [seen["dataset_id"] for seen in config["earlier_datasets"]] == [read("first")["dataset_id"]]
    assert 'from_policy="first"' in next(find_runs(Path("second"))).set


@both_learners
def test_a_started_run_resumes_after_its_source_is_gone(run, learner):
    assert run("first", *learner) == 0
    options = *learner, "--reward", "first", "--policy", "first", "--resume"
    assert run("whole", *options, steps=240) == 0
    with after_rounds(2, ctrl_c):
        assert run("parts", *options, steps=240) == 130
    shutil.rmtree("first")
    assert run("parts", *options, steps=240) == 0
    assert outcome("parts") == outcome("whole")


def test_a_pretrained_reward_and_a_cloned_policy_go_together(run):
    dataset = toy.write_demos("toy/grown-v0")
    assert main(["pretrain", dataset, "--out", "reward", "--set", *SETTINGS, "proximity.step_cost=0.5"]) == 0
    assert run("cloned", "--method", "bc") == 0
    assert run("run", "--no-success-signal", "--reward", "reward", "--policy", "cloned") == 0
    assert read("run")["signals"] == ["states", "actions"] and load_reward("run").config.step_cost == 0.5
    save_reward(load_reward("reward"), "bare")  # as a script leaves it, with no record of what it saw
    assert run("unknown", "--no-success-signal", "--reward", "bare") == 0
    assert read("unknown")["signals"] == ["states", "success"]


def test_models_that_do_not_fit_are_refused_before_training(run, capsys):
    class Strong(sled.Sled):
        action_space = gym.spaces.Box(-3, 3, (2,), np.float32)

    dataset, strong = sled.stored(), sled.registered(Strong)
    assert sled.train(sled.registered(), dataset, out="sled") == run("point") == 0
    for attempt, cause in [
        (lambda: run("new", "--reward", "sled"), "are (4,), but the reward in sled's are (6,)"),
        (lambda: run("new", "--policy", "sled"), "are (4,), but the policy in sled's are (6,)"),
        (lambda: run("new", "--reward", "point", "--policy", "sled"), "are (4,) and (6,)"),
        (
            lambda: sled.train(strong, dataset, "--policy", "sled", out="new"),
            "the policy's are (-2, -2) to (2, 2)",
        ),
        (lambda: main(["eval", "sled", "--task", strong, "--out", "new"]), "actions are (-3, -3) to (3, 3)"),
        (lambda: main(["eval", "sled", "--task", "point", "--out", "new"]), "the policy's are (6,)"),
        (lambda: run("new", "proximity.hidden=[9]", "--reward", "point"), "proximity.hidden=(8,)"),
        (lambda: run("new", *TD3, "--policy", "point"), "another learner's"),
        (lambda: run("new", "--method", "gaifo", "--reward", "point"), "has no proximity reward"),
        (lambda: run("new", "--method", "gaifo", "--patience", "2"), "needs an estimate"),
        (lambda: run("new", "--reward", "nowhere"), "nowhere holds no reward"),
    ]:
        capsys.readouterr()
        assert attempt() == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line and not Path("new").exists()


@both_learners
def test_evaluations_are_logged_and_change_no_weight(run, learner, any_reward_judges):
    assert (
        run("plain", *learner, steps=240) == run("watched", *learner, "--eval-every", "120", steps=240) == 0
    )
    assert outcome("watched")[0] == outcome("plain")[0]
    looks = [row for row in read_metrics(Path("watched")) if "eval_success" in row]
    assert [row["env_steps"] // 120 for row in looks] == [1, 2]
    assert all({"eval_return", "estimated_success"} <= row.keys() for row in looks)


@pytest.mark.parametrize(
    ("estimates", "level"),
    [
        ([0.2, 0.8, 0.8, 0.78], True),
        ([0.2, 0.8, 0.8], False),  # too soon
        ([0.2, 0.8, 0.86, 0.8], False),  # it rose
        ([0.2, 0.8, 0.8, 0.5], False),  # a setback
        ([0, 0, 0, 0], False),  # it has yet to begin
    ],
)
def test_levelling_off_by_hand(estimates, level):
    assert levelled_off(estimates, patience=2) == level


@both_learners
def test_the_estimate_stops_a_run_and_task_success_does_not(
    run, learner, any_reward_judges, monkeypatch, capsys
):
    options = *learner, "--no-success-signal", "--eval-every", "60", "--patience", "2"
    monkeypatch.setattr(
        "gpil_models.rewards.judge.Judge.__call__", lambda _, rows: (rows[:, 0], rows[:, 0] < 99)
    )
    assert run("run", *options, steps=1200) == 0
    assert "levelled off" in capsys.readouterr().out
    assert sum("estimated_success" in row for row in read_metrics(Path("run"))) == 3
    assert read("run")["levelled_off"] and read("run")["env_steps"] < 300

    monkeypatch.setattr(toy.Point, "_success", lambda task: np.ones(task.num_envs, bool))
    assert run("flattered", *options, steps=1200) == 0
    assert outcome("flattered")[0] == outcome("run")[0] and read("flattered")["success_rate"] == 1


def test_a_run_says_when_it_never_came_near_and_when_it_cannot_tell(run, any_reward_judges, capsys):
    lost = "ppo.epochs=0", "cloning.explore_steps=0"
    assert run("lost", *lost, "--no-success-signal") == 0
    assert "never came near the demos' ends" in capsys.readouterr().out
    assert read("lost")["estimated_success"] == read("lost")["success_rate"] == 0

    assert run("rough", "demos.infer_goal=false", "pretrain_updates=30", "cloning.clone_updates=30") == 0
    assert "may be far too high" in capsys.readouterr().out and read("rough")["estimated_by"] == "proximity"

    # Its settings would fit the reward online, but the run ends with the cloned policy.
    assert run("unfitted", *TD3, "pretrain_updates=0", "td3.updates_per_step=0") == 0
    assert "No estimate" in capsys.readouterr().out and "estimated_success" not in read("unfitted")


def test_eval_takes_another_task_and_seed_and_writes_each_episode():
    class Drawn(sled.Sled):
        metadata = {"render_modes": ["rgb_array"]}

        def __init__(self, render_mode=None, cost=1.0):
            self.render_mode, self.cost = render_mode, cost

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, -self.cost, *rest

        def render(self):
            return np.full((8, 8, 3), 40 * self.state[2] % 255, np.uint8)

    assert sled.train(sled.registered(), sled.stored()) == 0
    other = ["eval", "run", "--task", sled.registered(Drawn), "--episodes", "5", "--max-episode-steps", "7"]
    assert main([*other, "--env-kwargs", "cost=2", "--out", "first"]) == 0
    assert main([*other, "--seed", "3", "--no-video"]) == 0
    (second,) = Path("run/evals").glob("Sled*-seed3")
    first, then = (
        list(csv.DictReader(Path(x, "episodes.csv").read_text().splitlines())) for x in ("first", second)
    )
    assert [(row["episode"], row["return"], row["length"]) for row in first] == [
        (str(x), "-14.0", "7") for x in range(5)
    ]
    assert [row["peak_score"] for row in first] != [row["peak_score"] for row in then]
    assert read("first", "eval.json")["success_rate"] == np.mean([int(row["success"]) for row in first])
    with Image.open("first/video.gif") as film:
        assert film.size == (3 * 192, 192)
    assert len(list(find_runs(Path()))) == 1
