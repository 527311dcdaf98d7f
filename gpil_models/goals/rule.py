"""A goal test: some columns of a state lie near their targets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor

from gpil_data.errors import GpilError

Rows = TypeVar("Rows", np.ndarray, Tensor)


@dataclass(frozen=True)
class Term:
    """The column `achieved` should come to `gain * column desired + shift`, or without one to `shift`."""

    achieved: int
    desired: int | None = None
    gain: float = 1.0
    shift: float = 0.0
    unit: float = 1.0  # the gap that counts as a distance of 1

    def __str__(self) -> str:
        target = f"{self.shift:.3g}" if self.desired is None else f"column {self.desired}"
        if self.desired is not None and (self.gain, self.shift) != (1, 0):
            target = f"{self.gain:.3g} * {target} {self.shift:+.3g}"
        return f"column {self.achieved} at {target}" + (
            f" in units of {self.unit:.3g}" if self.unit != 1 else ""
        )


@dataclass(frozen=True)
class GoalRule:
    """The goal is reached where the terms' gaps, as one vector, are no longer than `radius`."""

    terms: tuple[Term, ...]
    radius: float = 0.0

    def __str__(self) -> str:
        return f"within {self.radius:.3g} of {', '.join(map(str, self.terms))}"

    @property
    def width(self) -> int:
        return len(self.terms)

    @property
    def achieved(self) -> list[int]:
        return [term.achieved for term in self.terms]

    @property
    def paired(self) -> list[Term]:
        """The terms whose target is in the state, so that it can be relabelled."""
        return [term for term in self.terms if term.desired is not None]

    def offset(self, rows: Rows) -> Rows:
        """`[..., width]`: from what is achieved to the targets."""
        columns, weights, shifts = coefficients(self, rows.device if isinstance(rows, Tensor) else None)
        weighted = rows[..., columns] * weights
        return weighted[..., : self.width] + weighted[..., self.width :] + shifts

    def distance(self, rows: Rows) -> Rows:
        return (self.offset(rows) ** 2).sum(-1) ** 0.5

    def reached(self, rows: Rows) -> Rows:
        return self.distance(rows) <= self.radius

    def reached_later(self, rows: np.ndarray, achieved: Sequence[np.ndarray]) -> np.ndarray:
        """`[B, T]`: whether the goals of `rows` are met by `[B, T]` values of each achieved column."""
        squares = np.zeros_like(achieved[0])
        for term, offset, values in zip(self.terms, self.offset(rows).T, achieved, strict=True):
            target = rows[:, term.achieved] + term.unit * offset
            squares += np.square((values - target[:, None]) / term.unit)
        return squares <= self.radius**2

    def aimed_at(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """`rows` as they would be if their goal were what `others` achieve."""
        changed = rows.copy()
        for term in self.paired:
            changed[..., term.desired] = (others[..., term.achieved] - term.shift) / term.gain
        return changed


@lru_cache(maxsize=64)
def coefficients(rule: GoalRule, device: torch.device | None) -> tuple[Any, ...]:
    """The offset as a sum of two weighted columns and a shift: arrays, or tensors on `device`."""
    targets = [
        (term.desired or 0, 0 if term.desired is None else term.gain / term.unit) for term in rule.terms
    ]
    columns, weights = zip(*targets, *((term.achieved, -1 / term.unit) for term in rule.terms), strict=True)
    shifts = [term.shift / term.unit for term in rule.terms]
    arrays = np.array(columns), np.array(weights, np.float32), np.array(shifts, np.float32)
    return arrays if device is None else tuple(torch.as_tensor(array, device=device) for array in arrays)


def stored_rule(rule: Any) -> Any:
    """Models before format version 3 hold a run of `width` neighbouring columns."""
    if not (isinstance(rule, dict) and "width" in rule):
        return rule
    first, desired = rule["achieved"], rule["desired"]
    terms = [
        Term(first + at, shift=rule["point"][at]) if desired is None else Term(first + at, desired + at)
        for at in range(rule["width"])
    ]
    return GoalRule(tuple(terms), rule["radius"])


def described_rule(text: str) -> GoalRule:
    """Runs before format version 4 hold only "columns 3:6 within 0.05 of columns 13:16", or of a point."""
    found = re.fullmatch(r"columns (\d+):(\d+) within (\S+) of (?:columns (\d+):\d+|\((.*)\))", text)
    if found is None:
        raise GpilError(f"the run's inferred_goal is damaged: {text!r}")
    first, end, radius, desired, point = found.groups()
    columns = {"achieved": int(first), "width": int(end) - int(first), "desired": desired and int(desired)}
    return stored_rule(
        {**columns, "point": point and list(map(float, point.split(","))), "radius": float(radius)}
    )


# A field of a stored model.
StoredRule = Annotated[GoalRule | None, BeforeValidator(stored_rule)]
