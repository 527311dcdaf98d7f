"""Gymnasium's conventions, read in one place: arrays, success flags and final observations."""

from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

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
    else:
        batch[index] = single
