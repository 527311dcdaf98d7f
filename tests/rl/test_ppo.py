import math

import numpy as np
import pytest
import torch

from gpil_data.layout import Layout
from gpil_data.tasks.base import unbounded, unit_box
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.mlp import MemberLinear
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.ppo import Ppo, RewardScaler, Targets, advantages, ppo_loss
from gpil_rl.config import PolicyConfig, PpoConfig
from gpil_rl.envs.spaces import Actions


@pytest.mark.parametrize(
    ("terminal", "done", "expected"),
    [
        # The errors are 1 + 2/2 - 1 = 1, then 2 + 4/2 - 2 = 2 or 0 if terminal, then 3 + 8/2 - 3 = 4.
        (False, False, [1.75, 3, 4]),
        (False, True, [1.5, 2, 4]),
        (True, True, [1, 0, 4]),
    ],
)
def test_advantages_at_a_timeout_and_a_termination(terminal, done, expected):
    columns = [[1.0, 2, 3], [1.0, 2, 3], [2.0, 4, 8], [False, terminal, False], [False, done, False]]
    found = advantages(*(np.array(column)[:, None] for column in columns), discount=0.5, gae_lambda=0.5)
    assert found[:, 0].tolist() == expected


def test_rewards_are_divided_by_the_spread_of_returns():
    done = np.array([[False], [True], [False]])
    scaled = RewardScaler(1, discount=0.5)(np.full((3, 1), 4.0), done, np.ones_like(done))
    np.testing.assert_allclose(scaled, 4 / np.std([4, 6, 4]), rtol=1e-5)


def test_log_probabilities_are_those_of_a_gaussian():
    policy = Policy(PolicySpec(Layout.of(unbounded(2)), Actions.of(unit_box(3)), PolicyConfig(std=0.3)))
    means, actions = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    ours = policy.distribution(means)
    gaussian = torch.distributions.Normal(means, 0.3)
    torch.testing.assert_close(ours.log_prob(actions), gaussian.log_prob(actions).sum(dim=1))
    torch.testing.assert_close(ours.entropy(), gaussian.entropy().sum(dim=1).mean())


@pytest.mark.parametrize(("clip_values", "value_loss"), [(False, 0.5), (True, 0.82)])
def test_the_loss_by_hand(clip_values, value_loss):
    actor = torch.distributions.Categorical(logits=torch.zeros(2, 2))
    # Both ratios are 2. The advantage of 1 is clipped to 1.2, and that of -1 to 0.8 of a start at 5.
    # The first value is right, but clipped to 0.2 it is 0.8 short. The second is 1 short either way.
    columns = [0, 1], [math.log(0.25)] * 2, [1, 5.0], [1.0, -1], [0.0, 0], [1.0, 1]
    config = PpoConfig(clip_values=clip_values, entropy=0.3)
    loss, _ = ppo_loss(actor, torch.tensor([1.0, 0]), Targets(*map(torch.tensor, columns)), config)
    assert loss.item() == pytest.approx(0.25 * value_loss - (1.2 - 4) / 2 - 0.3 * math.log(2), abs=1e-6)


def test_a_users_hooks_see_every_layer_of_an_update():
    policy = Policy(PolicySpec(Layout.of(unbounded(2)), Actions.of(unit_box(1)), PolicyConfig()))
    layers, seen = [each for each in policy.modules() if isinstance(each, MemberLinear)], set()
    for layer in layers:
        layer.register_forward_hook(lambda module, _, out: seen.add(module) if out.requires_grad else None)
    obs, no = np.zeros((32, 64, 2), np.float32), np.zeros((32, 64), bool)
    rollout = Rollout(obs=obs, actions=obs[..., :1], next_obs=obs, terminated=no, truncated=no, valid=~no)
    Ppo(policy, PpoConfig(epochs=1), 64, np.random.default_rng(0)).update(rollout, obs[..., 0], 0)
    assert seen == set(layers)


@pytest.mark.parametrize("weight", [1, 0.25])
def test_an_earlier_policys_samples_count_by_how_likely_they_are_now(weight):
    policy = Policy(PolicySpec(Layout.of(unbounded(2)), Actions.of(unit_box(1)), PolicyConfig()))
    obs, actions, no = np.zeros((1, 2, 2), np.float32), np.float32([[[0.3], [-0.3]]]), np.zeros((1, 2), bool)
    rollout = Rollout(obs=obs, actions=actions, next_obs=obs, terminated=~no, truncated=no, valid=~no)
    acted = policy.log_probs(obs[0], actions[0]) - np.log([1, weight], dtype=np.float32)
    ppo = Ppo(policy, PpoConfig(epochs=1, minibatches=1), 2, np.random.default_rng(0))
    # The advantages are +1 and -1. A ratio of 0.25 would be clipped to 0.8, were it not the starting point.
    metrics = ppo.update(rollout, np.array([[1.0, 0.0]]), 0, acted=acted)
    assert metrics["surrogate"] == pytest.approx((1 - weight) / 2, abs=1e-3)
