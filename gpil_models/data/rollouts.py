"""What passes between a learner and a reward model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """T steps of N environments. Observations are packed rows. The task's reward is not here."""

    obs: np.ndarray
    """`[T, N, D]`"""
    actions: np.ndarray
    """`[T, N, A]` before clipping to the action space, or `[T, N]` indices."""
    next_obs: np.ndarray
    """`[T, N, D]`. At an episode's end it is the true final observation, never a reset one."""
    terminated: np.ndarray
    """`[T, N]`"""
    truncated: np.ndarray
    """`[T, N]`"""
    valid: np.ndarray
    """`[T, N]`. It is false where an environment spent the step on resetting."""
    success: np.ndarray | None = None
    """`[T, N]`, about `next_obs`. It is there only if the run declares the signal."""

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observations, actions and next observations of the valid steps, each `[B, ...]`."""
        return self.obs[self.valid], self.actions[self.valid], self.next_obs[self.valid]

    def before_and_after(self, score: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """`score` of `obs` and of `next_obs`, each `[T, N, ...]`, from one call that sees each state once."""
        fresh = np.roll(self.done, 1, axis=0)
        fresh[0] = True
        scores = score(np.concatenate([self.next_obs.reshape(fresh.size, -1), self.obs[fresh]]))
        after = scores[: fresh.size].reshape(*fresh.shape, *scores.shape[1:])
        before = np.roll(after, 1, axis=0)
        before[fresh] = scores[fresh.size :]
        return before, after


@dataclass(frozen=True)
class Shortcuts:
    """Past actions of the learner that are worth repeating, each in a state whose goal it served well."""

    obs: np.ndarray  # [B, D]
    actions: np.ndarray  # [B, A] or [B]


class RolloutSource(Protocol):
    """A learner as the online phase sees it. `gpil_rl.Learner` is one."""

    @property
    def finished(self) -> bool:
        """Whether its budget of steps is spent."""

    def collect(self) -> Rollout:
        """Act with the current policy."""

    def learn(self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None) -> dict[str, float]:
        """Improve the policy on that rollout and its `[T, N]` rewards, and return metrics to log."""


@runtime_checkable
class ReplayingSource(RolloutSource, Protocol):
    """A learner with a replay buffer, which supplies the reward's samples and scores its old steps again."""

    def warm_up(self) -> None:
        """Take the first steps, before the reward is pretrained."""

    def reward_samples(self, count: int) -> dict[str, np.ndarray]:
        """Demo states `obs` with their `steps_left`, and as many states `agent_obs` of its own."""

    def rescore(self, score: Callable[[np.ndarray], np.ndarray]) -> None:
        """Take up the current proximity, a function from packed rows to `[B]`."""
