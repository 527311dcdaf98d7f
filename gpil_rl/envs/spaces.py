"""Action spaces as learners see them, and the check that two observation spaces agree."""

from dataclasses import dataclass
from typing import Self

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout, Part


@dataclass(frozen=True)
class Actions:
    """An action space as plain data. Learners see a Box as a flat vector and a Discrete as 0 to size - 1."""

    size: int
    shape: tuple[int, ...] | None = None  # None if discrete
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    start: int = 0

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        if isinstance(space, gym.spaces.Discrete):
            return cls(int(space.n), start=int(space.start))
        if not isinstance(space, gym.spaces.Box):
            raise GpilError(f"actions must be a Box or Discrete space; found {type(space).__name__}")
        low, high = (
            tuple(np.nan_to_num(x.astype(np.float32)).ravel().tolist()) for x in (space.low, space.high)
        )
        return cls(len(low), space.shape, low, high)

    @property
    def discrete(self) -> bool:
        return self.shape is None

    def centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each range; 0 and 1 where it is unbounded."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = high - low < 1e6
        return np.where(bounded, (low + high) / 2, 0), np.where(bounded, (high - low) / 2, 1)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions if self.discrete else actions.clip(self.low, self.high).astype(np.float32)

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        return actions + self.start if self.shape is None else self.clip(actions).reshape(-1, *self.shape)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.discrete:
            return rng.integers(self.size, size=count)
        centre, reach = self.centre_and_reach()
        return (centre + reach * rng.uniform(-1, 1, (count, self.size))).astype(np.float32)


def check_observations(space: gym.Space, name: str, layout: Layout, other: str) -> None:
    """Refuse observations in `space`, which are `name`'s, unless they have the shapes of `other`'s."""
    found = Layout.of(space)
    if len(found.parts) != len(layout.parts) or not all(map(readable, found.parts, layout.parts)):
        raise GpilError(f"{name}'s observations are {found}, but {other}'s are {layout}")
    for ours, theirs in zip(found.parts, layout.parts, strict=True):
        if ours.start != theirs.start and theirs.kind == "index":
            raise GpilError(f"{name}'s {ours} counts from {ours.start}, but {other}'s from {theirs.start}")


def readable(given: Part, expected: Part) -> bool:
    """Whether one reads as the other. A file does not tell a scalar, or a Dict's index, from a column."""
    one_number = (
        expected.kind == "vector"
        and expected.size == 1
        and (given.size == 1 or (given.kind == "index" and bool(given.path)))
    )
    return given.path == expected.path and (one_number or str(given) == str(expected))
