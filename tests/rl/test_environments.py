import json
import os
import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from own_envs import BOX, QUICK, SPACES, register, write_walks

from gpil_data import Episode, GpilError, dataset_info, write_dataset
from gpil_data.layout import Layout
from gpil_rl import evaluate, load_policy
from gpil_rl.cli import main
from gpil_rl.envs import make
from gpil_rl.envs.checks import check_dataset
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.subproc import Spread


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def train(task, *options):
    cloning = ["cloning.first_updates=100", "cloning.clone_updates=100"]
    return main(["train", task, "--dataset", "walks-v0", "--out", "run", *options, *QUICK, *cloning])


def result():
    return json.loads(Path("run/result.json").read_text())


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("box", None), ("discrete", AutoresetMode.NEXT_STEP), ("dict", AutoresetMode.SAME_STEP)],
)
def test_training_on_an_own_environment_reaches_its_goal(kind, mode, capsys):
    write_walks(kind=kind)
    assert train(register(mode, kind=kind)) == 0
    assert result()["success_rate"] >= 0.9  # random actions reach 0.5
    assert result()["signals"] == ["states", "success"]
    assert 396 < result()["env_steps"] <= 400
    assert "physics" not in capsys.readouterr().out


def test_a_module_in_the_working_folder_with_no_flag_reports_its_return(capsys):
    Path("flagless.py").write_text(
        "import gymnasium as gym\n"
        "options = {'flag': None, 'ends_at': 3}\n"
        "gym.register('Flagless-v0', 'own_envs:Walk', max_episode_steps=5, kwargs=options)"
    )
    write_walks()
    assert train("flagless:Flagless-v0") == 0
    assert result()["success_rate"] is None and result()["signals"] == ["states"]
    assert -3.5 < result()["mean_return"] <= -3
    assert "Mean return -3." in capsys.readouterr().out


def test_an_own_time_limit_and_a_flag_on_the_last_step_alone_are_found():
    write_walks()
    assert train(register(limit=None, truncates_after=3, quirk="flags last")) == 0
    assert result()["success_signal"]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"kind": "dict"}, [], "observations are at: (1,), more/odd: Discrete(2), but walks-v0's are (1,)"),
        ({"limit": None}, [], "--max-episode-steps"),
        ({"limit": None, "ends_at": 3}, [], "--max-episode-steps"),
        ({"colour": "red"}, [], "unexpected keyword argument 'colour'"),
    ],
)
def test_an_unfit_environment_is_refused_before_training(options, arguments, message, capsys):
    write_walks()
    assert train(register(**options), *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent_simulator", "No module named 'absent_simulator'"), ("\n1 / 0", "in broken.py, line 2")],
)
def test_a_module_that_cannot_be_imported_is_named(source, message):
    Path("broken.py").write_text(source)
    with pytest.raises(GpilError, match=message):
        make_env("broken:Any-v0", 1)


def test_equal_shapes_with_other_meanings_are_refused():
    pixels = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    videos = write_dataset("videos-v0", [Episode(np.zeros((2, 16, 16, 3), np.uint8))], pixels)
    with pytest.raises(GpilError, match="images are float32, but videos-v0's are uint8"):
        check_dataset(gym.spaces.Box(0, 1, (16, 16, 3), np.float32), "Camera-v0", videos)
    with pytest.raises(GpilError, match="counts from 0, but walks-v0's from -1"):
        check_dataset(gym.spaces.Discrete(12), "Cells-v0", dataset_info(write_walks(kind="discrete")))


def test_evaluation_stops_when_an_environment_outlasts_its_time_limit():
    write_walks()
    assert train(register()) == 0
    task = register(AutoresetMode.NEXT_STEP, max_episode_steps=10**9)
    with pytest.raises(GpilError, match="does not truncate its episodes after its 5 steps"):
        evaluate(load_policy("run"), task)


def test_a_slow_environment_is_spread_and_takes_the_same_steps():
    task, rollouts = register(kind="dict", quirk="slow"), []
    for threads in (1, 2):
        with closing(make_env(task, 5, threads=threads)) as env:
            assert isinstance(env, Spread) == (threads == 2)
            simulator, rng = Simulator(env, Layout.of(SPACES["dict"]), 0, True), np.random.default_rng(0)
            rollouts.append(simulator.collect(partial(lambda rng, _: rng.integers(2, size=5), rng), 20))
    np.testing.assert_equal(vars(rollouts[1]), vars(rollouts[0]))
    assert rollouts[0].success.any(axis=0).all() and len(np.unique(rollouts[0].obs[0], axis=0)) > 1
    assert [worker.process.poll() for worker in env.workers] == [0]


def test_a_fast_environment_and_one_that_cannot_be_sent_stay_in_this_process(monkeypatch):
    assert not isinstance(make_env(register(), 4, threads=2), Spread)
    monkeypatch.setattr(make, "WORTH_A_PROCESS", 1e-12)
    lock, walk = threading.Lock(), gym.spec(register())
    gym.register("Locked-v0", lambda: lock and gym.make(walk).unwrapped, max_episode_steps=5)
    assert not isinstance(make_env("Locked-v0", 4, threads=2), Spread)


@pytest.mark.parametrize(
    ("quirk", "message"),
    [("raises in a worker", "RuntimeError in own_envs.py"), ("exits in a worker", "died with exit status 7")],
)
def test_a_failing_worker_stops_the_run_with_the_cause(quirk, message, monkeypatch):
    monkeypatch.setenv("WALK_HOME", str(os.getpid()))
    monkeypatch.setattr(make, "WORTH_A_PROCESS", 1e-12)
    with closing(make_env(register(quirk=quirk), 2, threads=2)) as env:
        simulator = Simulator(env, Layout.of(BOX), 0)
        with pytest.raises(GpilError, match=message):
            simulator.collect(lambda rows: np.ones(2, int), 1)


@pytest.mark.parametrize("task", ["FetchPush-v4", "HandManipulateBlockRotateZ-v1"])
def test_stock_robotics_environments_place_their_objects(task):
    """Both set and read a free joint through the helpers that the shim mends."""
    with closing(make_env(task, 1)) as env:
        places = [env.reset(seed=seed)[0]["achieved_goal"] for seed in (0, 1, 0)]
        assert "is_success" in env.step(env.action_space.sample())[4]
    assert np.allclose(places[0], places[2]) and not np.allclose(places[0], places[1], atol=1e-3)
