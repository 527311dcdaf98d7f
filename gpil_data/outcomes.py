"""Which episodes reached their goal, where only rewards and terminal flags tell."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpil_data.episodes import Episode, leaves
from gpil_data.errors import GpilError

MOST_STAGES = 6  # rewards with more values than this are dense


@dataclass(frozen=True)
class Verdict:
    evidence: str
    steps: Sequence[int | None]  # for each episode the step that reaches the goal, or None if it fails

    def flags(self, index: int, count: int) -> np.ndarray:
        """For an episode's `count` observations. If a step's result is not recorded, the last stands in."""
        step = self.steps[index]
        return np.arange(count) == (-1 if step is None else min(step + 1, count - 1))


@dataclass(frozen=True, kw_only=True)
class Signals:
    """One array for each episode, with an entry for each step. A signal that was not recorded has none."""

    rewards: Sequence[np.ndarray]
    terminals: Sequence[np.ndarray]
    reward_key: str = "rewards"
    terminal_key: str = "terminations"
    pays_one: bool = False  # whether the format's convention is a reward of 1 at the goal

    def verdict(self) -> Verdict | None:
        """None if nothing tells the episodes apart. Refuses if something does, and may mean either."""
        values = np.concatenate([[], *self.rewards])
        levels = np.unique(values)
        if self.pays_one and len(levels) and levels[0] >= 0 and levels[-1] <= 1:
            return first_marks("a reward of 1", [rewards == 1 for rewards in self.rewards])
        if len(levels) < 2:
            return self.by_ending(levels)
        verdict = self.by_last_reward() or self.by_sparse_reward(levels) or self.by_ending(levels)
        ends = {(rewards.max(), rewards[-1]) for rewards in self.rewards if len(rewards)}
        if not verdict and len(levels) <= min(MOST_STAGES, len(values) / 4) and len(ends) > 1:
            raise self.unclear_rewards("episodes end on different rewards", levels[-1])
        return verdict

    def by_last_reward(self) -> Verdict | None:
        """Every step pays the same, but for the last."""
        usual = np.unique(np.concatenate([rewards[:-1] for rewards in self.rewards]))
        if len(usual) != 1:
            return None
        last = np.array([rewards[-1] if len(rewards) else usual[0] for rewards in self.rewards])
        good = next((paid for paid in (last > max(usual[0], 0), last > usual[0]) if paid.any()), None)
        if good is None:  # nothing pays, so the last reward is a penalty, or else padding
            good = last == usual[0]
            if not good.any():
                return None
            ended = good & np.array([flags.any() for flags in self.terminals])
            good = ended if ended.any() else good
        steps = [len(rewards) - 1 if ok else None for rewards, ok in zip(self.rewards, good, strict=True)]
        return Verdict("the last reward", steps)

    def by_sparse_reward(self, levels: np.ndarray) -> Verdict | None:
        """Of two rewards, episodes start with the lower and get the higher for one stretch."""
        paid = [rewards == levels[-1] for rewards in self.rewards]
        started = np.mean([flags[0] for flags in paid if len(flags)]) > 0.5
        if len(levels) > 2 or (started and not all_constant(paid)):
            return None
        stretches = [np.count_nonzero(flags[1:] > flags[:-1]) for flags in paid if flags.any()]
        terminal = all(map(np.array_equal, paid, self.terminals))
        if np.mean(np.array(stretches) > 1) > 0.5 and not terminal:
            raise self.unclear_rewards("episodes are rewarded again and again", levels[-1])
        return first_marks(f"a reward of {levels[-1]:g}", paid)

    def by_ending(self, levels: np.ndarray) -> Verdict | None:
        """Some episodes terminate and others do not. A termination may be a goal, or a crash."""
        marks = [flags.astype(bool) for flags in self.terminals]
        if all(flags.any() for flags in marks):  # a flag that every last row has says nothing
            marks = [flags[:-1] for flags in marks]
        ended = np.array([flags.any() for flags in marks])
        if not ended.any():
            return None
        verdict = Verdict(
            self.terminal_key, [int(flags.argmax()) if flags.any() else None for flags in marks]
        )
        if ended.all() or self.pays_one:
            return verdict
        if len(levels) > 1:  # the goal pays more than any step of the other episodes
            pairs = [(r, step) for r, step in zip(self.rewards, verdict.steps, strict=True) if len(r)]
            at_end = min((r[: step + 1][-1] for r, step in pairs if step is not None), default=-np.inf)
            goal = at_end > max((r.max() for r, step in pairs if step is None), default=np.inf)
        elif levels.any():  # where every step costs, ending is the aim
            goal = levels[0] < 0
        else:  # most demonstrations succeed
            goal = ended.mean() > 0.5
        if not goal:
            raise GpilError(
                f"{ended.sum()} of {len(ended)} episodes end with {self.terminal_key}, and no reward shows "
                f"whether that is the goal or a failure; import with --success {self.terminal_key} if it is "
                "the goal, or with --success none to take every episode as a success"
            )
        return verdict

    def unclear_rewards(self, cause: str, highest: float) -> GpilError:
        return GpilError(
            f"{cause}, so it is unclear which reach a goal; import with --success {self.reward_key}="
            f"{highest:g} to end them at that reward, or with --success none to take each as a success"
        )


def all_constant(marks: Iterable[np.ndarray]) -> bool:
    """Whether marks only repeat each episode's outcome, and do not say when it came."""
    return all((flags == flags[:1]).all() for flags in marks)


def first_marks(evidence: str, marks: Sequence[np.ndarray]) -> Verdict:
    whole = all_constant(marks)
    return Verdict(evidence, [(len(m) - 1 if whole else int(m.argmax())) if m.any() else None for m in marks])


def without_carry(episodes: Iterable[Episode]) -> Iterator[Episode]:
    """A recorder that does not reset starts an episode with the last one's flag, or with its whole last row.

    That row shows the old goal as reached, so learning from it would put the goal far from itself.
    """
    goal_row: list[np.ndarray] = []
    for episode in episodes:
        flags, before = episode.success, goal_row
        at_goal = flags is not None and flags[-1]
        goal_row = [rows[-1].copy() for rows in leaves(episode.observations)] if at_goal else []
        if flags is None or not flags[0] or episode.steps < 1:
            yield episode
        elif before and all(map(np.array_equal, before, (rows[0] for rows in leaves(episode.observations)))):
            yield episode.between(1, episode.steps)
        else:
            yield replace(episode, success=np.append(flags[1], flags[1:]))
