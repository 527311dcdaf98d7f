"""Off-policy learners: soft Q-learning, SAC and DDPG. Each acts, and updates from a batch of transitions."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gpil_models.descent import adam, descend, finite
from gpil_models.encoders import Encoder
from gpil_models.networks import MemberMlp
from gpil_rl.config import OffPolicyConfig
from gpil_rl.objective import LOG_SQRT_2PI
from gpil_rl.policy import Policy


@dataclass(frozen=True)
class Transitions:
    obs: Tensor
    actions: Tensor  # as the environment took them
    rewards: Tensor
    next_obs: Tensor
    terminated: Tensor

    def targets(self, next_values: Tensor, discount: float) -> Tensor:
        return self.rewards + discount * next_values * ~self.terminated


class Critics(nn.Module):
    """K action-value networks of the policy's size."""

    def __init__(self, policy: Policy, members: int) -> None:
        super().__init__()
        spec = policy.spec
        # A fixed encoder holds only input statistics, which the critics share with the policy.
        self.encoder = Encoder(spec.layout, spec.config.scaling) if policy.encoder.learns else policy.encoder
        sizes = [self.encoder.size + spec.actions.size, *spec.config.hidden, 1]
        self.members = MemberMlp(members, sizes, spec.config.activation)
        self.rough = policy.rough
        self.to(policy.centre.device)

    def forward(self, rows: Tensor, unscaled: Tensor) -> Tensor:
        """`[K, B]`"""
        inputs = torch.cat([self.encoder.forward(rows), unscaled], dim=1)
        return self.members.forward(inputs, rough=self.rough)[..., 0]


class Target(nn.Module):
    """A copy of a network that trails it."""

    def __init__(self, network: nn.Module, config: OffPolicyConfig) -> None:
        super().__init__()
        self.config, self.network = config, copy.deepcopy(network).requires_grad_(False)
        self.leading, self.trailing = list(network.parameters()), list(self.network.parameters())
        self.statistics = list(zip(self.network.buffers(), network.buffers(), strict=True))

    @torch.no_grad()
    def follow(self, update: int) -> None:
        if update % self.config.target_every == 0:
            torch._foreach_lerp_(self.trailing, self.leading, self.config.target_rate)  # type: ignore[arg-type]
            for own, current in self.statistics:
                own.copy_(current)


class SoftQ:
    """The policy's logits are Q / temperature."""

    STATE = ("target", "optimizer", "updates")

    def __init__(self, policy: Policy, config: OffPolicyConfig) -> None:
        self.policy, self.config, self.updates = policy, config, 0
        self.target, self.optimizer = Target(policy, config), adam(policy, config.critic_lr)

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
        descend(self.optimizer, loss)
        self.updates += 1
        self.target.follow(self.updates)
        return finite(loss.item(), "the critic's loss")


class ActorCritic:
    """What SAC and DDPG share: critics regress on a target, and the actor climbs the lowest of them."""

    STATE: tuple[str, ...] = ("critics", "target", "actor_optimizer", "critic_optimizer", "updates")

    def __init__(self, policy: Policy, config: OffPolicyConfig, critics: int) -> None:
        self.policy, self.config, self.updates = policy, config, 0
        self.critics = Critics(policy, critics)
        self.target = Target(self.critics, config)
        self.actor_optimizer = adam(policy, config.lr)
        self.critic_optimizer = adam(self.critics, config.critic_lr)

    def next_values(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def actor_loss(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def update(self, batch: Transitions, lr_share: float) -> float:
        config = self.config
        self.actor_optimizer.param_groups[0]["lr"] = config.lr * lr_share
        self.critic_optimizer.param_groups[0]["lr"] = config.critic_lr * lr_share
        with torch.no_grad():
            targets = batch.targets(self.next_values(batch.next_obs), config.discount)
        loss = (self.critics(batch.obs, self.policy.unscaled(batch.actions)) - targets).square().mean()
        descend(self.critic_optimizer, loss)
        self.critics.requires_grad_(False)
        descend(self.actor_optimizer, self.actor_loss(batch.obs))
        self.critics.requires_grad_(True)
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
        mean, log_std = self.policy.networks(self.policy.encoder(rows), rough=self.policy.rough).unbind()
        log_std = log_std.clamp(-10, 2)
        noise = self.policy.tensor(self.generator.standard_normal(mean.shape, dtype=np.float32))
        actions = (mean + log_std.exp() * noise).tanh()
        log_probs = -0.5 * noise**2 - LOG_SQRT_2PI - log_std - (1 + 1e-6 - actions.square()).log()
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


class Ddpg(ActorCritic):
    STATE = (*ActorCritic.STATE, "target_policy")

    def __init__(self, policy: Policy, config: OffPolicyConfig) -> None:
        super().__init__(policy, config, critics=1)
        self.target_policy = Target(policy, config)

    def act(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        space, actions = self.policy.spec.actions, self.policy.act(rows)
        actions += self.config.noise * space.centre_and_reach()[1] * rng.standard_normal(actions.shape)
        at_random = rng.random((len(rows), 1)) < self.config.random_actions
        return np.where(at_random, space.random(len(rows), rng), actions)

    def next_values(self, rows: Tensor) -> Tensor:
        self.target_policy.follow(self.updates)
        return self.target.network(rows, self.target_policy.network.actor(rows).tanh())[0]  # type: ignore[operator]

    def actor_loss(self, rows: Tensor) -> Tensor:
        outputs = self.policy.actor(rows)
        # The small penalty keeps tanh from saturating, where the actor would stop learning.
        return 1e-3 * outputs.square().mean() - self.critics(rows, outputs.tanh()).mean()
