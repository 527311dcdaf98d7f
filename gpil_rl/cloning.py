"""Infer the demos' actions from the learner's own transitions, and clone them. No expert action is read."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data import Demos
from gpil_models.inverse import InverseDynamics
from gpil_models.networks import adam, descend
from gpil_models.rollouts import Rollout
from gpil_rl.config import CloningConfig
from gpil_rl.policy import Actions, Policy
from gpil_rl.replay import Replay

SMALLEST_SCALE = 0.02  # of an action's range


def explorer(actions: Actions, count: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Random actions that are held for a while and differ widely in size, since an expert's may be small."""
    held = actions.random(count, rng)
    if actions.discrete:
        return lambda rows: actions.random(count, rng)
    centre, _ = actions.centre_and_reach()
    size = np.exp(rng.uniform(np.log(0.05), np.log(2), held.shape)).clip(max=1)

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
        self.model = InverseDynamics(demos.layout, self.actions.size, config.hidden).to(self.centre.device)
        self.optimizer = adam(self.model, config.lr)
        self.replay = Replay(config.buffer)

    def fit(self, rollout: Rollout, updates: int, anneal: bool = False) -> None:
        valid, tensor = rollout.valid, self.policy.tensor
        rows, next_rows = rollout.obs[valid], rollout.next_obs[valid]
        if not len(self.replay):
            self.model.observe(tensor(rows), tensor(next_rows))
        self.replay.add(obs=rows, next_obs=next_rows, actions=self.actions.clip(rollout.actions[valid]))
        for step in range(updates):
            if anneal:
                self.optimizer.param_groups[0]["lr"] = self.config.lr * (1 - 0.75 * step / updates)
            batch = self.replay.sample(self.config.batch_size, self.rng)
            guess, taken = (
                self.model.forward(tensor(batch["obs"]), tensor(batch["next_obs"])),
                tensor(batch["actions"]),
            )
            if self.actions.discrete:
                loss = nn.functional.cross_entropy(guess, taken)
            else:
                loss = nn.functional.smooth_l1_loss(guess, (taken - self.centre) / self.reach, beta=0.05)
            descend(self.optimizer, loss)

    @torch.no_grad()
    def lessons(self, count: int) -> tuple[Tensor, Tensor]:
        """Random demo states and the actions that seem to have been taken in them."""
        demos, tensor, goal = self.demos, self.policy.tensor, self.policy.spec.goal
        index = self.rng.choice(demos.starts, count)
        rows = demos.rows[index]
        pairs = zip(tensor(rows).split(512), tensor(demos.rows[index + 1]).split(512), strict=True)
        guess = torch.cat([self.model(*pair) for pair in pairs])
        if goal and goal.desired is not None and self.config.hindsight:
            later = demos.rows[index + 1 + self.rng.integers(demos.steps_left[index])]
            aimed = goal.aimed_at(rows, later)
            chosen = (self.rng.random(count) < self.config.hindsight) & ~goal.reached(aimed)
            rows[chosen] = aimed[chosen]
        if self.actions.discrete:
            return tensor(rows), guess.argmax(dim=1)
        return tensor(rows), tensor(self.actions.clip((self.centre + self.reach * guess).cpu().numpy()))


def clone(
    policy: Policy,
    rows: Tensor,
    actions: Tensor,
    updates: int,
    batch_size: int,
    lr: float,
    rng: np.random.Generator,
) -> None:
    """Fit the actor to actions, with a learning rate that falls linearly to 0."""
    optimizer = adam(policy, lr)
    for step in range(updates):
        optimizer.param_groups[0]["lr"] = lr * (1 - step / updates)
        index = policy.tensor(rng.integers(len(rows), size=batch_size))
        descend(optimizer, policy.imitation_loss(policy.actor(rows[index]), policy.unscaled(actions[index])))
