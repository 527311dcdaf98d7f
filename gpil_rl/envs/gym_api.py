"""Gymnasium's conventions, read in one place: arrays, success flags and final observations."""

from copy import deepcopy
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from gpil_data.episodes import SUCCESS_NAMES, map_leaves
from gpil_data.errors import GpilError
from gpil_data.layout import Observations

FINAL_OBS = ("final_obs", "final_observation")  # the second is ManiSkill's, and Gymnasium's before 1.0


def as_numpy(tree: Any) -> Any:
    """Nested dicts and tuples, with NumPy arrays in place of torch tensors."""
    if isinstance(tree, dict):
        return {key: as_numpy(value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(as_numpy, tree))
    return tree.detach().cpu().numpy() if hasattr(tree, "detach") else tree


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class OwnArrays(gym.ObservationWrapper):
    """Gives copies, which a later step or reset cannot overwrite."""

    def observation(self, observation: Observations) -> Observations:
        return deepcopy(observation)


def keep_final_observations(env: VectorEnv) -> None:
    """Gymnasium resets an environment before it copies the last observation, which may be the same array."""
    batch = env.unwrapped
    if isinstance(batch, SyncVectorEnv) and autoreset_mode(env) is AutoresetMode.SAME_STEP:
        batch.envs = [each if isinstance(each, OwnArrays) else OwnArrays(each) for each in batch.envs]


def as_flags(name: str, values: Any) -> np.ndarray:
    """A score has no threshold that could be known here, and any other reading would be a guess."""
    array = np.asarray(as_numpy(values))
    if array.dtype != bool:
        for value in array.ravel().tolist():
            if value not in (0, 1, None):
                raise GpilError(
                    f"info[{name!r}] is {value!r:.30}, but a success flag is true or false; "
                    "put the test of that score in info['is_success']"
                )
    return array.astype(bool)


def success_flags(info: dict[str, Any], done: np.ndarray) -> np.ndarray | None:
    """Which environments' step reached the goal, or None if a vector environment's `info` does not say."""

    def read(source: dict[str, Any]) -> np.ndarray | None:
        name = next((name for name in SUCCESS_NAMES if name in source), None)
        if name is None:
            return None
        flags, given = as_flags(name, source[name]), source.get(f"_{name}", True)
        if flags.size != done.size:
            raise GpilError(f"info[{name!r}] must hold one flag for each of {done.size} environments")
        return flags.reshape(done.size) & given if np.any(given) else None

    current, final = read(info), read(info.get("final_info", {}))
    # Beside `final_info`, an ended environment's own entry describes the start of its next episode.
    return current if final is None else np.where(done, final, False if current is None else current)


def reached_observations(
    obs: Observations, info: dict[str, Any], done: np.ndarray, mode: AutoresetMode
) -> Observations:
    """What a step led to: `obs`, with the final observation wherever `obs` already shows a reset."""
    if not done.any():
        return obs
    final = next((info[name] for name in FINAL_OBS if name in info), None)
    if (final is not None) != (mode is AutoresetMode.SAME_STEP):
        raise GpilError(
            f"the environment's metadata['autoreset_mode'] is {mode.name}, but its last steps come "
            f"{'without' if final is None else 'with'} info['final_obs'], which goes with SAME_STEP"
        )
    if mode is not AutoresetMode.SAME_STEP:
        return obs
    reached = deepcopy(obs)
    for index in np.flatnonzero(done).tolist():
        # Gymnasium gives an object array of single observations, and native environments may give a batch.
        put(reached, index, map_leaves(itemgetter(index), final))
    return reached


def put(batch: Observations, index: int, single: Observations) -> None:
    if isinstance(batch, dict):
        for key in batch:
            put(batch[key], index, single[key])
    elif isinstance(batch, tuple):
        for part, value in zip(batch, single, strict=True):
            put(part, index, value)
    else:
        batch[index] = single


def scattered(seed: int) -> int:
    """A seed for `reset` far from those of nearby runs, since Gymnasium gives copies the ones that follow."""
    return int(np.random.default_rng(seed).integers(2**30))
