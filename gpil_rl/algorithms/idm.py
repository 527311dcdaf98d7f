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
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.spaces import Actions

PROBES, PROBE_STEPS = 6, 10


def unbounded(actions: Actions) -> np.ndarray:
    return np.subtract(actions.high, actions.low) > 2.001 * actions.centre_and_reach()[1]


def explorer(
    actions: Actions, count: int, rng: np.random.Generator, stretch: float = 1.0
) -> Callable[[np.ndarray], np.ndarray]:
    """Random actions that are held for a while and differ widely in size, since an expert's may be small.

    `stretch` widens the dimensions that have no bounds.
    """
    held = actions.random(count, rng)
    if actions.discrete:
        return lambda rows: actions.random(count, rng)
    centre, _ = actions.centre_and_reach()
    size = np.exp(rng.uniform(np.log(0.01), np.log(2), held.shape)).clip(max=1) * np.where(
        unbounded(actions), stretch, 1
    )

    def act(rows: np.ndarray) -> np.ndarray:
        redrawn = rng.random(held.shape) < np.linspace(0.2, 1, count)[:, None]
        held[redrawn] = actions.random(count, rng)[redrawn]
        return (centre + size * (held - centre)).astype(np.float32)

    return act


class InverseDynamicsLearner:
    """An inverse model, its recent training data, and the demos that it labels."""

    STATE = ("model", "optimizer", "replay", "reach")

    def __init__(self, policy: Policy, demos: Demos, config: CloningConfig, rng: np.random.Generator) -> None:
        self.policy, self.demos, self.config, self.rng = policy, demos, config, rng
        self.actions = policy.spec.actions
        self.centre, self.reach = (policy.tensor(x).float() for x in self.actions.centre_and_reach())
        self.model = InverseDynamics(demos.layout, self.actions.size, config.hidden, config.linear)
        self.model.to(self.centre.device)
        self.optimizer = adam(self.model, config.lr)
        self.replay = ReplayBuffer(config.buffer)

    def explore(self, simulator: Simulator, steps: int) -> Rollout:
        """About `steps` random steps in each environment."""
        before, stretch = simulator.steps, 1.0
        if unbounded(self.actions).any() and steps > 2 * PROBES * PROBE_STEPS:
            stretch = self._stretch(simulator)
            factors = self.policy.tensor(np.where(unbounded(self.actions), stretch, 1)).float()
            self.reach *= factors
            self.policy.scale *= factors
        steps -= (simulator.steps - before) // simulator.count
        return simulator.collect(explorer(self.actions, simulator.count, self.rng, stretch), steps)

    def _stretch(self, simulator: Simulator) -> float:
        """The smallest power of ten at which unbounded actions change the state as fast as the demos do.

        It is 1 if the probes find no such edge.
        """
        at = np.sort(self.rng.choice(self.demos.starts, 1024))
        wanted = np.subtract(self.demos.rows[at + 1], self.demos.rows[at], dtype=np.float32).std(axis=0)

        def fast_enough(stretch: float) -> bool:
            act = explorer(self.actions, simulator.count, self.rng, stretch)
            rows, _, next_rows = simulator.collect(act, PROBE_STEPS).transitions()
            speeds = np.subtract(next_rows, rows, dtype=np.float32).std(axis=0)
            return bool(np.median(speeds[wanted > 0] / wanted[wanted > 0]) > 0.25)

        at_one = fast_enough(1.0)
        for power in range(1, PROBES):
            if fast_enough(10.0 ** (-power if at_one else power)) != at_one:
                return 10.0 ** (1 - power if at_one else power)
        return 1.0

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
