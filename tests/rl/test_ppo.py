import gymnasium as gym
import numpy as np
import pytest
import torch

from gpil_data.layout import Layout
from gpil_data.tasks.base import unbounded, unit_box
from gpil_models.rollouts import Rollout
from gpil_rl.config import PolicyConfig, PpoConfig
from gpil_rl.objective import Targets, slopes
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
    ours = policy.distribution(means.numpy(), actions.numpy())
    gaussian = torch.distributions.Normal(means, 0.3)
    np.testing.assert_allclose(ours.log_probs, gaussian.log_prob(actions).sum(dim=1), rtol=1e-5)
    np.testing.assert_allclose(ours.entropy, gaussian.entropy().sum(dim=1).mean(), rtol=1e-5)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("as_in_the_paper", [False, True])
def test_slopes_are_those_that_autograd_finds_for_the_textbook_loss(discrete, as_in_the_paper):
    torch.manual_seed(0)
    config = PpoConfig(clip_values=as_in_the_paper, mean_entropy=not as_in_the_paper, entropy=0.3)
    outputs, values, log_std = (torch.randn(shape, requires_grad=True) for shape in ((64, 3), 64, 3))
    gains, returns, drift, value_drift = torch.randn(4, 64)
    if discrete:
        reference = torch.distributions.Categorical(logits=outputs)
    else:
        reference = torch.distributions.Independent(torch.distributions.Normal(outputs, log_std.exp()), 1)
    actions = reference.sample()
    log_probs = reference.log_prob(actions)
    old_log_probs, old_values = log_probs.detach() + 0.3 * drift, values.detach() + 0.3 * value_drift
    ratio, errors = (log_probs - old_log_probs).exp(), (values - returns) ** 2
    if config.clip_values:
        errors = torch.max(errors, (old_values + (values - old_values).clamp(-0.2, 0.2) - returns) ** 2)
    entropy = reference.entropy().mean() / (3 if config.mean_entropy and not discrete else 1)
    loss = (0.25 * errors - torch.min(ratio * gains, ratio.clamp(0.8, 1.2) * gains)).mean() - 0.3 * entropy
    expected = torch.autograd.grad(loss, [outputs, values, log_std], allow_unused=True)

    space = gym.spaces.Discrete(3) if discrete else unit_box(3)
    policy = Policy(PolicySpec(Layout.of(unbounded(2)), Actions.of(space), PolicyConfig()))
    policy.log_std.data = log_std.data
    actor = policy.distribution(outputs.numpy(force=True), actions.numpy())
    columns = old_log_probs, gains, gains + 0.2 * gains.abs(), old_values, returns
    found = slopes(actor, values.numpy(force=True), Targets(*(x.numpy() for x in columns)), config)
    for ours, theirs in zip(found[:3], expected, strict=True):
        torch.testing.assert_close(ours if ours is None else torch.from_numpy(ours), theirs)
    (imitation,) = torch.autograd.grad(policy.imitation_losses(outputs, actions).sum(), outputs)
    torch.testing.assert_close(torch.from_numpy(actor.imitation_slopes()), imitation)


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
