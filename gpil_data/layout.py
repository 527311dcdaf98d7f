"""How observations become flat rows. Buffers, batches and networks hold only such rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError

# An array, or a possibly nested dict of arrays, with a leading batch or time axis.
Observations = Any
SMALLEST_IMAGE = 16
VIEW_RADIUS = 8


@dataclass(frozen=True)
class Part:
    """One array of an observation. `path` is its keys in a Dict, and is empty otherwise."""

    path: tuple[str, ...]
    kind: Literal["vector", "index", "grid", "image"]
    shape: tuple[int, ...]  # for an index: (number of values,)
    start: int = 0  # an index's first value

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < self.shape[2]

    def __str__(self) -> str:
        shape = f"Discrete({self.size})" if self.kind == "index" else str(self.shape)
        return f"{'/'.join(self.path)}: {shape}" if self.path else shape

    def rows(self, obs: Observations) -> np.ndarray:
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError):
            raise GpilError(f"expected a dict of observations with the key {'/'.join(self.path)!r}") from None
        array = np.asarray(obs)
        expected = () if self.kind == "index" else self.shape
        scalars = self.kind == "vector" and {array.shape[1:], expected} <= {(), (1,)}
        if array.ndim == 0 or not (scalars or array.shape[1:] == expected):
            raise GpilError(f"expected a batch of observations shaped {self}, got an array of {array.shape}")
        if self.kind == "index":
            return (array[:, None] == self.start + np.arange(self.size)).astype(np.float32)
        keep_bytes = self.kind != "vector" and array.dtype == np.uint8
        return array.reshape(len(array), self.size).astype(np.uint8 if keep_bytes else np.float32)


@dataclass(frozen=True)
class Entities:
    """Reads a one-hot grid as the positions of its single objects and the terrain round the moving one."""

    objects: tuple[int, ...]  # channels with at most one cell, the moving one first
    terrain: tuple[int, ...]

    @classmethod
    def find(cls, grids: np.ndarray, lengths: np.ndarray) -> Self | None:
        """`grids` is `[B, C, H, W]`: whole episodes of `lengths` steps, one after another."""
        counts = grids.sum(axis=(2, 3), dtype=np.int64)
        single = counts.max(axis=0) == 1
        changed = (grids[1:] != grids[:-1]).any(axis=(2, 3))
        changed[np.cumsum(lengths + 1)[:-1] - 1] = False
        motion = changed.sum(axis=0) * (single & (counts.min(axis=0) == 1))
        if not motion.any():
            return None
        objects = sorted(np.flatnonzero(single).tolist(), key=lambda channel: -motion[channel])
        # The commonest channel is the background, which the others imply.
        terrain = sorted(np.flatnonzero(~single).tolist(), key=lambda channel: counts[:, channel].sum())[:-1]
        return cls(tuple(objects), tuple(terrain))

    @property
    def size(self) -> int:
        return 2 * len(self.objects) + len(self.terrain) * (2 * VIEW_RADIUS + 1) ** 2

    def rows(self, grids: np.ndarray) -> np.ndarray:
        count, _, height, width = grids.shape
        objects = grids[:, self.objects].reshape(count, len(self.objects), -1)
        cells = objects.argmax(axis=2)
        cells = np.where(objects.any(axis=2), cells, cells[:, :1])  # an unseen object is under the mover
        x, y = np.divmod(cells, width)
        padded = np.zeros(
            (count, len(self.terrain), height + 2 * VIEW_RADIUS, width + 2 * VIEW_RADIUS), np.uint8
        )
        padded[..., VIEW_RADIUS:-VIEW_RADIUS, VIEW_RADIUS:-VIEW_RADIUS] = grids[:, self.terrain]
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * VIEW_RADIUS + 1,) * 2, axis=(2, 3))
        view = windows[np.arange(count), :, x[:, 0], y[:, 0]].reshape(count, -1)
        return np.concatenate([np.stack([x, y], axis=2).reshape(count, -1), view], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, in the order in which they fill a row."""

    parts: tuple[Part, ...]
    entities: Entities | None = None

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        return cls(tuple(parts_of(space, ())))

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts))

    def with_entities(self, rows: np.ndarray, lengths: np.ndarray) -> Self:
        """This layout, reading a one-hot grid as entities if these episodes show a single moving cell."""
        if [part.kind for part in self.parts] != ["grid"]:
            return self
        return replace(self, entities=Entities.find(self._grids(rows), lengths))

    @property
    def columns(self) -> list[tuple[Part, slice]]:
        """What a packed row holds, and where."""
        parts = (Part((), "vector", (self.entities.size,)),) if self.entities else self.parts
        ends = np.cumsum([part.size for part in parts]).tolist()
        return [(part, slice(end - part.size, end)) for part, end in zip(parts, ends, strict=True)]

    @property
    def size(self) -> int:
        return self.columns[-1][1].stop

    @property
    def is_vector(self) -> bool:
        return all(part.kind in ("vector", "index") for part, _ in self.columns)

    def pack(self, obs: Observations) -> np.ndarray:
        """A batch of observations as a new `[B, size]` array: float32, or uint8 if it is all pixels."""
        rows = [part.rows(obs) for part in self.parts]
        return self.refine(rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1))

    def refine(self, rows: np.ndarray) -> np.ndarray:
        """Rows that were packed without `entities`, in this layout."""
        return self.entities.rows(self._grids(rows)) if self.entities else rows

    def _grids(self, rows: np.ndarray) -> np.ndarray:
        grids = rows.reshape(len(rows), *self.parts[0].shape)
        return grids if self.parts[0].channels_first else grids.transpose(0, 3, 1, 2)


def parts_of(space: gym.Space, path: tuple[str, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.spaces):
            yield from parts_of(space[key], (*path, key))
    elif isinstance(space, gym.spaces.Discrete):
        yield Part(path, "index", (int(space.n),), int(space.start))
    elif isinstance(space, gym.spaces.Box):
        shape, whole = space.shape, space.dtype is not None and space.dtype.kind in "biu"
        spatial = sorted(shape)[-2:]
        if len(shape) == 3 and whole and space.high.max() <= 1 and spatial[0] >= 7:
            yield Part(path, "grid", shape)
        elif (len(shape) == 3 or (len(shape) == 2 and whole)) and spatial[0] >= SMALLEST_IMAGE:
            yield Part(path, "image", shape)
        else:
            yield Part(path, "vector", shape)
    else:
        where = f" under {'/'.join(path)!r}" if path else ""
        raise GpilError(
            f"observations must be Box, Discrete or Dict spaces; found {type(space).__name__}{where}"
        )
