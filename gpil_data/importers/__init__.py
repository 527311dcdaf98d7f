"""Demonstrations from other formats, or from arrays, as datasets. Readers load only when they are used."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Episode, Origin
from gpil_data.errors import GpilError
from gpil_data.files import reading
from gpil_data.import_options import Format, ImportOptions
from gpil_data.importers import video
from gpil_data.importers.images import resizable
from gpil_data.importers.selection import Selection
from gpil_data.importers.source import listed, same_ending
from gpil_data.importers.spaces import action_space_of, without_text
from gpil_data.importers.writing import ImportReport, episode_of, numbers, store_episodes
from gpil_data.layout import keyed
from gpil_data.store import ID_PATTERN, dataset_path, exists, require_free

# format: (module with a `read` function, file endings)
FORMATS: dict[Format, tuple[str, tuple[str, ...]]] = {
    "minari": ("minari_data", ()),
    "imitation": ("arrow", ()),
    "lerobot": ("lerobot", ()),
    "npz": ("npz", (".npz",)),
    "hdf5": ("hdf5", (".hdf5", ".h5")),
    "pt": ("pt", (".pt", ".pth")),
    "zarr": ("replay_buffer", (".zarr", ".zip")),
    "videos": ("video", video.SUFFIXES),
    "csv": ("csv_episodes", (".csv", ".tsv", ".txt")),
}
# The file by which a folder is known.
MARKERS: dict[str, Format] = {
    "data/metadata.json": "minari",
    "data/main_data.hdf5": "minari",
    "main_data.hdf5": "minari",
    "meta/info.json": "lerobot",
    ".zgroup": "zarr",
    "zarr.json": "zarr",
    "state.json": "imitation",
}


def recognise(path: Path) -> Format:
    if path.is_file():
        found = [name for name, (_, endings) in FORMATS.items() if path.suffix.lower() in endings]
    else:
        found = [name for marker, name in MARKERS.items() if (path / marker).exists()][:1]
        endings = {file.suffix.lower() for file in path.iterdir()} - {".txt"}
        kinds = [name for name in FORMATS if endings & {*FORMATS[name][1]}]
        # ALOHA films its HDF5 files, and keeps the videos beside them.
        found = found or [name for name in kinds if name in ("hdf5", "npz")] or kinds
    if len(found) != 1:
        raise GpilError(f"cannot tell the format of {path}; choose --format from {listed(found or FORMATS)}")
    return found[0]


def import_dataset(
    path: str | Path,
    dataset_id: str,
    *,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    **options: Any,
) -> ImportReport:
    """Store a file, a folder or a local Minari dataset as `dataset_id`.

    The options are the fields of `ImportOptions`. Spaces that are not given are inferred.
    """
    settings = ImportOptions(**options)
    require_free(dataset_id)
    location = Path(path).expanduser()
    if not location.exists():
        if not (ID_PATTERN.fullmatch(str(path)) and exists(str(path))):
            raise GpilError(f"there is no file, folder or Minari dataset {path}")
        location = dataset_path(str(path))
    format = settings.format or recognise(location)
    for option, only in ("split", "hdf5"), ("task", "lerobot"), ("fps", "videos"):
        if getattr(settings, option) and format != only:
            raise GpilError(f"--{option} is for the format {only}, and {path} is {format}")
    reader = import_module(f"{__name__}.{FORMATS[format][0]}")
    observation_space = None if observation_space is None else without_text(keyed(observation_space))
    with ExitStack() as stack:
        with reading(location):
            source = reader.read(location, settings, stack)
            chosen = Selection.of(source, settings, observation_space)
            if not chosen.actions:
                action_space = None
            elif action_space is None:
                action_space = source.spaces.get(chosen.actions[0]) if len(chosen.actions) == 1 else None
                action_space = action_space or action_space_of(chosen.all_actions())
        single = {name: keys[0] for name, keys in chosen.observations.items() if len(keys) == 1}
        stated = {name: source.spaces[key] for name, key in single.items() if key in source.spaces}
        if settings.size:
            stated = {n: s for n, s in stated.items() if not resizable(s.shape or (), np.dtype(s.dtype))}
        info, tally = store_episodes(
            dataset_id,
            guarded(chosen.episodes(), location),
            observation_space=observation_space,
            action_space=action_space,
            details={"source": {"format": source.format, "name": location.resolve().name}, **source.details},
            stated=stated,
            keep_failures=settings.keep_failures,
            evidence=chosen.evidence,
        )
    return ImportReport(info, source.format, tally, chosen.notes())


def guarded(episodes: Iterable[Episode], path: Path) -> Iterator[Episode]:
    """Blames the file for failures in reading it, and not for those in writing the dataset."""
    with reading(path):
        yield from episodes


def import_arrays(
    dataset_id: str,
    observations: Iterable[Any],
    actions: Iterable[Any] | None = None,
    success: Iterable[Any] | None = None,
    *,
    names: Iterable[str] | None = None,
    tasks: Iterable[str] | None = None,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    keep_failures: bool = False,
    description: str = "",
) -> ImportReport:
    """Store episodes that are given as arrays. Each argument has one entry per episode.

    Args:
        observations: `[T + 1, ...]` arrays, or dicts of them. A generator is read one episode at a time.
        actions: `[T, ...]` arrays.
        success: one flag for the episode, T flags for its steps' results, or T + 1 for its observations.
        names: what `gpil label` calls the episodes.
        tasks: the names of their tasks, if there are several. `gpil label` takes each task apart.
    """
    require_free(dataset_id)
    if isinstance(observations, Mapping):
        raise GpilError("observations must be a list of episodes, each an array or a dict of arrays")
    given = {"actions": actions, "success": success, "names": names, "tasks": tasks}
    lists = {name: list(values) for name, values in given.items() if values is not None}
    if not lists.get("actions"):
        action_space = None
    elif action_space is None:
        action_space = action_space_of(numbers(array, "actions") for array in lists["actions"])

    def episodes() -> Iterator[Episode]:
        count, spare = 0, None
        for count, observed in enumerate(observations, 1):
            if any(len(values) < count for values in lists.values()):
                break
            own = {name: values[count - 1] for name, values in lists.items()}
            episode = episode_of(
                count - 1, observed, own.get("actions"), own.get("success"), after_step=False
            )
            if episode.actions is not None:
                spare = same_ending(episode.steps + 1 - len(own["actions"]), spare, f"episode {count - 1}")
            origin = Origin(count - 1, str(own.get("names", "")), str(own.get("tasks", "")))
            yield replace(episode, origin=origin)
        for name, values in lists.items():
            if len(values) != count:
                raise GpilError(f"{name} has {len(values)} entries, and needs one for each episode")

    info, tally = store_episodes(
        dataset_id,
        episodes(),
        observation_space=observation_space,
        action_space=action_space,
        details={"source": {"format": "arrays"}},
        keep_failures=keep_failures,
        description=description,
    )
    return ImportReport(info, "arrays", tally)
