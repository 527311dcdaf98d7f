"""The labels that the learner's own episodes get."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch

from gpil_data import Demos
from gpil_data.layout import Layout
from gpil_models import DemoDataModule, OnlineConfig, ProximityConfig, ProximityEnsemble, RolloutDataModule
from gpil_models.data.experience import Experience
from gpil_models.data.rollouts import Rollout
from gpil_models.goals.rule import GoalRule, Term

ON_A_LINE = GoalRule((Term(achieved=0, desired=1),), radius=0.1)


def walk(positions, goal, success=None, ends=True):
    """One environment's steps along a line. States are (position, goal) and actions the moves."""
    rows = np.array([[[position, goal]] for position in positions], np.float32)
    never = np.zeros((len(rows) - 1, 1), bool)
    last = (np.arange(len(never)) == len(never) - 1)[:, None] & ends
    flags = None if success is None else np.array(success, bool)[:, None]
    moves = np.diff(rows[..., :1], axis=0)
    return Rollout(
        obs=rows[:-1],
        actions=moves,
        next_obs=rows[1:],
        terminated=never,
        truncated=last,
        valid=~never,
        success=flags,
    )


def remembered(*rollouts, capacity=100, goal=ON_A_LINE):
    experience = Experience(capacity, np.zeros(2, np.float32), goal)
    for rollout in rollouts:
        experience.add(rollout)
    return experience


def line_demos():
    rows = np.concatenate([[[goal - left, goal] for left in (3, 2, 1, 0)] for goal in range(20)])
    layout = Layout.of(gym.spaces.Box(-99, 99, (2,)))
    return DemoDataModule(Demos(layout=layout, rows=rows.astype(np.float32), lengths=np.full(20, 3)))


def test_steps_count_to_the_goal_or_to_the_end_of_the_lookahead():
    experience = remembered(walk([0, 1], goal=3, ends=False), walk([1, 2, 3, 5, 8], goal=3))
    found = experience.stretches(np.arange(6), 2, 0, 0, np.random.default_rng(0))
    assert found["arrives"].tolist() == [False, True, True, True, False, False]
    assert found["agent_steps"].tolist() == [2, 2, 1, 0, 1, 1]
    assert found["later_obs"][[0, 4, 5], 0].tolist() == [2, 8, 8]
    assert experience.actions[:5, 0].tolist() == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("stitching", [0, 1])
def test_relabelled_goals_come_from_later_on_or_from_anywhere(stitching):
    experience = remembered(walk([0, 1, 2], goal=99), walk([10, 11, 12, 13], goal=99), capacity=6)
    rng = np.random.default_rng(0)
    found = experience.stretches(experience.sample(200, rng), 5, 1, stitching, rng)
    position, goal = found["agent_obs"].T
    ahead = (goal >= position) & (goal - position < 5)
    assert ahead.all() != stitching
    assert np.array_equal(found["arrives"], ahead)
    assert np.array_equal(found["agent_steps"][ahead], (goal - position)[ahead])


def test_the_flag_marks_arrival_alone_or_with_the_inferred_test():
    rollout = walk([0, 1, 2, 3], goal=2, success=[1, 1, 0])
    assert remembered(rollout, goal=None).at_goal[:4].tolist() == [False, True, True, False]
    assert remembered(rollout).at_goal[:4].tolist() == [False, False, True, False]


def test_labels_fall_from_the_doorstep_and_bootstrap_from_the_model():
    model = ProximityEnsemble(line_demos().profile, ProximityConfig(delta=0.5, doorstep=0.5))
    model.members.layers[-1].weight.data.zero_()
    model.members.layers[-1].bias.data.fill_(0.25)
    batch = {"agent_steps": torch.tensor([0.0, 1, 1]), "arrives": torch.tensor([True, True, False])}
    assert model.agent_labels(batch | {"later_obs": torch.zeros(3, 2)}).tolist() == [1, 0.25, 0.125]


def test_shortcuts_are_the_moves_that_gain_proximity():
    demos = line_demos()
    model = ProximityEnsemble(demos.profile)
    model.forward = lambda rows, autocast: 0.6 * model.delta ** (rows[None, :, 1] - rows[None, :, 0]).abs()
    data = RolloutDataModule(None, demos, OnlineConfig(shortcuts=50))
    for steps in np.random.default_rng(0).choice([-1, 1], (40, 6)):
        data.experience.add(walk(steps.cumsum(), goal=4))
    shortcuts = data.shortcuts(model)
    assert len(shortcuts.obs) > 20
    assert np.array_equal(shortcuts.actions[:, 0], np.sign(shortcuts.obs[:, 1] - shortcuts.obs[:, 0]))


def test_a_long_lookahead_takes_little_memory():
    experience = remembered(walk(np.arange(20_000), goal=19_999), capacity=30_000)
    index, rng = np.arange(0, 20_000, 10), np.random.default_rng(0)
    tracemalloc.start()
    found = experience.stretches(index, 40_000, 0, 0, rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26  # one window for all of them would take ten times that
    assert found["arrives"].all() and np.array_equal(found["agent_steps"], 19_999 - index)
