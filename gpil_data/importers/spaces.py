"""The spaces of imported arrays: inferred from them, or given and then held against them."""

from collections.abc import Iterable
from itertools import chain
from math import prod

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.importers.video import Size, stacked
from gpil_data.layout import SMALLEST_IMAGE


def is_image(array: np.ndarray) -> bool:
    return array.ndim == 4 and sorted(array.shape[1:])[1] >= SMALLEST_IMAGE


def observation_space_of(array: np.ndarray) -> gym.Space:
    """The space of one key, judged by one episode. Pixels and one-hot grids saved as floats become bytes."""
    shape = array.shape[1:] or (1,)
    if array.ndim == 4 and array.max() == 1:
        ones = (array == 1).sum(axis=1 if shape[0] < shape[2] else 3)
        if min(shape) > 1 and (ones == 1).all() and np.count_nonzero(array) == ones.size:
            return gym.spaces.Box(0, 1, shape, np.uint8)
    whole_pixels = is_image(array) and 1 < array.max() <= 255 and np.array_equal(array, array.round().clip(0))
    if array.dtype == np.uint8 or whole_pixels:
        return gym.spaces.Box(0, 255, shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32 if array.dtype == np.float32 else np.float64)


def action_space_of(episodes: Iterable[np.ndarray]) -> gym.Space:
    """Discrete for one integer per step, which takes a look at every episode, and otherwise a Box."""
    actions = iter(episodes)
    first = next(actions)
    if first.dtype.kind in "biu" and prod(first.shape[1:]) == 1:
        values = np.concatenate([array.ravel() for array in chain([first], actions)])
        if values.dtype.kind in "biu":
            start = int(values.min(initial=0))
            return gym.spaces.Discrete(int(values.max(initial=0)) - start + 1, start=start)
    return gym.spaces.Box(-np.inf, np.inf, first.shape[1:] or (1,), np.float32)


def shrunk(array: np.ndarray, size: Size) -> np.ndarray:
    """Colour or grey images at `size`. Any other array stays as it is."""
    if size is None or not is_image(array) or min(array.shape[1], array.shape[3]) not in (1, 3):
        return array
    if array.shape[1] < array.shape[3]:
        return np.moveaxis(shrunk(np.moveaxis(array, 1, 3), size), 3, 1)
    if array.shape[1:3] == size:
        return array
    if observation_space_of(array).dtype != np.uint8:
        raise GpilError(f"--size needs pixels from 0 to 255, and these are {array.dtype} fractions")
    frames = (frame.astype(np.uint8).squeeze() for frame in array)
    return stacked(frames, size).reshape(len(array), *size, -1)


def fitted(array: np.ndarray, space: gym.Space, what: str) -> np.ndarray:
    """`array` in the shape and dtype of `space`. Only a float's precision may be lost."""
    shape = space.shape or ()
    flat = array.ndim <= 2 or len(shape) <= 1
    if array.shape[1:] != shape and not (flat and prod(array.shape[1:]) == prod(shape)):
        hint = "; --size HEIGHT WIDTH resizes images" if is_image(array) else ""
        raise GpilError(f"{what} have shape {array.shape[1:]}, where {shape} is expected{hint}")
    with np.errstate(invalid="ignore"):
        cast = array.reshape(len(array), *shape).astype(space.dtype, copy=False)
    if cast.dtype.kind == "f":
        return cast
    low, high = cast.min(), cast.max()
    if isinstance(space, gym.spaces.Discrete):
        inside = space.start <= low and high < space.start + space.n
    else:
        inside = not isinstance(space, gym.spaces.Box) or (
            space.low.min() <= low and high <= space.high.max()
        )
    if not inside or not (array.dtype == cast.dtype or np.array_equal(cast.ravel(), array.ravel())):
        raise GpilError(f"{what} hold values outside {space}; --env names the right spaces")
    return cast
