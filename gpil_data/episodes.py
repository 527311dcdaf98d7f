"""Episodes one at a time, as they are stored, and all together, as they are learned from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpil_data.layout import Layout, Observations


@dataclass(frozen=True)
class Episode:
    """T steps: T + 1 observations, and T actions if they are known."""

    observations: Observations
    actions: np.ndarray | None = None

    @property
    def steps(self) -> int:
        return len(next(leaves(self.observations))) - 1


def leaves(obs: Observations) -> Iterator[np.ndarray]:
    """The arrays of a possibly nested dict, in the order of their keys."""
    if isinstance(obs, dict):
        for key in sorted(obs):
            yield from leaves(obs[key])
    else:
        yield obs


@dataclass(frozen=True, kw_only=True)
class Demos:
    """A dataset's episodes, one after another, as packed rows."""

    layout: Layout
    rows: Any  # [S, D]: a NumPy array, or a zarr array on disk if the dataset is too large for memory
    lengths: np.ndarray  # [E] steps per episode; each has one row more than that
    actions: np.ndarray | None = None  # [S - E, A], or [S - E] indices from 0; one per entry of `starts`

    @cached_property
    def steps_left(self) -> np.ndarray:
        """`[S]`: T - t for every row."""
        last = np.cumsum(self.lengths + 1) - 1
        return np.repeat(last, self.lengths + 1) - np.arange(last[-1] + 1)

    @cached_property
    def starts(self) -> np.ndarray:
        """The rows at which a transition starts; it ends at the next row."""
        return np.flatnonzero(self.steps_left > 0)

    def without_actions(self) -> Self:
        return replace(self, actions=None)

    def with_entities(self) -> Self:
        """These demos with a one-hot grid read as entities. Other observations stay as they are."""
        if self.layout.entities or [part.kind for part in self.layout.parts] != ["grid"]:
            return self
        rows = self.rows[:]
        layout = self.layout.with_entities(rows, self.lengths)
        return replace(self, layout=layout, rows=layout.refine(rows))
