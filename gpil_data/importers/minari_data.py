"""Any Minari dataset. Its environment is never made, so nothing that its metadata names is run."""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
from PIL import Image

from gpil_data.episodes import SUCCESS_NAMES, flatten
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Columns, Source, entries, first_of
from gpil_data.store import info_at
from gpil_data.stored import HDF5_FILE, decoded


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    data = path / "data" if (path / "data").is_dir() else path
    metadata = json.loads((data / "metadata.json").read_bytes())
    spaces: dict[str, gym.Space] = {}
    if metadata["data_format"] == "hdf5" and not {"observation_space", "action_space"} <= metadata.keys():
        stored = partial(without_spaces, data, metadata["total_episodes"])
    else:
        info = info_at(data, path.name)
        stored = partial(decoded, data, info)
        spaces = leaf_spaces(info.observation_space, "observations")
        spaces |= {} if info.action_space is None else leaf_spaces(info.action_space, "actions")

    def episodes() -> Iterator[Columns]:
        for episode in stored():
            arrays = {key: np.asarray(value) for key, value in episode.items()}
            usable = {
                k: v for k, v in arrays.items() if v.ndim and v.dtype.kind in "biuf" and 0 not in v.shape[1:]
            }
            yield {key: partial(np.asarray, array) for key, array in usable.items()}

    keys = list(next(episodes(), {}))
    return Source(
        format="Minari",
        episodes=episodes,
        observations=entries(keys, "observations"),
        actions=[key for (key,) in entries(keys, "actions").values()],
        success=first_of(keys, *(f"infos/{name}" for name in SUCCESS_NAMES)),
        after_step=False,
        spaces=spaces,
    )


def leaf_spaces(space: gym.Space, prefix: str) -> dict[str, gym.Space]:
    """The Box and Discrete spaces within `space`, by path."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        branches = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        return {k: v for key, branch in branches for k, v in leaf_spaces(branch, f"{prefix}/{key}").items()}
    return {prefix: space} if isinstance(space, gym.spaces.Box | gym.spaces.Discrete) else {}


def without_spaces(data: Path, count: int) -> Iterator[dict[str, Any]]:
    """The arrays of a dataset that Minari's reader would open by making its environment."""
    with h5py.File(data / HDF5_FILE, "r") as file:
        for index in range(count):
            found = flatten(file[f"episode_{index}"]).items()
            yield {key.replace("_index_", ""): unpacked(array[()]) for key, array in found}


def unpacked(array: Any) -> Any:
    """Minari stores an image as a row of JPEG bytes."""
    first = array[0] if np.ndim(array) and len(array) else None
    if isinstance(first, np.ndarray) and first.ndim == 1 and first[:3].tobytes() == b"\xff\xd8\xff":
        return np.stack([np.asarray(Image.open(io.BytesIO(row), formats=["JPEG"])) for row in array])
    return array
