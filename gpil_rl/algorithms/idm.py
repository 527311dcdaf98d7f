"""Infer the demos' actions with an inverse dynamics model of the learner's own transitions.

No expert action is read.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data import Demos
from gpil_models.data.replay import ReplayBuffer
from gpil_models.data.rollouts import Rollout
from gpil_models.inverse import InverseDynamics
from gpil_models.nets.optim import adam, gradient_step
from gpil_rl.algorithms.policy import Policy
from gpil_rl.config import CloningConfig
from gpil_rl.envs.spaces import Actions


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


class InverseDynamicsLearner:
    """An inverse model, its recent training data, and the demos that it labels."""

    STATE = ("model", "optimizer", "replay")

    def __init__(self, policy: Policy, demos: Demos, config: CloningConfig, rng: np.random.Generator) -> None:
        self.policy, self.demos, self.config, self.rng = policy, demos, config, rng
        self.actions = policy.spec.actions
        self.centre, self.reach = (policy.tensor(x).float() for x in self.actions.centre_and_reach())
        self.model = InverseDynamics(demos.layout, self.actions.size, config.hidden, config.linear)
        self.model.to(self.centre.device)
        self.optimizer = adam(self.model, config.lr)
        self.replay = ReplayBuffer(config.buffer)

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
            predicted = self.model(tensor(batch["obs"]), tensor(batch["next_obs"]))
            if self.actions.discrete:
                loss = nn.functional.cross_entropy(predicted, self._coded(batch["actions"]))
            else:
                loss = nn.functional.smooth_l1_loss(predicted, self._coded(batch["actions"]), beta=0.02)
            if self.config.sparsity:
                loss = loss + self.config.sparsity / self.actions.size * self.model.inputs_used()
            gradient_step(self.optimizer, loss)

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
        predicted = torch.cat(
            [self.model(*pair) for pair in zip(rows.split(512), next_rows.split(512), strict=True)]
        )
        if self.actions.discrete:
            return rows, predicted.argmax(dim=1)
        return rows, self.policy.tensor(
            self.actions.clip((self.centre + self.reach * predicted).cpu().numpy())
        )

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Random demo states, labelled."""
        return self.label(self.rng.choice(self.demos.starts, count))
