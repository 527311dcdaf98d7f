"""The learner's latest finished episodes, and the labels that their states get."""

import numpy as np

from gpil_models.goals import GoalRule
from gpil_models.rollouts import Rollout

MOST_BYTES = 2**30


class Experience:
    """A ring of states. `to_end` counts each one's steps to the last state of its episode.

    A state counts as at the goal by the success flag where rollouts carry it, and otherwise by `goal`.
    """

    STATE = ("rows", "to_end", "at_goal", "written", "unfinished")

    def __init__(self, capacity: int, blank: np.ndarray, goal: GoalRule | None) -> None:
        self.capacity = capacity = min(capacity, MOST_BYTES // blank.nbytes)
        self.goal = goal
        self.rows = np.zeros((capacity, len(blank)), blank.dtype)
        self.to_end = np.zeros(capacity, np.int32)
        self.at_goal = np.zeros(capacity, bool)
        self.written = 0
        # For each environment: the states of its running episode, and which are at the goal.
        self.unfinished: dict[int, list[np.ndarray]] = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(self, rollout: Rollout) -> None:
        arrived = rollout.success
        if arrived is None:
            arrived = self.goal.reached(rollout.next_obs) if self.goal else np.zeros_like(rollout.valid)
        for env, (valid, done) in enumerate(zip(rollout.valid.T, rollout.done.T, strict=True)):
            steps = np.flatnonzero(valid)
            for run in np.split(steps, np.flatnonzero(done[steps]) + 1):
                if not len(run):
                    continue
                first = rollout.obs[run[:1], env]
                rows, flags = self.unfinished.pop(env, [first, np.zeros(1, bool)])
                if not np.array_equal(rows[-1:], first):  # the simulator was restarted
                    rows, flags = first, np.zeros(1, bool)
                rows = np.concatenate([rows, rollout.next_obs[run, env]])[-self.capacity :]
                flags = np.concatenate([flags, arrived[run, env]])[-self.capacity :]
                if done[run[-1]]:
                    self._store(rows, flags)
                else:
                    self.unfinished[env] = [rows, flags]

    def _store(self, rows: np.ndarray, flags: np.ndarray) -> None:
        slots = np.arange(self.written, self.written + len(rows)) % self.capacity
        self.rows[slots], self.at_goal[slots], self.to_end[slots] = rows, flags, np.arange(len(rows))[::-1]
        self.written += len(rows)

    def zero_labelled(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The paper's rule: no learner state is any number of steps from the goal."""
        index = rng.integers(len(self), size=count)
        return {"agent_obs": self.rows[index], "agent_steps": np.full(count, np.inf, np.float32)}

    def bootstrapped(
        self, count: int, rng: np.random.Generator, lookahead: int, hindsight: float
    ) -> dict[str, np.ndarray]:
        """States with the steps to the goal if it came within `lookahead`, else to the state reached by then."""
        index = rng.integers(len(self), size=count)
        to_end = self.to_end[index]
        span = np.minimum(lookahead, to_end)
        window = (index[:, None] + np.minimum(np.arange(lookahead + 1), span[:, None])) % self.capacity
        obs, later, at_goal = self.rows[index], self.rows[window[:, -1]], self.at_goal[window]
        goal = self.goal
        if goal and goal.desired is not None:
            chosen = np.flatnonzero(rng.random(count) < hindsight)
            target = self.rows[(index[chosen] + rng.integers(to_end[chosen] + 1)) % self.capacity]
            if OPT["random"]:
                swap = rng.random(len(chosen)) < OPT["random"]
                target[swap] = self.rows[rng.integers(len(self), size=swap.sum())]
            obs[chosen], later[chosen] = (
                goal.aimed_at(obs[chosen], target),
                goal.aimed_at(later[chosen], target),
            )
            gaps = self.rows[window[chosen], goal.achieved_columns] - target[:, None, goal.achieved_columns]
            at_goal[chosen] = (gaps**2).sum(axis=2) <= goal.radius**2
        arrives = at_goal.any(axis=1)
        # An episode's last state has no successor, so it is taken to stay where it is.
        steps = np.where(arrives, at_goal.argmax(axis=1), np.maximum(span, 1))
        return {
            "agent_obs": obs,
            "agent_steps": steps.astype(np.float32),
            "later_obs": later,
            "arrives": arrives,
        }


import os, json

OPT = {"random": 0.0, **json.loads(os.environ.get("OPT", "{}"))}
