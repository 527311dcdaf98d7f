"""Behaviour cloning: fit the actor to actions."""

import numpy as np
import torch
from torch import Tensor

from gpil_models.nets.optim import finite, gradient_step
from gpil_rl.algorithms.policy import Policy

SMALLEST_SCALE = 0.05  # of an action's range


def set_action_scale(policy: Policy, actions: Tensor) -> None:
    """Make the actor's outputs, and its noise, as large as these actions vary in each dimension."""
    if not policy.discrete:
        policy.scale.copy_(torch.max(actions.std(dim=0, correction=0), SMALLEST_SCALE * policy.scale))


def clone_epoch(
    policy: Policy,
    optimizer: torch.optim.Optimizer,
    rows: Tensor,
    actions: Tensor,
    batch_size: int,
    rng: np.random.Generator,
) -> float:
    """One shuffled pass of fitting the actor to actions. Returns the mean loss."""
    unscaled, losses = policy.unscaled(actions), []
    for index in policy.tensor(rng.permutation(len(rows))).split(batch_size):
        loss = policy.imitation_losses(
            policy.actor(rows.index_select(0, index)), unscaled.index_select(0, index)
        ).mean()
        gradient_step(optimizer, loss)
        losses.append(loss.item())
    return finite(float(np.mean(losses)), "the cloning loss")
