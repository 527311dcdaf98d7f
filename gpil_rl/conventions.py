"""Gymnasium's conventions, read in one place: success flags, final observations, spaces and failures."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from operator import itemgetter
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gpil_data.episodes import SUCCESS_NAMES, map_leaves
from gpil_data.errors import GpilError
from gpil_data.layout import Layout, Observations


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def success_flags(info: dict[str, Any], done: np.ndarray) -> np.ndarray | None:
    """Which environments' step reached the goal, or None if a vector environment's `info` does not say."""

    def read(source: dict[str, Any]) -> np.ndarray | None:
        name = next((name for name in SUCCESS_NAMES if name in source), None)
        if name is None:
            return None
        flags = np.asarray(source[name])
        if flags.size != done.size:
            raise GpilError(f"info[{name!r}] must hold one flag for each of {done.size} environments")
        return flags.reshape(done.size).astype(bool) & source.get(f"_{name}", True)

    current, final = read(info), read(info.get("final_info", {}))
    # Beside `final_info`, an ended environment's own entry describes the start of its next episode.
    return current if final is None else np.where(done, final, False if current is None else current)


def reached_observations(
    obs: Observations, info: dict[str, Any], done: np.ndarray, mode: AutoresetMode
) -> Observations:
    """What a step led to: `obs`, with the final observation wherever `obs` already shows a reset."""
    if not done.any():
        return obs
    if ("final_obs" in info) != (mode is AutoresetMode.SAME_STEP):
        raise GpilError(
            f"the environment's metadata['autoreset_mode'] is {mode.name}, but its last steps come "
            f"{'with' if 'final_obs' in info else 'without'} info['final_obs'], which goes with SAME_STEP"
        )
    if mode is not AutoresetMode.SAME_STEP:
        return obs
    reached = deepcopy(obs)
    for index in np.flatnonzero(done).tolist():
        # Gymnasium gives an object array of single observations, and native environments may give a batch.
        put(reached, index, map_leaves(itemgetter(index), info["final_obs"]))
    return reached


def put(batch: Observations, index: int, single: Observations) -> None:
    if isinstance(batch, dict):
        for key in batch:
            put(batch[key], index, single[key])
    else:
        batch[index] = single


def check_observations(space: gym.Space, name: str, layout: Layout, other: str) -> None:
    """Refuse observations in `space`, which are `name`'s, unless they have the shapes of `other`'s."""
    found = Layout.of(space)
    if str(found) != str(layout):
        raise GpilError(f"{name}'s observations are {found}, but {other}'s are {layout}")
    for ours, theirs in zip(found.parts, layout.parts, strict=True):
        if ours.start != theirs.start:
            raise GpilError(f"{name}'s {ours} counts from {ours.start}, but {other}'s from {theirs.start}")


@contextmanager
def blamed(culprit: str = "the environment") -> Iterator[None]:
    """Turn an exception from a user's code into one line that says what was raised, and where."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("gpil_"):
            raise
        origin: BaseException = error
        while origin.__cause__ and origin.__cause__.__traceback__:
            origin = origin.__cause__
        frame = traceback.extract_tb(origin.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise GpilError(f"{culprit} raised {type(origin).__name__} in {place}: {origin}") from error
