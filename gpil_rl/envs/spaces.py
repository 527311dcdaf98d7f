"""Action spaces as learners see them, and the check that two observation spaces agree."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout, Part

MOST_COMBINATIONS = 256  # of several choices, that are still learned as one choice
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Actions:
    """An action space as plain data. Learners see a Box as a flat vector and a Discrete as 0 to size - 1.

    They see a space with several `parts` as one choice among their combinations, if those are few.
    Otherwise it is one vector, in which each option of a choice has a score and the highest is taken.
    """

    size: int
    shape: tuple[int, ...] | None = None  # None if discrete
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    start: int = 0
    dtype: str = "float32"  # of the environment's array
    parts: tuple["Actions", ...] = ()
    container: Literal["array", "tuple", "dict"] = "array"  # of the parts
    keys: tuple[str, ...] = ()  # of a dict of parts
    array_shape: tuple[int, ...] = ()  # of an array of parts

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        if isinstance(space, gym.spaces.Discrete):
            return cls(int(space.n), start=int(space.start))
        if isinstance(space, gym.spaces.Box):
            bounds = (x.astype(float).clip(-LARGEST, LARGEST) for x in (space.low, space.high))
            low, high = (tuple(x.ravel().tolist()) for x in bounds)
            return cls(len(low), space.shape, low, high, dtype=str(space.dtype))
        if isinstance(space, gym.spaces.Tuple):
            return replace(cls.joint([cls.of(part) for part in space]), container="tuple")
        if isinstance(space, gym.spaces.Dict):
            parts = [cls.of(part) for part in space.values()]
            return replace(cls.joint(parts), container="dict", keys=tuple(space))
        if isinstance(space, gym.spaces.MultiBinary):
            parts = [cls(2)] * prod(space.shape)
        elif isinstance(space, gym.spaces.MultiDiscrete):
            parts = [
                cls(int(n), start=int(at)) for n, at in zip(space.nvec.flat, space.start.flat, strict=True)
            ]
        else:
            raise GpilError(f"actions must be arrays of a fixed shape; found {type(space).__name__}")
        return replace(cls.joint(parts), dtype=str(space.dtype), array_shape=space.shape)

    @classmethod
    def joint(cls, parts: list[Self]) -> Self:
        combinations = prod(part.size for part in parts)
        if all(part.discrete for part in parts) and combinations <= MOST_COMBINATIONS:
            return cls(combinations, parts=tuple(parts))
        low = tuple(x for part in parts for x in part.low or (-1.0,) * part.size)
        high = tuple(x for part in parts for x in part.high or (1.0,) * part.size)
        return cls(len(low), (len(low),), low, high, parts=tuple(parts))

    @property
    def discrete(self) -> bool:
        return self.shape is None

    @property
    def width(self) -> int:
        """How many numbers one of the environment's actions holds."""
        return sum(part.width for part in self.parts) or (1 if self.discrete else self.size)

    def centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each range; 0 and 1 where it is unbounded."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = high - low < 1e6
        return np.where(bounded, (low + high) / 2, 0), np.where(bounded, (high - low) / 2, 1)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions if self.discrete else actions.clip(self.low, self.high).astype(np.float32)

    def for_env(self, actions: np.ndarray) -> Any:
        """A learner's batch of actions as a batch in the environment's space."""
        if self.parts:
            return self._assembled(actions)
        if self.shape is None:
            return actions + self.start
        inside = actions.clip(self.low, self.high)
        rounded = inside if self.dtype.startswith("float") else inside.round()
        return rounded.astype(self.dtype).reshape(-1, *self.shape)

    def _assembled(self, actions: np.ndarray) -> Any:
        sizes = [part.size for part in self.parts]
        if self.discrete:
            pieces = list(np.unravel_index(actions, sizes))
        else:
            scores = zip(self.parts, np.split(actions, np.cumsum(sizes)[:-1], axis=1), strict=True)
            pieces = [piece.argmax(axis=1) if part.discrete else piece for part, piece in scores]
        taken = [part.for_env(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        if self.container == "array":
            return np.column_stack(taken).astype(self.dtype).reshape(-1, *self.array_shape)
        return tuple(taken) if self.container == "tuple" else dict(zip(self.keys, taken, strict=True))

    def from_env(self, numbers: np.ndarray) -> np.ndarray:
        """The reverse of `for_env`, from `[B, width]` numbers."""
        if self.parts:
            columns = np.split(numbers, np.cumsum([part.width for part in self.parts])[:-1], axis=1)
            pieces = [part.from_env(piece) for part, piece in zip(self.parts, columns, strict=True)]
            if self.discrete:
                return np.asarray(np.ravel_multi_index(pieces, [part.size for part in self.parts]))
            pairs = zip(self.parts, pieces, strict=True)
            scores = [2 * np.eye(part.size)[piece] - 1 if part.discrete else piece for part, piece in pairs]
            return np.column_stack(scores).astype(np.float32)
        if not self.discrete:
            return numbers
        chosen = numbers[:, 0] - self.start
        if not np.isin(chosen, range(self.size)).all():
            raise GpilError("the dataset holds actions that the environment does not have")
        return chosen.astype(np.int64)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.discrete:
            return rng.integers(self.size, size=count)
        centre, reach = self.centre_and_reach()
        return (centre + reach * rng.uniform(-1, 1, (count, self.size))).astype(np.float32)


def check_observations(space: gym.Space, name: str, layout: Layout, other: str) -> None:
    """Refuse observations in `space`, which are `name`'s, unless they have the shapes of `other`'s."""
    found = Layout.of(joined_tuples(space, {part.path for part in layout.parts}))
    if len(found.parts) != len(layout.parts) or not all(map(readable, found.parts, layout.parts)):
        raise GpilError(f"{name}'s observations are {found}, but {other}'s are {layout}")
    for ours, theirs in zip(found.parts, layout.parts, strict=True):
        if ours.start != theirs.start and theirs.kind == "index":
            raise GpilError(f"{name}'s {ours} counts from {ours.start}, but {other}'s from {theirs.start}")
        if ours.dtype and theirs.dtype and (ours.dtype == "uint8") != (theirs.dtype == "uint8"):
            raise GpilError(f"{name}'s images are {ours.dtype}, but {other}'s are {theirs.dtype}")


def joined_tuples(space: gym.Space, paths: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> gym.Space:
    """`space` with one vector for each Tuple at these paths, which is how a table holds it."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({key: joined_tuples(part, paths, (*path, key)) for key, part in space.items()})
    if not isinstance(space, gym.spaces.Tuple) or path not in paths:
        return space
    sizes = (1 if part.kind == "index" else part.size for part in Layout.of(space).parts)
    return gym.spaces.Box(-np.inf, np.inf, (sum(sizes),))


def readable(given: Part, expected: Part) -> bool:
    """Whether one reads as the other. A file does not tell a scalar, or a Dict's index, from a column."""
    one_number = (
        expected.kind == "vector"
        and expected.size == 1
        and (given.size == 1 or (given.kind == "index" and bool(given.path)))
    )
    return given.path == expected.path and (one_number or str(given) == str(expected))
