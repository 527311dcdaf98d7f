"""Ordinary environments whose flags, rewards, arrays or episodes are not the usual ones."""

import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from own_envs import BOX, MODES, Walk, register, tenth, walks, write_walks
from sled import registered, result, stored, train

from gpil_data import GpilError
from gpil_data.layout import Layout
from gpil_rl import PolicyConfig, PpoConfig, VectorProximityReward
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.ppo import Ppo
from gpil_rl.cli import main
from gpil_rl.envs import simulator as simulating
from gpil_rl.envs.gym_api import success_flags
from gpil_rl.envs.simulator import Simulator
from gpil_rl.runs.metrics import read_metrics


def walk_with(change, limit=5):
    class Changed(Walk):
        def step(self, action):
            return change(self, *super().step(action))

    return registered(Changed, limit)


def onwards(env, steps):
    return Simulator(env, Layout.of(BOX), 0, False).collect(lambda rows: np.ones(len(rows), int), steps)


@pytest.mark.parametrize("grade", [lambda x: x / 7, lambda x: "no", lambda x: x - 9])
def test_a_score_is_not_taken_for_a_success_flag(grade, capsys):
    assert train(walk_with(lambda env, *step: (*step[:4], {"success": grade(env.x)})), write_walks()) == 1
    assert "a success flag is true or false" in capsys.readouterr().err


def test_a_batch_of_scores_is_refused_unless_a_flag_stands_beside_it():
    done, scores = np.zeros(2, bool), {"success": np.array([0.0, 0.4])}
    assert success_flags({**scores, "is_success": np.array([1.0, 0.0])}, done).tolist() == [True, False]
    with pytest.raises(GpilError, match=r"is 0\.4"):
        success_flags(scores, done)


@pytest.mark.parametrize("option", [[], ["--success-signal"], ["--no-success-signal"]])
def test_a_flag_that_appears_only_on_success_works(option):
    def sparse(env, obs, reward, terminated, truncated, info):
        return obs, reward, env.x == 8, truncated, {"success": True} if env.x == 8 else {}

    dataset = write_walks(paths=[range(9)] * 10)
    assert train(walk_with(sparse, limit=10), dataset, "cloning.first_updates=100", *option) == 0
    assert result()["success_rate"] >= 0.8
    assert result()["success_signal"] == (option == ["--success-signal"])


@pytest.mark.parametrize(("reward", "flag"), [(np.nan, True), (None, True), (-np.inf, False)])
@pytest.mark.curve
def test_a_reward_that_is_no_number_leaves_valid_files(reward, flag):
    task = walk_with(lambda env, obs, _, *step: (obs, reward, *step[:2], step[2] if flag else {}))
    assert train(task, write_walks()) == 0
    assert result()["mean_return"] is None and (result()["success_rate"] is not None) == flag
    assert main(["report", "run"]) == 0


@pytest.mark.parametrize("method", ["step", "close"])
def test_an_environment_that_exits_fails_the_run(method, capsys):
    assert train(registered(type("Leaves", (Walk,), {method: lambda *_: sys.exit(0)})), write_walks()) == 1
    assert "the environment raised SystemExit" in capsys.readouterr().err


def test_a_same_step_environment_may_reuse_its_array():
    rollout = onwards(walks(2, "SameStep", 4, quirk="reuses its buffer"), 5)
    assert rollout.next_obs[:, 1, 0].tolist() == [1, 2, 3, 4, 1]
    env = VectorProximityReward(walks(2, "SameStep", 1, quirk="reuses its buffer"), tenth())
    env.reset()
    assert env.step(np.ones(2, int))[1] == pytest.approx([0.1, 0.1])


def test_final_observations_that_are_overwritten_out_of_reach_are_refused(monkeypatch):
    monkeypatch.setattr(simulating, "keep_final_observations", lambda env: None)
    with pytest.raises(GpilError, match="return a copy"):
        onwards(walks(8, "SameStep", 4, quirk="reuses its buffer"), 12)


def test_reset_steps_do_not_enter_the_rewards_scale():
    def spread(mode):
        rollout = onwards(walks(1, mode, 2), 30 if mode is AutoresetMode.NEXT_STEP else 20)
        actions = Simulator(walks(1, mode), Layout.of(BOX), 0).actions
        policy = Policy(PolicySpec(Layout.of(BOX), actions, PolicyConfig(hidden=())))
        ppo = Ppo(policy, PpoConfig(epochs=0, discount=0.5), 1, np.random.default_rng(0))
        ppo.update(rollout, np.full(rollout.valid.shape, 4, np.float32), 0)
        return ppo.scaler.spread.std.item()

    assert [spread(mode) for mode in MODES] == pytest.approx([1] * 3)  # of returns 4 and 6


def test_the_reward_is_fine_tuned_though_no_episode_ends():
    assert train(registered(limit=500), stored(), "eval_episodes=1", "--no-success-signal") == 0
    rows = read_metrics(Path("run"))
    assert not any("length" in row for row in rows) and len({row["reward_loss"] for row in rows}) == 3


def test_a_size_that_cannot_be_allocated_gets_one_line(capsys):
    assert train(register(), write_walks(), "policy.hidden=[1,99999999999999]") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "not enough memory" in line
