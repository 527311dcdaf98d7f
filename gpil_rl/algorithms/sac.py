"""Soft Q-learning for discrete actions, and soft actor-critic for continuous ones."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gpil_models.nets.optim import adam, finite, gradient_step
from gpil_rl.algorithms.critics import ActorCritic, Target, Transitions
from gpil_rl.algorithms.policy import Policy
from gpil_rl.config import OffPolicyConfig


class SoftQ:
    """The policy's logits are Q / temperature."""

    STATE = ("target", "optimizer", "updates")

    def __init__(self, policy: Policy, config: OffPolicyConfig) -> None:
        self.policy, self.config, self.updates = policy, config, 0
        self.target, self.optimizer = (
            Target(policy, config.target_rate, config.target_every),
            adam(policy, config.critic_lr),
        )

    def act(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.policy.act(rows, rng)

    def update(self, batch: Transitions, lr_share: float) -> float:
        config = self.config
        self.optimizer.param_groups[0]["lr"] = config.critic_lr * lr_share
        next_values = config.temperature * self.target.network.actor(batch.next_obs).logsumexp(dim=1)  # type: ignore[operator]
        if config.absorbing:  # which earns the most entropy too
            next_values = next_values - config.temperature * math.log(self.policy.spec.actions.size)
        values = config.temperature * self.policy.actor(batch.obs).gather(1, batch.actions[:, None])[:, 0]
        loss = (values - batch.targets(next_values, config.discount)).square().mean()
        gradient_step(self.optimizer, loss)
        self.updates += 1
        self.target.follow(self.updates)
        return finite(loss.item(), "the critic's loss")


class Sac(ActorCritic):
    """The policy's second network, which PPO uses as its critic, gives the log standard deviation."""

    STATE = (*ActorCritic.STATE, "log_temperature", "generator")

    def __init__(self, policy: Policy, config: OffPolicyConfig, rng: np.random.Generator) -> None:
        super().__init__(policy, config, critics=2)
        self.generator = rng
        self.log_temperature = nn.Parameter(policy.centre.new_tensor(math.log(config.temperature)))
        self.actor_optimizer = adam([*policy.parameters(), self.log_temperature], config.lr)

    def sample(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Actions in ±1, and their log-probabilities."""
        mean, log_std = self.policy.networks(
            self.policy.encoder(rows), autocast=self.policy.autocast
        ).unbind()
        log_std = log_std.clamp(-10, 2)
        noise = self.policy.tensor(self.generator.standard_normal(mean.shape, dtype=np.float32))
        actions = (mean + log_std.exp() * noise).tanh()
        log_probs = (
            -0.5 * noise**2 - 0.5 * math.log(2 * math.pi) - log_std - (1 + 1e-6 - actions.square()).log()
        )
        return actions, log_probs.sum(dim=1)

    @torch.no_grad()
    def act(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (
            (self.policy.centre + self.policy.scale * self.sample(self.policy.tensor(rows))[0]).cpu().numpy()
        )

    def next_values(self, rows: Tensor) -> Tensor:
        actions, log_probs = self.sample(rows)
        return self.target.network(rows, actions).amin(dim=0) - self.log_temperature.exp() * log_probs

    def actor_loss(self, rows: Tensor) -> Tensor:
        actions, log_probs = self.sample(rows)
        soft_values = (
            self.critics(rows, actions).amin(dim=0) - self.log_temperature.detach().exp() * log_probs
        )
        surplus_entropy = actions.shape[1] - log_probs.detach().mean()  # over the target, -1 per dimension
        return self.log_temperature * surplus_entropy - soft_values.mean()
