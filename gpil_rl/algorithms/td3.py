"""TD3 (Fujimoto, van Hoof and Meger, 2018) with a cloning term, on features and actions in ±1."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam, gradient_step
from gpil_rl.algorithms.critics import Target
from gpil_rl.config import Td3Config

SETTLING = 300  # updates before the actor heeds the critics at all, and again before it does in full


class Steps(NamedTuple):
    """A batch in which the learner's samples come first, and the demos' follow."""

    features: Tensor
    actions: Tensor
    rewards: Tensor  # [B, n]: the proximities of the next n states
    later: Tensor  # the features of the last of those
    ended: Tensor  # whether nothing follows it


def returns(rewards: Tensor, later_values: Tensor, discount: float) -> Tensor:
    """n-step returns, scaled so that staying for ever at a proximity is worth that proximity.

    The learner could stop at its best state, so what follows is worth at least as much as that.
    """
    steps = rewards.shape[1]
    weights = (1 - discount) * discount ** torch.arange(steps)
    return rewards @ weights + discount**steps * later_values.maximum(rewards.amax(dim=1))


class Td3:
    """`trailing` follows the actor slowly. It acts, gives the target's actions, and is the final policy."""

    STATE = ("actor", "critics", "trailing", "target", "actor_optimizer", "critic_optimizer", "updates")
    resting = 0  # updates before the actor takes its first step

    def __init__(self, actor: MemberMlp, critics: MemberMlp, config: Td3Config, discount: float) -> None:
        self.actor, self.critics, self.config, self.discount, self.updates = (
            actor,
            critics,
            config,
            discount,
            0,
        )
        self.trailing, self.target = (Target(network, config.target_rate) for network in (actor, critics))
        self.actor_optimizer, self.critic_optimizer = adam(actor, config.lr), adam(critics, config.critic_lr)

    def clone(self, features: Tensor, actions: Tensor, updates: int) -> None:
        """One pass over the demos' samples, at a learning rate that falls."""
        optimizer = adam(self.actor, 1.0)
        for step, (x, action) in enumerate(zip(features.chunk(updates), actions.chunk(updates), strict=True)):
            optimizer.param_groups[0]["lr"] = 3e-3 * (1.1 - step / updates)
            gradient_step(optimizer, nn.functional.smooth_l1_loss(self.actor(x)[0], action))
        self.trailing.network.load_state_dict(self.actor.state_dict())

    def update(self, batch: Steps, peaks: Tensor) -> Tensor:
        """Returns the critics' loss. The actor learns at every second call.

        `peaks` holds, for each of the learner's own samples, the best score in the rest of its episode.
        """
        with torch.no_grad():
            then = self.trailing.network(batch.later)[0].clamp(-1, 1)
            then = self.shaken(then).clamp(-1, 1)
            values = self.target.network(torch.cat([batch.later, then], dim=1)).amin(dim=0)[:, 0]
            targets = returns(batch.rewards, values * ~batch.ended, self.discount)
        loss = (
            (self.critics(torch.cat([batch.features, batch.actions], dim=1))[..., 0] - targets)
            .square()
            .mean()
        )
        gradient_step(self.critic_optimizer, loss)
        self.updates += 1
        if self.updates % 2 == 0:
            if self.updates > self.resting:
                gradient_step(self.actor_optimizer, self.actor_loss(batch, peaks))
            self.trailing.follow()
            self.target.follow()
        return loss.detach()

    def shaken(self, actions: Tensor) -> Tensor:
        return actions + self.config.smoothing * torch.randn_like(actions)

    def actor_loss(self, batch: Steps, peaks: Tensor) -> Tensor:
        config, own = self.config, self.config.batch_size
        outputs = self.actor(batch.features)[0]
        clipped = (
            outputs + (outputs.clamp(-1, 1) - outputs).detach()
        )  # so that a saturated output still learns
        value = self.critics(torch.cat([batch.features, self.shaken(clipped)], dim=1), member=0).mean()
        trust = min(1, max(0, self.updates / SETTLING - 1))
        anchors = config.anchor_weight + config.repeat_weight * peaks
        return (
            -trust * value / value.detach().abs().clamp(min=0.05)
            + (outputs.abs() - 1).relu().square().mean()
            + config.clone_weight * nn.functional.smooth_l1_loss(outputs[own:], batch.actions[own:])
            + (anchors[:, None] * (outputs[:own] - batch.actions[:own]).square()).mean()
        )
