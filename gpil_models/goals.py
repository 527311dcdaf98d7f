"""Infer from the demos alone which columns of a state say that the goal is reached.

Demos end at the goal, so a goal test is a distance that is small at their last states and not before.
The candidates compare a few neighbouring columns with columns that stay fixed within an episode (a goal
position), with zero (an offset to the goal), or with their mean final value (one goal for all episodes).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from torch import Tensor

Rows = TypeVar("Rows", np.ndarray, Tensor)
WIDEST = 4
MOST_COLUMNS = 512
MOST_STATES = 6000


@dataclass(frozen=True)
class GoalRule:
    """The goal is reached where the columns from `achieved` on lie within `radius` of their target."""

    achieved: int
    width: int
    desired: int | None = None  # the first column of the target, if the state holds it
    point: tuple[float, ...] = ()  # the target otherwise
    radius: float = 0.0

    @property
    def achieved_columns(self) -> slice:
        return slice(self.achieved, self.achieved + self.width)

    @property
    def desired_columns(self) -> slice:
        assert self.desired is not None
        return slice(self.desired, self.desired + self.width)

    def __str__(self) -> str:
        point = "(" + ", ".join(f"{value:.3g}" for value in self.point) + ")"
        target = point if self.desired is None else f"columns {self.desired}:{self.desired + self.width}"
        return f"columns {self.achieved}:{self.achieved + self.width} within {self.radius:.3g} of {target}"

    def offset(self, rows: Rows) -> Rows:
        """`[..., width]`: from what is achieved to the target."""
        achieved = rows[..., self.achieved_columns]
        if self.desired is not None:
            return rows[..., self.desired_columns] - achieved
        point = rows.new_tensor(self.point) if isinstance(rows, Tensor) else np.array(self.point, rows.dtype)
        return point - achieved

    def distance(self, rows: Rows) -> Rows:
        return (self.offset(rows) ** 2).sum(-1) ** 0.5

    def reached(self, rows: Rows) -> Rows:
        return self.distance(rows) <= self.radius


def infer_goal(rows: np.ndarray, lengths: np.ndarray) -> GoalRule | None:
    """The candidate that holds at the fewest states before the last, if the demos mostly start outside it."""
    if rows.shape[1] > MOST_COLUMNS:
        return None
    ends = np.cumsum(lengths + 1)
    last, first = rows[ends - 1], rows[ends - 1 - lengths]
    # Many last states pin the radius down; the states of a few episodes are enough to rank candidates.
    count = max(1, int(np.searchsorted(ends, MOST_STATES)))
    sample = rows[: ends[count - 1]]
    drift = np.abs(sample - np.repeat(first[:count], lengths[:count] + 1, axis=0)).max(axis=0)
    fixed = drift <= 1e-3 * sample.std(axis=0) + 1e-6
    earlier = np.asfortranarray(np.delete(sample, ends[:count] - 1, axis=0))

    # A column that only differs at a reset, such as a contact force, achieves nothing either.
    moving = ~fixed & (np.delete(sample, ends[:count] - 1 - lengths[:count], axis=0).std(axis=0) > 1e-6)

    best, best_rank = None, (np.inf, 0, 0)
    for rule in candidates(fixed, moving, last):
        rule = replace(rule, radius=float(np.quantile(rule.distance(last), 0.99, method="higher")) + 1e-6)
        if rule.reached(first).mean() > 0.25:
            continue
        # Among equals, a goal that the state holds beats a fixed one, and more columns make a stricter test.
        rank = (rule.reached(earlier).sum(), rule.desired is None, -rule.width)
        if rank < best_rank:
            best, best_rank = rule, rank
    # Demos that idle at their goal fit almost any test, also one that a learner passes without stopping.
    return best if best_rank[0] <= len(earlier) / 3 else None


def candidates(fixed: np.ndarray, moving: np.ndarray, last: np.ndarray) -> Iterator[GoalRule]:
    varies = last.std(axis=0) > 1e-6
    for width in range(1, WIDEST + 1):
        starts = range(len(fixed) - width + 1)
        goals = [at for at in starts if fixed[at : at + width].all() and varies[at : at + width].any()]
        for achieved in starts:
            if not moving[achieved : achieved + width].all():
                continue
            yield from (GoalRule(achieved, width, desired) for desired in goals)
            yield GoalRule(achieved, width, point=(0.0,) * width)
            yield GoalRule(
                achieved, width, point=tuple(last[:, achieved : achieved + width].mean(axis=0).tolist())
            )
