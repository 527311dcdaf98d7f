"""How observations become flat rows. Buffers, batches and networks hold only such rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import floor, log10, prod
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError

# An array, or possibly nested dicts and tuples of arrays, with a leading batch or time axis.
Observations = Any
SMALLEST_IMAGE = 16
VIEW_RADIUS = 8
FAR = 1e3  # a column that lies this many of its ranges from zero keeps four digits of them in float32


@dataclass(frozen=True)
class Part:
    """One array of an observation. `path` is its keys in a Dict or places in a Tuple."""

    path: tuple[str, ...]
    kind: Literal["vector", "index", "grid", "image"]
    shape: tuple[int, ...]  # for an index: (number of values,)
    start: int = 0  # an index's first value
    dtype: str = field(default="", compare=False)  # an image's, where it is known

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < self.shape[2]

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def is_camera(self) -> bool:
        """Whether it is a colour or grey picture in bytes."""
        channels = 1 if len(self.shape) < 3 else self.shape[0 if self.channels_first else 2]
        return self.kind == "image" and self.dtype == "uint8" and channels in (1, 3)

    def __str__(self) -> str:
        shape = f"Discrete({self.size})" if self.kind == "index" else str(self.shape)
        return f"{'/'.join(self.path)}: {shape}" if self.path else shape

    def array(self, obs: Observations) -> np.ndarray:
        """This part of a batch. A tuple of batches may stand for one vector."""
        try:
            for key in self.path:
                obs = obs[int(key) if isinstance(obs, tuple) else key]
        except (KeyError, IndexError, TypeError, ValueError):
            raise GpilError(f"expected a dict of observations with the key {'/'.join(self.path)!r}") from None
        array = side_by_side(obs) if isinstance(obs, tuple) and self.kind == "vector" else np.asarray(obs)
        expected = () if self.kind == "index" else self.shape
        scalars = self.kind == "vector" and {array.shape[1:], expected} <= {(), (1,)}
        if array.ndim == 0 or not (scalars or array.shape[1:] == expected):
            raise GpilError(f"expected a batch of observations shaped {self}, got an array of {array.shape}")
        return array

    def check_pixels(self, array: np.ndarray) -> None:
        """Refuse images on another scale than this part's. Floats from 0 to 255 are as good as bytes."""
        if self.dtype == "uint8" and array.dtype.kind == "f" and array.any():
            fits = array.min() >= 0 and 1 < array.max() <= 255
        else:
            fits = array.dtype != np.uint8 or self.dtype in ("", "uint8")
        if not fits:
            found = f"{array.dtype} ones from {array.min():.3g} to {array.max():.3g}"
            raise GpilError(f"expected {self.dtype} images as in the demos, got {found}")

    def rows(self, obs: Observations, origin: tuple[float, ...] = ()) -> np.ndarray:
        array = self.array(obs)
        if self.kind == "index":
            return (array[:, None] == self.start + np.arange(self.size)).astype(np.float32)
        if self.kind == "image":
            self.check_pixels(array)
        if origin:
            array = array.reshape(len(array), self.size) - np.array(origin)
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


@dataclass(frozen=True, eq=False)
class Sight:
    """Reads each camera as `width` features of a pretrained backbone. `gpil_models.vision` computes them."""

    backbone: str
    revision: str
    width: int
    digest: str  # of all that was fitted to the demos

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sight) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def rows(self, part: Part, frames: np.ndarray) -> np.ndarray:
        raise GpilError("a model on a backbone reads frames only once `load_reward` has opened its folder")


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, in the order in which they fill a row."""

    parts: tuple[Part, ...]
    entities: Entities | None = None
    origins: tuple[tuple[float, ...], ...] = ()  # for each part, what `pack` subtracts from it, if anything
    sight: Sight | None = None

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

    def with_origins(self, episodes: Iterable[Observations]) -> Self:
        """This layout, measuring from nearby the columns that float32 would blur, such as map coordinates.

        Columns in one region share their origin, so that a position can still be compared with a goal.
        """
        vectors = [part for part in self.parts if part.kind == "vector"]
        seen = [[part.array(obs).reshape(-1, part.size) for part in vectors] for obs in episodes]
        arrays = dict(zip(vectors, map(np.concatenate, zip(*seen, strict=True)), strict=False))
        wide = [
            column for array in arrays.values() if array.itemsize == 8 for column in array.T.astype(float)
        ]
        ranges = [(float(x.mean()), float(np.ptp(x))) for x in wide if np.isfinite(x).all()]
        # A small value that barely changes while others do, such as the height of a table, only jitters.
        least = min(5, FAR * max((spread for _, spread in ranges), default=0))
        places = [
            (round(middle, -floor(log10(10 * spread))), max(100 * spread, abs(middle) / FAR))
            for middle, spread in ranges
            if spread and abs(middle) > max(least, FAR * spread)
        ]
        if not places:
            return self

        def origin(column: np.ndarray) -> float:
            return next((at for at, reach in places if np.abs(column - at).max() < reach), 0.0)

        origins = (tuple(map(origin, arrays[part].T)) if part in arrays else () for part in self.parts)
        return replace(self, origins=tuple(origins))

    @property
    def origin(self) -> np.ndarray:
        """`[size]`: the observation that a row of zeros stands for."""
        whole = np.zeros(self.size)
        for (_, columns), origin in zip(self.columns, self.origins, strict=False):
            whole[columns] = origin or 0
        return whole

    def adopted(self, rows: Any, source: "Layout") -> Any:
        """Rows that `source` packed, measured from this layout's origins."""
        if source.origins == self.origins:
            return rows
        return (rows[:] + (source.origin - self.origin)).astype(np.float32)

    @property
    def columns(self) -> list[tuple[Part, slice]]:
        """What a packed row holds, and where."""
        parts = (Part((), "vector", (self.entities.size,)),) if self.entities else self.parts
        if sight := self.sight:
            parts = tuple(Part(x.path, "vector", (sight.width,)) if x.kind == "image" else x for x in parts)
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
        rows = [self.part_rows(part, obs) for part in self.parts]
        return self.refine(rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1))

    def part_rows(self, part: Part, obs: Observations) -> np.ndarray:
        if self.sight and part.kind == "image":
            part.check_pixels(frames := part.array(obs))
            return self.sight.rows(part, frames)
        return part.rows(obs, self.origins[self.parts.index(part)] if self.origins else ())

    def refine(self, rows: np.ndarray) -> np.ndarray:
        """Rows that were packed without `entities`, in this layout."""
        return self.entities.rows(self._grids(rows)) if self.entities else rows

    def _grids(self, rows: np.ndarray) -> np.ndarray:
        grids = rows.reshape(len(rows), *self.parts[0].shape)
        return grids if self.parts[0].channels_first else grids.transpose(0, 3, 1, 2)


def side_by_side(obs: Observations) -> np.ndarray:
    """`[B, size]`: the numbers in nested tuples of batches."""
    if isinstance(obs, tuple):
        return np.concatenate([side_by_side(each) for each in obs], axis=1)
    return np.reshape(obs, (*np.shape(obs)[:1], -1)) if np.ndim(obs) else np.reshape(obs, (1, 1))


def keyed(space: gym.Space) -> gym.Space:
    """`space` with a Dict for each Tuple, as a dataset's episodes are read."""
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Dict({str(at): keyed(part) for at, part in enumerate(space)})
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, keyed(part)) for key, part in space.items()])
    return space


def parts_of(space: gym.Space, path: tuple[str, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.spaces):
            yield from parts_of(space[key], (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        yield from parts_of(keyed(space), path)
    elif isinstance(space, gym.spaces.MultiBinary):
        yield from parts_of(gym.spaces.Box(0, 1, space.shape, np.uint8), path)
    elif isinstance(space, gym.spaces.MultiDiscrete):
        yield Part(path, "vector", space.shape)
    elif isinstance(space, gym.spaces.Discrete):
        yield Part(path, "index", (int(space.n),), int(space.start))
    elif isinstance(space, gym.spaces.Box):
        shape, whole = space.shape, space.dtype is not None and space.dtype.kind in "biu"
        spatial = sorted(shape)[-2:]
        if len(shape) == 3 and whole and space.high.max() <= 1 and spatial[0] >= 7:
            yield Part(path, "grid", shape)
        elif (len(shape) == 3 or (len(shape) == 2 and whole)) and spatial[0] >= SMALLEST_IMAGE:
            yield Part(path, "image", shape, dtype=str(space.dtype))
        else:
            yield Part(path, "vector", shape)
    else:
        where = f" under {'/'.join(path)!r}" if path else ""
        raise GpilError(f"observations must be arrays of a fixed shape; found {type(space).__name__}{where}")
