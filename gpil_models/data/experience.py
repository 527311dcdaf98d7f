"""The learner's latest finished episodes, and what came of each of their states."""

import numpy as np

from gpil_models.data.rollouts import Rollout
from gpil_models.goals.rule import GoalRule

MOST_BYTES = 2**30
REDRAWS = 5
MOST_WAITING = 2**16  # states of running episodes that are held back until their ends
BLOCK_STATES = 2**20  # that are looked ahead to at a time


class Experience:
    """A ring of states and the actions taken in them. `to_end` counts the steps to their episode's last.

    Episodes that are long for the learner's `budget` of steps are stored in pieces, as if each timed out.
    """

    STATE = ("written", "unfinished")
    RING = ("rows", "actions", "to_end", "at_goal", "past_goal")

    def __init__(
        self, capacity: int, blank: np.ndarray, goal: GoalRule | None, budget: float = np.inf
    ) -> None:
        self.capacity = capacity = min(capacity, MOST_BYTES // blank.nbytes)
        self.goal, self.patience = goal, min(budget / 4, MOST_WAITING)
        self.rows = np.zeros((capacity, len(blank)), blank.dtype)
        self.actions = np.zeros(0)  # shaped by the first episode
        self.to_end = np.zeros(capacity, np.int32)
        self.at_goal = np.zeros(capacity, bool)
        self.past_goal = np.zeros(capacity, bool)  # whether the episode had reached its goal before
        self.written = 0
        # For each running episode: its states, which are at the goal, and the actions into them.
        self.unfinished: dict[int, list[np.ndarray]] = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def state_dict(self) -> dict[str, np.ndarray]:
        """The part of the ring that is filled, since a default Trainer saves it after every round."""
        return {name: getattr(self, name)[: len(self)] for name in self.RING}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, filled in state.items():
            ring = np.zeros((self.capacity, *filled.shape[1:]), filled.dtype)
            ring[: len(filled)] = filled
            setattr(self, name, ring)

    def arrivals(self, rollout: Rollout) -> np.ndarray:
        """Which steps reach the goal, by the success flag where rollouts carry it and by the inferred test.

        Demos may go deeper into the goal than the flag asks. The stricter test then holds, as it does for
        relabelled goals, unless the flag ends the episode.
        """
        if self.goal is None:
            return np.zeros_like(rollout.valid) if rollout.success is None else rollout.success
        reached = self.goal.reached(rollout.next_obs)
        return reached if rollout.success is None else rollout.success & (reached | rollout.terminated)

    def add(self, rollout: Rollout) -> None:
        columns = rollout.next_obs, self.arrivals(rollout), rollout.actions
        for env, (valid, done) in enumerate(zip(rollout.valid.T, rollout.done.T, strict=True)):
            steps = np.flatnonzero(valid)
            for run in np.split(steps, np.flatnonzero(done[steps]) + 1):
                if not len(run):
                    continue
                first, episode = rollout.obs[run[:1], env], self.unfinished.pop(env, None)
                if not episode or not np.array_equal(episode[0][-1:], first):  # or the simulator restarted
                    episode = [first, np.zeros(1, bool), rollout.actions[run[:1], env]]
                pairs = zip(episode, columns, strict=True)
                episode = [np.concatenate([old, new[run, env]])[-self.capacity :] for old, new in pairs]
                if done[run[-1]]:
                    self._store(*episode)
                else:
                    self.unfinished[env] = episode
        lengths = [len(rows) for rows, *_ in self.unfinished.values()]
        if sum(lengths) >= self.patience or self.capacity in lengths:
            for episode in self.unfinished.values():
                self._store(*episode)
            self.unfinished = {}

    def _store(self, rows: np.ndarray, flags: np.ndarray, actions: np.ndarray) -> None:
        if not self.written:
            self.actions = np.zeros((self.capacity, *actions.shape[1:]), actions.dtype)
        slots = np.arange(self.written, self.written + len(rows)) % self.capacity
        self.rows[slots], self.at_goal[slots], self.to_end[slots] = rows, flags, np.arange(len(rows))[::-1]
        self.actions[slots[:-1]] = actions[1:]
        self.past_goal[slots] = flags.cumsum() > flags
        self.written += len(rows)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random states, with a few redraws for those past the goal, where a good policy only idles."""
        index = rng.integers(len(self), size=count)
        for _ in range(REDRAWS):
            idle = np.flatnonzero(self.past_goal[index])
            index[idle] = rng.integers(len(self), size=len(idle))
        return index

    def stretches(
        self, index: np.ndarray, lookahead: int, hindsight: float, stitching: float, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """States with the steps to the goal if it came within `lookahead`, else to the state reached by then.

        A share `hindsight` gets a new goal: a later state of its episode, or for a share `stitching` of
        those, any state.
        """
        to_end, goal = self.to_end[index], self.goal
        span = np.minimum(lookahead, to_end)
        obs, later = self.rows[index], self.rows[(index + span) % self.capacity]
        arrival, kept = np.zeros(len(index), int), np.ones(len(index), bool)
        if goal and goal.paired:
            chosen = np.flatnonzero(rng.random(len(index)) < hindsight)
            own = (index[chosen] + rng.integers(to_end[chosen] + 1)) % self.capacity
            source = np.where(rng.random(len(own)) < stitching, self.sample(len(own), rng), own)
            obs[chosen], later[chosen] = (goal.aimed_at(x[chosen], self.rows[source]) for x in (obs, later))
            arrival[chosen], kept[chosen] = self._arrival(index[chosen], span[chosen], obs[chosen]), False
        arrival[kept] = self._arrival(index[kept], span[kept])
        arrives = arrival >= 0
        # An episode's last state has no successor, so it is taken to stay where it is.
        steps = np.where(arrives, arrival, np.maximum(span, 1)).astype(np.float32)
        return {"agent_obs": obs, "agent_steps": steps, "later_obs": later, "arrives": arrives}

    def _arrival(self, index: np.ndarray, span: np.ndarray, aimed: np.ndarray | None = None) -> np.ndarray:
        """The steps from each state to its goal, or to that of its `aimed` row; -1 if over its `span`."""
        ahead, steps = np.arange(span.max(initial=0) + 1), np.zeros(len(index), int)
        size = max(1, BLOCK_STATES // len(ahead))
        for block in (slice(start, start + size) for start in range(0, len(index), size)):
            window = index[block, None] + np.minimum(ahead, span[block, None])
            window[window >= self.capacity] -= self.capacity
            if self.goal is None or aimed is None:
                at_goal = self.at_goal[window]
            else:
                achieved = [self.rows[:, column][window] for column in self.goal.achieved]
                at_goal = self.goal.reached_later(aimed[block], achieved)
            steps[block] = np.where(at_goal.any(axis=1), at_goal.argmax(axis=1), -1)
        return steps
