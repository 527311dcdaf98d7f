"""Read the episodes in a Minari `data` folder."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.episodes import SUCCESS_NAMES, Episode, flatten, nest, success_per_observation
from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo, hash_episode, keeps_actions

HDF5_FILE = "main_data.hdf5"
# Gives one of an episode's arrays by a path such as `observations/goal`, or None if there is no such array.
Arrays = Callable[[str], Any]


def decoded(data: Path, info: DatasetInfo) -> Iterator[dict[str, Any]]:
    """Every array of every episode, by its path, as Minari's own reader gives them."""
    from minari.dataset.minari_storage import MinariStorage

    if info.data_format != "hdf5":
        require("pyarrow", f"reading {info.id}, which is stored as {info.data_format},")
    yield from map(flatten, MinariStorage.read(data).get_episodes(range(info.episodes)))


def arrays(data: Path, info: DatasetInfo) -> Iterator[Arrays]:
    """The episodes' arrays. Plain HDF5 is read through h5py's low-level calls, and only where asked."""
    import h5py

    memory_type = cache(h5py.h5t.py_create)

    def read(episode: bytes, path: str) -> np.ndarray | None:
        name = episode
        for key in path.encode().split(b"/"):
            if not links.exists(name := b"/".join((name, key))):
                return None
        stored = h5py.h5d.open(top, name)
        array = np.empty(stored.shape, stored.dtype)
        stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array, memory_type(array.dtype))
        return array

    tuples = any(isinstance(leaf, gym.spaces.Tuple) for leaf in flatten(info.observation_space).values())
    if info.data_format != "hdf5" or info.jpeg or tuples:
        yield from (episode.get for episode in decoded(data, info))
        return
    with h5py.File(data / HDF5_FILE, "r") as file:
        # Each episode is visited once, so a larger cache of HDF5's metadata would only cost time.
        config = file.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = 2**19
        file.id.set_mdc_config(config)
        top, links = file.id, file.id.links
        for index in range(info.episodes):
            yield partial(read, b"episode_%d" % index)


def episodes_at(data: Path, info: DatasetInfo, actions: bool = True) -> Iterator[Episode]:
    """Whole episodes, failures included, with their success flags if the infos hold any."""
    paths = {"/".join(part.path): "/".join(("observations", *part.path)) for part in layout_of(info).parts}
    wanted = [*paths.values(), *(["actions"] if actions and keeps_actions(info) else [])]
    flag_paths = [f"infos/{name}" for name in SUCCESS_NAMES if info.details.get("has_success", True)]
    with reading(f"dataset {info.id}"):
        for index, read in enumerate(arrays(data, info)):
            found = {path: read(path) for path in wanted}
            if missing := [path for path, array in found.items() if array is None]:
                raise GpilError(f"episode {index} of dataset {info.id} is damaged: it has no {missing[0]}")
            count, *others = {len(found[path]) for path in paths.values()}
            if others:
                raise GpilError(f"the observations in episode {index} of {info.id} differ in length by key")
            flags = next((flags for flags in map(read, flag_paths) if flags is not None), None)
            yield Episode(
                nest({name: found[path] for name, path in paths.items()}),
                found.get("actions"),
                None if flags is None else success_per_observation(np.asarray(flags), count),
            )


def layout_of(info: DatasetInfo) -> Layout:
    try:
        return Layout.of(info.observation_space)
    except GpilError as error:
        raise GpilError(f"{info.id}: {error}. `gpil data import` keeps the usable keys") from error


def verify(data: Path, info: DatasetInfo) -> None:
    """Read every episode, and compare with the content hash if one was recorded."""
    if "content_hash" not in info.details:
        with reading(f"dataset {info.id}"):
            for _ in decoded(data, info):
                pass
        return
    digest = hashlib.sha256()
    for episode in episodes_at(data, info):
        hash_episode(digest, episode)
    if digest.hexdigest() != info.details["content_hash"]:
        raise GpilError(f"dataset {info.id} is damaged or was edited: it no longer has its content hash")
