"""The spaces of imported arrays: inferred from them, or given and then held against them."""

from collections.abc import Iterable
from itertools import chain
from math import prod

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.importers.images import is_image


def observation_space_of(array: np.ndarray) -> gym.Space:
    """The space of one key, judged by one episode. Pixels and one-hot grids saved as floats become bytes."""
    shape = array.shape[1:] or (1,)
    if array.ndim == 4 and array.max() == 1:
        ones = (array == 1).sum(axis=1 if shape[0] < shape[2] else 3)
        if min(shape) > 1 and (ones == 1).all() and np.count_nonzero(array) == ones.size:
            return gym.spaces.Box(0, 1, shape, np.uint8)
    if array.dtype == np.uint16 and array.ndim > 2:  # depth
        return gym.spaces.Box(0, 2**16 - 1, shape, np.uint16)
    colour = is_image(shape) and (min(shape) > 1 or array.dtype.kind == "f")
    whole_pixels = colour and 1 < array.max() <= 255 and np.array_equal(array, array.round().clip(0))
    if array.dtype == np.uint8 or whole_pixels:
        return gym.spaces.Box(0, 255, shape, np.uint8)
    return unbounded(array)


def unbounded(array: np.ndarray) -> gym.Space:
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return gym.spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,), dtype)


def action_space_of(episodes: Iterable[np.ndarray]) -> gym.Space:
    """Discrete for one integer per step, which takes a look at every episode, and otherwise a Box."""
    actions = iter(episodes)
    first = next(actions)
    if first.dtype.kind in "biu" and prod(first.shape[1:]) == 1:
        values = np.concatenate([array.ravel() for array in chain([first], actions)])
        if values.dtype.kind in "biu":
            start = int(values.min(initial=0))
            return gym.spaces.Discrete(int(values.max(initial=0)) - start + 1, start=start)
    return unbounded(first)


def without_text(space: gym.Space) -> gym.Space:
    """A Dict without entries such as MiniGrid's mission, which are not numbers and cannot be learned from."""
    if not isinstance(space, gym.spaces.Dict):
        return space
    numeric = [(key, part) for key, part in space.items() if part.dtype is None or part.dtype.kind in "biuf"]
    return gym.spaces.Dict([(key, without_text(part)) for key, part in numeric])


def fitted(array: np.ndarray, space: gym.Space, what: str) -> np.ndarray:
    """`array` in the shape and dtype of `space`. Only a float's precision may be lost."""
    shape = space.shape or ()
    flat = array.ndim <= 2 or len(shape) <= 1
    sides = [[side for side in each if side != 1] for each in (array.shape[1:], shape)]
    if sides[0] != sides[1] and not (flat and prod(array.shape[1:]) == prod(shape)):
        hint = "; --size HEIGHT WIDTH resizes images" if is_image(array.shape[1:]) else ""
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
