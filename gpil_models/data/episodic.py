"""A replay buffer that keeps each episode's steps in order, and a reward model's score of each."""

from collections.abc import Callable

import numpy as np

from gpil_models.data.replay import ReplayBuffer
from gpil_models.data.rollouts import Rollout


class EpisodicBuffer(ReplayBuffer):
    """`elapsed` and `left` count the steps of its episode before and after each. `score` is of `next_obs`."""

    def add_episodes(self, rollout: Rollout, at_random: bool) -> None:
        """Every environment starts an episode with the rollout, and its last step ends them all."""
        success = np.zeros_like(rollout.valid) if rollout.success is None else rollout.success
        for env, valid in enumerate(rollout.valid.T):
            steps = np.flatnonzero(valid)
            for run in filter(len, np.split(steps, np.flatnonzero(rollout.done[steps, env]) + 1)):
                obs, elapsed = rollout.obs[run, env], np.arange(len(run))
                self.add(
                    previous_obs=np.concatenate([obs[:1], obs[:-1]]),
                    obs=obs,
                    actions=rollout.actions[run, env],
                    next_obs=rollout.next_obs[run, env],
                    terminated=rollout.terminated[run, env],
                    success=success[run, env],
                    elapsed=elapsed,
                    left=elapsed[::-1],
                    at_random=np.full(len(run), at_random),
                    score=np.full(len(run), np.nan, np.float32),
                )

    def rescore(self, score: Callable[[np.ndarray], np.ndarray], everything: bool) -> None:
        """Score the new steps, or all. A state that the success signal marks scores 1."""
        columns = self.columns
        slots = np.flatnonzero(np.isnan(columns["score"][: len(self)]) | everything)
        if len(slots):
            columns["score"][slots] = np.maximum(score(columns["next_obs"][slots]), columns["success"][slots])

    def window(self, slots: np.ndarray, steps: int) -> np.ndarray:
        """`[B, steps]`: each slot and those after it. An episode that ends sooner repeats its last."""
        return (
            slots[:, None] + np.minimum(np.arange(steps), self.columns["left"][slots, None])
        ) % self.capacity

    def peaks(self, slots: np.ndarray, steps: int) -> np.ndarray:
        """`[B]`: the best of the scores that follow within so many steps."""
        return self.columns["score"][self.window(slots, steps)].max(axis=1)

    def ahead(self, slots: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `[B, steps]` scores that follow, the state reached, and whether it is terminal."""
        columns, window = self.columns, self.window(slots, steps)
        return (
            columns["score"][window],
            columns["next_obs"][window[:, -1]],
            columns["terminated"][window[:, -1]],
        )
