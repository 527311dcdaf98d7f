"""A reward's own verdict on whether a state has come to where the demos end."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from gpil_data import Demos
from gpil_data.layout import Layout
from gpil_models.rewards.judge import Judge


def judge(*episodes, goal=None):
    """Of a reward for which a state's one column is its proximity."""
    model = SimpleNamespace(estimate=lambda rows: rows, profile=SimpleNamespace(goal=goal))
    rows, lengths = np.concatenate(episodes)[:, None], np.array([len(x) - 1 for x in episodes])
    return Judge.calibrated(model, Demos(layout=Layout.of(gym.spaces.Box(0, 1)), rows=rows, lengths=lengths))


def test_the_threshold_is_halfway_up_the_median_demo_however_long_it_idles():
    rising = [0.2, 0.3, 0.5, 0.6]
    for tail in ([], [0.6] * 5, [0.55, 0.5]):
        found = judge(rising + tail, [0.1, 0.2, 0.5], [0.3, 0.9, 1.0])
        assert found.threshold == pytest.approx(0.4)
    assert found(np.array([[0.39], [0.41]]))[1].tolist() == [False, True]


def test_a_flat_reward_judges_only_by_its_goal_test():
    flat = [0.5, 0.52, 0.55]
    assert judge(flat) is None
    goal = SimpleNamespace(reached=lambda rows: rows[:, 0] < 0.1)
    assert judge(flat, goal=goal)(np.array([[0.0], [0.9]]))[1].tolist() == [True, False]
