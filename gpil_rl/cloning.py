"""Infer the demos' actions from the learner's own transitions, and clone them. No expert action is read."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data import Demos
from gpil_models.descent import adam, descend, finite
from gpil_models.inverse import InverseDynamics
from gpil_models.rollouts import Rollout
from gpil_rl.config import CloningConfig
from gpil_rl.policy import Actions, Policy
from gpil_rl.replay import Replay

SMALLEST_SCALE = 0.05  # of an action's range


def explorer(actions: Actions, count: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Random actions that are held for a while and differ widely in size, since an expert's may be small."""
    held = actions.random(count, rng)
    if actions.discrete:
        return lambda rows: actions.random(count, rng)
    centre, _ = actions.centre_and_reach()
    size = np.exp(rng.uniform(np.log(0.01), np.log(2), held.shape)).clip(max=1)

    def act(rows: np.ndarray) -> np.ndarray:
        redrawn = rng.random(held.shape) < np.linspace(0.2, 1, count)[:, None]
        held[redrawn] = actions.random(count, rng)[redrawn]
        return (centre + size * (held - centre)).astype(np.float32)

    return act


def set_action_scale(policy: Policy, actions: Tensor) -> None:
    """Make the actor's outputs, and its noise, as large as these actions vary in each dimension."""
    if not policy.discrete:
        policy.scale.copy_(torch.max(actions.std(dim=0, correction=0), SMALLEST_SCALE * policy.scale))


class ActionGuesser:
    """An inverse model, its recent training data, and the demos that it labels."""

    STATE = ("model", "optimizer", "replay")

    def __init__(self, policy: Policy, demos: Demos, config: CloningConfig, rng: np.random.Generator) -> None:
        self.policy, self.demos, self.config, self.rng = policy, demos, config, rng
        self.actions = policy.spec.actions
        self.centre, self.reach = (policy.tensor(x).float() for x in self.actions.centre_and_reach())
        self.model = InverseDynamics(demos.layout, self.actions.size, config.hidden, config.linear)
        self.model.to(self.centre.device)
        self.optimizer = adam(self.model, config.lr)
        self.replay = Replay(config.buffer)

    def fit(self, rollout: Rollout, updates: int, peak: float | None = None) -> None:
        """With `peak`, the learning rate falls to 0 from that share of the setting."""
        tensor = self.policy.tensor
        rows, actions, next_rows = rollout.transitions()
        actions = self.actions.clip(actions)
        if not len(self.replay):
            self.model.start(tensor(rows), tensor(next_rows), self._coded(actions))
        self.replay.add(obs=rows, next_obs=next_rows, actions=actions)
        for step in range(updates):
            if peak:
                self.optimizer.param_groups[0]["lr"] = self.config.lr * peak * (1 - step / updates)
            batch = self.replay.sample(self.config.batch_size, self.rng)
            guess = self.model.forward(tensor(batch["obs"]), tensor(batch["next_obs"]))
            if self.actions.discrete:
                loss = nn.functional.cross_entropy(guess, self._coded(batch["actions"]))
            else:
                loss = nn.functional.smooth_l1_loss(guess, self._coded(batch["actions"]), beta=0.02)
            if self.config.sparsity:
                loss = loss + self.config.sparsity / self.actions.size * self.model.inputs_used()
            descend(self.optimizer, loss)

    def _coded(self, actions: np.ndarray) -> Tensor:
        """One-hot, or in units of the action range."""
        taken = self.policy.tensor(actions)
        if self.actions.discrete:
            return nn.functional.one_hot(taken.long(), self.actions.size).float()
        return (taken - self.centre) / self.reach

    @torch.no_grad()
    def label(self, index: np.ndarray) -> tuple[Tensor, Tensor]:
        """The demo states at `index`, and the actions that seem to have been taken in them."""
        rows, next_rows = (self.policy.tensor(self.demos.rows[index + offset]) for offset in (0, 1))
        guess = torch.cat(
            [self.model(*pair) for pair in zip(rows.split(512), next_rows.split(512), strict=True)]
        )
        if self.actions.discrete:
            return rows, guess.argmax(dim=1)
        return rows, self.policy.tensor(self.actions.clip((self.centre + self.reach * guess).cpu().numpy()))

    def lessons(self, count: int) -> tuple[Tensor, Tensor]:
        """Random demo states, labelled."""
        return self.label(self.rng.choice(self.demos.starts, count))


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
        descend(optimizer, loss)
        losses.append(loss.item())
    return finite(float(np.mean(losses)), "the cloning loss")
