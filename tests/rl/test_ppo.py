import numpy as np
import pytest
import torch

from gpil_data.layout import Layout
from gpil_data.tasks.base import unbounded, unit_box
from gpil_models.rollouts import Rollout
from gpil_rl.config import PolicyConfig, PpoConfig
from gpil_rl.policy import Actions, Policy, PolicySpec
from gpil_rl.ppo import Ppo, RewardScaler, advantages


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
    scaled = RewardScaler(1, discount=0.5)(np.full((3, 1), 4.0), np.array([[False], [True], [False]]))
    np.testing.assert_allclose(scaled, 4 / np.std([4, 6, 4]), rtol=1e-5)


def test_log_probabilities_are_those_of_a_gaussian():
    policy = Policy(PolicySpec(Layout.of(unbounded(2)), Actions.of(unit_box(3)), PolicyConfig(std=0.3)))
    means, actions = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    log_probs, entropy = policy.log_prob_and_entropy(means, actions)
    gaussian = torch.distributions.Normal(means, 0.3)
    torch.testing.assert_close(log_probs, gaussian.log_prob(actions).sum(dim=1))
    torch.testing.assert_close(entropy, gaussian.entropy().sum(dim=1).mean())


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
