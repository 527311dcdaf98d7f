"""A reward's own verdict on whether a state has come to where the demos end."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from gpil_data import Demos
from gpil_data.layout import Layout
from gpil_models import ProximityConfig
from gpil_models.data.demos import DemoProfile
from gpil_models.rewards.judge import Judge
from gpil_models.rewards.support import SupportEnsemble


def judge(*episodes, goal=None):
    """Of a reward for which a state's one column is its proximity."""
    model = SimpleNamespace(arrival=lambda rows: rows[:, 0], profile=SimpleNamespace(goal=goal))
    rows, lengths = np.concatenate(episodes)[:, None], np.array([len(x) - 1 for x in episodes])
    return Judge.calibrated(model, Demos(layout=Layout.of(gym.spaces.Box(0, 1)), rows=rows, lengths=lengths))


def test_the_threshold_is_most_of_the_way_up_the_median_demo_however_long_it_idles():
    rising = [0.2, 0.3, 0.5, 0.6]
    for tail in ([], [0.6] * 5, [0.55, 0.5]):
        found = judge(rising + tail, [0.1, 0.2, 0.5], [0.3, 0.9, 1.0])
        assert found.threshold == pytest.approx(0.48)
    assert found(np.array([[0.47], [0.49]]))[1].tolist() == [False, True]


def test_a_flat_reward_judges_only_by_its_goal_test():
    flat = [0.5, 0.52, 0.55]
    assert judge(flat) is None
    goal = SimpleNamespace(reached=lambda rows: rows[:, 0] < 0.1)
    assert judge(flat, goal=goal)(np.array([[0.0], [0.9]]))[1].tolist() == [True, False]


def test_an_end_that_is_unlike_the_demos_outranks_a_near_miss_that_is_like_them():
    profile = DemoProfile(Layout.of(gym.spaces.Box(0, 1, (2,))), None, 10, 10)
    model = SupportEnsemble(profile, ProximityConfig(scaling="whitened"))
    model.encoder.forward = lambda rows: rows  # so that a row is its progress and its support
    model.members.forward = lambda rows: torch.stack([rows[:, 0], rows[:, 1].logit()], dim=1)[None]
    rows = np.float32([[1, 0.343], [0.8, 0.729], [1, 0.001]])
    np.testing.assert_allclose(model.estimate(rows)[:, 0], [0.343, 0.512 * 0.729, 0.001], rtol=1e-4)
    np.testing.assert_allclose(model.arrival(rows), [0.7, 0.512 * 0.9, 0.1], rtol=1e-4)
    assert Judge(model, 0.6).basis == "progress and support"
