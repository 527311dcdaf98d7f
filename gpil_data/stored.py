"""Read the episodes in a Minari `data` folder."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.cache import remembered
from gpil_data.episodes import SUCCESS_NAMES, Episode, Origin, flatten, nest, success_per_observation
from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.layout import Layout
from gpil_data.outcomes import Signals, Verdict, without_carry
from gpil_data.store import HDF5_FILE, DatasetInfo, data_folder, dataset_info, hash_episode, keeps_actions

# Gives one of an episode's arrays by a path such as `observations/goal`, or None if there is no such array.
Arrays = Callable[[str], Any]


def decoded(data: Path, info: DatasetInfo) -> Iterator[dict[str, Any]]:
    """Every array of every episode, by its path, as Minari's own reader gives them."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    if info.data_format != "hdf5":
        if minari.__version__.startswith("0.5."):  # it would cut long episodes into pieces
            raise GpilError(f"reading {info.id}, which is stored as {info.data_format}, needs Minari 0.6")
        require("pyarrow", f"reading {info.id}, which is stored as {info.data_format},")
    yield from map(flatten, MinariStorage.read(data).get_episodes(range(info.episodes)))


def arrays(data: Path, info: DatasetInfo, observed: bool = True) -> Iterator[Arrays]:
    """The episodes' arrays. Plain HDF5 is read through h5py's low-level calls, and only where asked.

    Without `observed`, the caller reads no observations, so none need decoding.
    """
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
    if info.data_format != "hdf5" or (observed and (info.jpeg or tuples)):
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
    """Whole episodes, failures included, with success flags if their infos, rewards or endings give any."""
    paths = {"/".join(part.path): "/".join(("observations", *part.path)) for part in layout_of(info).parts}
    wanted = [*paths.values(), *(["actions"] if actions and keeps_actions(info) else [])]
    # What gpil wrote is taken as it stands. Stock Minari wrote the episodes after these.
    own = min(info.episodes, info.details.get("episodes", info.episodes if info.details else 0))

    def episode(index: int, read: Arrays) -> Episode:
        found = {path: read(path) for path in wanted}
        if missing := [path for path, array in found.items() if array is None]:
            raise GpilError(f"episode {index} of dataset {info.id} is damaged: it has no {missing[0]}")
        count, *others = {len(found[path]) for path in paths.values()}
        if others:
            raise GpilError(f"the observations in episode {index} of {info.id} differ in length by key")
        if index >= own:
            require_final(f"episode {index} of {info.id}", count, steps[index - own])
        flags = success_flags(read) if index >= own or info.details.get("has_success", True) else None
        if flags is not None:
            flags = success_per_observation(np.asarray(flags), count)
        elif index >= own and verdict:
            flags = verdict.flags(index - own, count)
        observations = nest({name: found[path] for name, path in paths.items()})
        return Episode(observations, found.get("actions"), flags, origin_of(info, index))

    with reading(f"dataset {info.id}"):
        steps, verdict = outcomes(data, info, own) if own < info.episodes else ([], None)
        episodes = (episode(index, read) for index, read in enumerate(arrays(data, info)))
        yield from islice(episodes, own)
        yield from without_carry(episodes)


def origin_of(info: DatasetInfo, index: int) -> Origin | None:
    recorded = info.details.get("origins", ())
    return Origin(**recorded[index]) if index < len(recorded) and recorded[index] else None


def success_flags(read: Arrays) -> Any:
    return next((flags for name in SUCCESS_NAMES if (flags := read(f"infos/{name}")) is not None), None)


def outcomes(data: Path, info: DatasetInfo, first: int) -> tuple[list[int], Verdict | None]:
    """The steps of the episodes from `first` on and, unless their infos mark success, how they ended."""
    rewards, terminals, marked = [], [], []
    for read in islice(arrays(data, info, observed=False), first, None):
        rewards.append(np.ravel(read("rewards")).astype(float))
        terminals.append(np.ravel(read("terminations")).astype(bool))
        marked.append(success_flags(read) is not None)
    try:
        if any(marked) and not all(marked):
            raise GpilError(
                f"episode {first + marked.index(False)} has no success flags, though others have; "
                "import with --success KEY, or with --success none to take every episode as a success"
            )
        verdict = None if any(marked) else Signals(rewards=rewards, terminals=terminals).verdict()
    except GpilError as error:
        raise GpilError(f"{info.id}: {error} (`gpil data import {info.id} --id NEW_ID`)") from None
    return list(map(len, rewards)), verdict


def require_final(episode: str, observations: int, steps: int) -> None:
    if observations != steps + 1:
        lost = ", so its final observation, the goal, was not stored" if observations == steps else ""
        raise GpilError(f"{episode} has {observations} observations for {steps} steps{lost}")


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
    if hash_at(data, info) != info.details["content_hash"]:
        raise GpilError(f"dataset {info.id} is damaged or was edited: it no longer has its content hash")


def hash_at(data: Path, info: DatasetInfo) -> str:
    digest = hashlib.sha256()
    for episode in episodes_at(data, info):
        hash_episode(digest, episode)
    return digest.hexdigest()


def content_hash(dataset_id: str) -> str:
    """The hash of what a dataset holds now, whoever wrote or changed it. Unchanged files are read once."""
    return remembered(dataset_id, lambda: hash_at(data_folder(dataset_id), dataset_info(dataset_id)))
