"""Episodes one at a time, as they are stored, and all together, as they are learned from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout, Observations

SUCCESS_NAMES = ("is_success", "success")


@dataclass(frozen=True)
class Origin:
    """Where an episode lies in the files that it was imported from."""

    index: int  # as the source counts its episodes
    name: str = ""  # of its file or group
    task: str = ""
    first_frame: int = 0  # how many of the source's frames were cut off before this episode's first


@dataclass(frozen=True)
class Episode:
    """T steps: T + 1 observations, and T actions if they are known."""

    observations: Observations
    """A `[T + 1, ...]` array, or nested dicts of them."""
    actions: np.ndarray | None = None
    """`[T, ...]`"""
    success: np.ndarray | None = None
    """`[T + 1]`: whether each observation is at the goal, if that is marked."""
    origin: Origin | None = None
    rewards: np.ndarray | None = None
    """`[T]`, to store in place of zeros. Reading leaves them out."""

    @property
    def steps(self) -> int:
        return len(next(leaves(self.observations))) - 1

    @property
    def steps_to_goal(self) -> int | None:
        """The step of the first success, or None for a failure. Unmarked episodes succeed at their end."""
        if self.success is None:
            return self.steps
        return int(self.success.argmax()) if self.success.any() else None

    @property
    def finite(self) -> bool:
        arrays = (*leaves(self.observations), *([] if self.actions is None else [self.actions]))
        return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")

    def until(self, step: int) -> "Episode":
        return self.between(0, step)

    def between(self, start: int, stop: int) -> "Episode":
        """From the observation at step `start` to the one at `stop`."""
        return Episode(
            map_leaves(lambda rows: rows[start : stop + 1], self.observations),
            None if self.actions is None else self.actions[start:stop],
            None if self.success is None else self.success[start : stop + 1],
            self.origin and replace(self.origin, first_frame=self.origin.first_frame + start),
            None if self.rewards is None else self.rewards[start:stop],
        )

    def trimmed(self, start: int, stop: int) -> "Episode":
        """Without the pauses before `start` and after `stop`. A success in the last moves to `stop`."""
        part = self.between(start, stop)
        if self.success is None or part.success is None:
            return part
        return replace(part, success=np.append(part.success[:-1], self.success[stop:].any()))

    def packed(self, layout: Layout) -> Iterator[np.ndarray]:
        """The observations as `[B, D]` blocks of rows, since packing can make pixels four times larger."""
        size = max(1, 2**22 // sum(part.size for part in layout.parts))
        for start in range(0, self.steps + 1, size):
            yield layout.pack(map_leaves(itemgetter(slice(start, start + size)), self.observations))


def success_per_observation(flags: np.ndarray, count: int, after_step: bool = False) -> np.ndarray:
    """One flag for each of `count` observations, from flags that describe observations or steps' results."""
    if flags.size != len(flags) or len(flags) not in (count, count - 1):
        raise GpilError(f"success flags of shape {flags.shape} do not fit {count} observations")
    marks = flags.reshape(-1).astype(bool)
    if (marks != flags.reshape(-1)).any():
        raise GpilError("success marks are not all 0 or 1; import with --success KEY=VALUE or --success none")
    if len(marks) == count and not after_step:
        return marks
    shifted = np.concatenate([[False], marks])[:count]
    shifted[-1:] |= marks[-1:].any()  # if the last step's result is not recorded, the last row stands in
    return shifted


def map_leaves(function: Callable[[np.ndarray], np.ndarray], obs: Observations) -> Observations:
    if isinstance(obs, dict):
        return {key: map_leaves(function, value) for key, value in obs.items()}
    if isinstance(obs, tuple):
        return tuple(map_leaves(function, value) for value in obs)
    return function(obs)


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings and tuples, by paths such as `prefix/goal/0`."""
    if isinstance(tree, tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, Mapping):
        return {prefix: tree}
    branches = (flatten(value, f"{prefix}/{key}" if prefix else str(key)) for key, value in tree.items())
    return {path: leaf for branch in branches for path, leaf in branch.items()}


def nest(flat: Mapping[str, Any], container: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """The reverse of `flatten`. The empty path stands for a bare leaf."""
    if "" in flat:
        if len(flat) > 1:
            raise GpilError(
                "the name of an observation's key is empty, or is also the start of another's path"
            )
        return flat[""]
    branches: dict[str, dict[str, Any]] = {}
    for path, leaf in flat.items():
        key, _, rest = path.partition("/")
        branches.setdefault(key, {})[rest] = leaf
    return container({key: nest(branch, container) for key, branch in branches.items()})


def leaves(obs: Observations) -> Iterator[np.ndarray]:
    """The arrays of a possibly nested dict, in the order of their keys."""
    if isinstance(obs, tuple):
        obs = {str(at): value for at, value in enumerate(obs)}
    if isinstance(obs, dict):
        for key in sorted(obs):
            yield from leaves(obs[key])
    else:
        yield obs


@dataclass(frozen=True, kw_only=True)
class Demos:
    """A dataset's episodes, one after another, as packed rows."""

    layout: Layout
    rows: Any
    """`[S, D]`: a NumPy array, or a zarr array on disk if the dataset is too large for memory."""
    lengths: np.ndarray
    """`[E]`: the steps of each episode, which has one row more than that."""
    actions: np.ndarray | None = None
    """`[S - E, A]`, or `[S - E]` indices from 0: one for each entry of `starts`."""

    @cached_property
    def steps_left(self) -> np.ndarray:
        """`[S]`: T - t for every row."""
        last = np.cumsum(self.lengths + 1) - 1
        return np.repeat(last, self.lengths + 1) - np.arange(last[-1] + 1)

    @cached_property
    def starts(self) -> np.ndarray:
        """`[S - E]`: the rows at which a transition starts; it ends at the next row."""
        return np.flatnonzero(self.steps_left > 0)

    def without_actions(self) -> Self:
        return replace(self, actions=None)

    def measured_as(self, layout: Layout) -> Self:
        """These demos with the origins of another layout, such as a trained model's."""
        rows = layout.adopted(self.rows, self.layout)
        return replace(self, layout=replace(self.layout, origins=layout.origins), rows=rows)

    def with_entities(self) -> Self:
        """These demos with a one-hot grid read as entities. Other observations stay as they are."""
        if self.layout.entities or [part.kind for part in self.layout.parts] != ["grid"]:
            return self
        rows = self.rows[:]
        layout = self.layout.with_entities(rows, self.lengths)
        return replace(self, layout=layout, rows=layout.refine(rows))
