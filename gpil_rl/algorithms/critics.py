"""What the off-policy learners share: transitions, critics and target networks."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam, finite, gradient_step
from gpil_rl.algorithms.policy import Policy
from gpil_rl.config import OffPolicyConfig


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
        self.autocast = policy.autocast
        self.to(policy.centre.device)

    def forward(self, rows: Tensor, unscaled: Tensor) -> Tensor:
        """`[K, B]`"""
        inputs = torch.cat([self.encoder(rows), unscaled], dim=1)
        return self.members(inputs, autocast=self.autocast)[..., 0]


class Target(nn.Module):
    """A copy of a network that trails it."""

    def __init__(self, network: nn.Module, rate: float, every: int = 1) -> None:
        super().__init__()
        self.rate, self.every = rate, every
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.leading, self.trailing = list(network.parameters()), list(self.network.parameters())
        self.statistics = list(zip(self.network.buffers(), network.buffers(), strict=True))

    @torch.no_grad()
    def follow(self, update: int = 0) -> None:
        if update % self.every == 0:
            for trailing, leading in zip(self.trailing, self.leading, strict=True):
                trailing.lerp_(leading, self.rate)
            for own, current in self.statistics:
                own.copy_(current)


class ActorCritic:
    """What SAC and DDPG share: critics regress on a target, and the actor climbs the lowest of them."""

    STATE: tuple[str, ...] = ("critics", "target", "actor_optimizer", "critic_optimizer", "updates")

    def __init__(self, policy: Policy, config: OffPolicyConfig, critics: int) -> None:
        self.policy, self.config, self.updates = policy, config, 0
        self.critics = Critics(policy, critics)
        self.target = Target(self.critics, config.target_rate, config.target_every)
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
        gradient_step(self.critic_optimizer, loss)
        gradient_step(self.actor_optimizer, self.actor_loss(batch.obs))
        self.updates += 1
        self.target.follow(self.updates)
        return finite(loss.item(), "the critic's loss")
