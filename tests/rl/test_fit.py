"""Demos are compared with the environment before training."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sled import Sled, demos, registered, stored, train
from tiny import outcome

from gpil_data import Demos, GpilError, build_dataset, load_demos, make_task
from gpil_data.layout import Layout
from gpil_models import DemoDataModule
from gpil_rl import Learner
from gpil_rl.envs.fit import check_fit


def packed(episodes):
    layout = Layout.of(gym.spaces.Box(-np.inf, np.inf, episodes[0].shape[1:]))
    lengths = np.array([len(rows) - 1 for rows in episodes])
    return Demos(layout=layout, rows=layout.pack(np.concatenate(episodes)), lengths=lengths)


def check(episodes, kind=Sled):
    check_fit(gym.make_vec(registered(kind), 4), packed(episodes))


def finer(rows, times):
    at = np.linspace(0, len(rows) - 1, times * (len(rows) - 1) + 1)
    return np.column_stack([np.interp(at, np.arange(len(rows)), column) for column in rows.T])


def idling(rows):
    waiting = np.concatenate([rows[[0] * 150], rows, rows[[-1] * 150]])
    return waiting + np.random.default_rng(0).normal(0, 0.005, waiting.shape)


class NoVelocity(Sled):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def show(self):
        return self.state[:4].copy()


@pytest.mark.parametrize("count", [3, 20])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:, [2, 3, 0, 1, 4, 5]], "columns 2, 3, the environment moves"),
        (lambda rows: rows[:, [0, 1, 3, 2, 4, 5]], "as their velocity"),
        (lambda rows: rows * 100, "columns 0, 1, 2, 3, .*other units"),
        (lambda rows: rows / 1000, "columns 0, 1, 2, 3, .*other units"),
        (lambda rows: rows * [57.3, 1, 1, 1, 1, 1], "column 0, .*other units"),
        (lambda rows: rows * [1, 1, 1, 1, 1, 1000], "column 3, .*their velocity"),
        (lambda rows: rows + np.array([0, 40, 0, 40, 0, 0]), r"columns 1, 3, the demos start at \d\d"),
        (lambda rows: finer(rows, 8), r"columns 2, 3, the demos move 0\.1\d+ times"),
    ],
)
def test_other_orders_units_and_rates_are_refused_with_their_columns(change, message, count):
    with pytest.raises(GpilError, match=message):
        check([change(rows) for rows in demos(count)])


def test_another_rate_shows_without_a_velocity_too():
    check([rows[:, :4] for rows in demos()], NoVelocity)
    with pytest.raises(GpilError, match=r"columns 2, 3, .* an episode has 30"):
        check([finer(rows[:, :4], 12) for rows in demos()], NoVelocity)


@pytest.mark.parametrize(
    "episodes",
    [
        demos(1),
        demos(2),
        demos(5, lambda start: (start[:2] > 2).all()),
        demos(5, lambda start: np.abs(start[2:4]).max() < 0.4),
        [rows[len(rows) // 2 - 1 :] for rows in demos()],
        [idling(rows) for rows in demos()],
        [finer(rows, 2) * [1, 1, 1, 1, 0.5, 0.5] for rows in demos()],
    ],
    ids=["one", "two", "goals in a corner", "starts in the middle", "begun late", "idle", "gentle"],
)
def test_demos_that_cover_less_pass(episodes):
    check(episodes)


def test_an_expert_that_dithers_passes_under_another_integrator():
    env = gym.make("CartPole-v1")
    rows = [env.reset(seed=4)[0]]
    for _ in range(60):
        rows.append(env.step(int(2 * rows[-1][2] + rows[-1][3] > 0))[0])
    check_fit(gym.make_vec("CartPole-v1", 16), packed([np.array(rows)]))


def test_demos_of_a_rare_start_pass():
    class RareGoal(Sled):
        def reset(self, **arguments):
            super().reset(**arguments)
            self.state[0] = 2.5 * (self.np_random.random() < 0.03)
            return self.show(), {}

    check([rows + np.array([1, 0, 1, 0, 0, 0]) * (2.5 - rows[0, 0]) for rows in demos(3)], RareGoal)


@pytest.mark.parametrize(
    ("task", "level"),
    [("maze2d", None), ("fetch-pick", 2), ("fetch-push", 2), ("ant-reach", 0.05), ("hand-rotate", 0.5)],
)
def test_a_few_demos_pass_at_the_hardest_levels(task, level):
    dataset = build_dataset(task, episodes=3, coverage=None if level else 0.25)
    check_fit(make_task(task, 16, noise=level, reduced=True), load_demos(dataset.id))


def test_another_tasks_demos_are_refused_by_their_record_or_by_their_values(capsys):
    pushes = build_dataset("fetch-push", episodes=3).id
    assert train("fetch-pick", pushes) == 1
    assert "holds demos of fetch-push, not of fetch-pick" in capsys.readouterr().err
    with pytest.raises(GpilError, match=r"15, the demos start at 0\.42"):
        check_fit(make_task("fetch-pick", 16), load_demos(pushes))
    assert train("maze2d", stored()) == 1
    assert "do not fit the environment" in capsys.readouterr().err and not Path("run").exists()


def test_a_learner_refuses_them_too():
    data = DemoDataModule(packed([rows * 1000 for rows in demos()]))
    with pytest.raises(GpilError, match="other units"):
        Learner(gym.make_vec(registered(), 4), data, 1000)


def test_the_comparison_changes_no_run():
    task, dataset = registered(), stored()
    assert train(task, dataset) == train(task, dataset, "demos.check_fit=false", out="unchecked") == 0
    assert outcome("run")[0] == outcome("unchecked")[0]

    data = DemoDataModule(build_dataset("fetch-push", episodes=3).id)
    checked = Learner(make_task("fetch-push", 4), data, 1000).simulator
    fresh = type(checked)(make_task("fetch-push", 4), data.profile.layout, 0, False)
    rollouts = [each.collect(lambda rows: np.full((4, 3), 0.3), 5) for each in (checked, fresh)]
    assert np.array_equal(rollouts[0].next_obs, rollouts[1].next_obs)


class Fenced(NoVelocity):
    observation_space = gym.spaces.Box(-4, 4, (4,), np.float64)


class Frozen(NoVelocity):
    def show(self):
        return np.zeros(4)


def test_demos_outside_the_space_or_in_a_frozen_environment_are_refused():
    episodes = [rows[:, :4] for rows in demos(20)]
    check(episodes, Fenced)
    with pytest.raises(GpilError, match="outside the observation space"):
        check([finer(rows, 2) * 8 for rows in episodes], Fenced)
    with pytest.raises(GpilError, match="do not fit the environment"):
        check(episodes, Frozen)
