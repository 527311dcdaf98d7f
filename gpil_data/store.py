"""Datasets under Minari's root: written whole or not at all, and opened without running their code."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Episode, flatten, leaves
from gpil_data.errors import GpilError
from gpil_data.files import new_hdf5, reading, scratch, writing
from gpil_data.layout import Layout, keyed

FORMAT_VERSION = 1
NO_ACTIONS = gym.spaces.Box(0, 0, (0,), np.float32)  # Minari cannot leave actions out, but they can be empty
ID_PATTERN = re.compile(r"(\w[\w-]+/)*\w[\w-]*-v(0|[1-9]\d*)", re.ASCII)
HDF5_FILE = "main_data.hdf5"
NAMESPACE_FILE = "namespace_metadata.json"
LIBRARIES = ("gpil", "gymnasium", "gymnasium-robotics", "minari", "mujoco", "numpy")


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """What a dataset's metadata says."""

    id: str
    episodes: int
    steps: int
    observation_space: gym.Space
    action_space: gym.Space | None
    """None if the dataset holds no actions."""
    details: dict[str, Any]
    """What this toolkit recorded: the task, split, seed, versions and content hash."""
    description: str = ""
    data_format: str = "hdf5"
    jpeg: bool = False
    """Whether Minari stored the images lossily."""


def root() -> Path:
    from minari.storage import get_dataset_path

    return get_dataset_path().absolute()  # Minari cannot size a dataset at a relative path


def dataset_path(dataset_id: str) -> Path:
    """Where a dataset lives or would live. Minari stops listing anything once it meets a malformed id."""
    if len(dataset_id) > 200:
        raise GpilError(f"invalid dataset id {dataset_id[:40]!r}...: the limit is 200 characters")
    if not ID_PATTERN.fullmatch(dataset_id) or "data" in dataset_id.split("/"):
        raise GpilError(
            f"invalid dataset id {dataset_id!r}: use a form like my-lab/pick-v0, with letters, digits, "
            "- and _, a version at the end, and namespaces of two or more characters other than 'data'"
        )
    return root() / dataset_id


def exists(dataset_id: str) -> bool:
    return (dataset_path(dataset_id) / "data").is_dir()


def data_folder(dataset_id: str) -> Path:
    if not exists(dataset_id):
        raise GpilError(f"no dataset {dataset_id} under {root()}; `gpil data list` shows what is there")
    return dataset_path(dataset_id) / "data"


def read_metadata(data: Path, name: str) -> dict[str, Any]:
    with reading(f"the metadata of {name}"):
        if (data / HDF5_FILE).exists() and not (data / "metadata.json").exists():
            raise GpilError(f"{name} has no metadata.json, as before Minari 0.5; `gpil data import` reads it")
        metadata = json.loads((data / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            # Minari would find the spaces by importing and calling whatever the metadata names.
            raise GpilError(
                f"{name} does not store its spaces, and finding them would run code that it names; "
                "`gpil data import` reads it without"
            )
        if metadata.get("gpil", {}).get("format_version", 0) > FORMAT_VERSION:
            raise GpilError(f"{name} was written by a newer gpil; upgrade to open it")
    return metadata


def info_at(data: Path, name: str) -> DatasetInfo:
    """What the metadata in a dataset's `data` folder says, wherever that folder lies."""
    from minari.dataset.minari_storage import is_image_space
    from minari.serialization import deserialize_space

    metadata = read_metadata(data, name)
    with reading(f"the metadata of {name}"):
        observation_space = deserialize_space(metadata["observation_space"])
        action_space = deserialize_space(metadata["action_space"])
        images = map(is_image_space, flatten(observation_space).values())
        return DatasetInfo(
            id=name,
            episodes=int(metadata["total_episodes"]),
            steps=int(metadata["total_steps"]),
            observation_space=observation_space,
            action_space=None if action_space.shape == (0,) else action_space,
            details=metadata.get("gpil", {}),
            description=str(metadata.get("description") or ""),
            data_format=metadata["data_format"],
            jpeg=bool(metadata.get("jpeg_encoding", True)) and any(images),
        )


def dataset_info(dataset_id: str) -> DatasetInfo:
    """A dataset's counts, spaces and record, from its metadata alone."""
    return info_at(data_folder(dataset_id), dataset_id)


def list_datasets(folder: Path | None = None) -> list[str]:
    """The ids under Minari's root, or under another folder laid out like it."""
    top, found = folder or root(), []
    for parent, children, _ in os.walk(top):
        if Path(parent, "data", "metadata.json").exists():
            found.append(Path(parent).relative_to(top).as_posix())
        children[:] = [name for name in children if name != "data" and not name.startswith(".")]
    return sorted(filter(ID_PATTERN.fullmatch, found))


def require_free(dataset_id: str) -> None:
    if dataset_path(dataset_id).exists():
        raise GpilError(
            f"dataset {dataset_id} already exists; choose another id, or `minari delete` it first"
        )
    for parent in Path(dataset_id).parents:
        if parent.name and (root() / parent / "data").exists():
            raise GpilError(f"{parent} is a dataset, so it cannot be the namespace of {dataset_id}")


@contextmanager
def staged(dataset_id: str) -> Iterator[Path]:
    """A hidden folder to fill with `data/`, which becomes the dataset in one rename if the block succeeds."""
    require_free(dataset_id)
    with scratch(root()) as folder:
        yield folder
        require_free(dataset_id)
        make_namespaces(root(), dataset_id)
        folder.rename(dataset_path(dataset_id))


def make_namespaces(top: Path, dataset_id: str) -> None:
    for namespace in reversed(Path(dataset_id).parents[:-1]):
        marker = top / namespace / NAMESPACE_FILE
        marker.parent.mkdir(exist_ok=True)
        if not marker.exists():
            draft = marker.with_name(f".{os.getpid()}.partial")
            draft.write_text("{}")
            draft.replace(marker)


def hash_episode(digest: Any, episode: Episode) -> None:
    """Add an episode, as it is stored, to a dataset's content hash."""
    actions = np.zeros((episode.steps, 0), np.float32) if episode.actions is None else episode.actions
    for array in (*leaves(episode.observations), actions, episode.success):
        if array is not None:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)


def write_dataset(
    dataset_id: str,
    episodes: Iterable[Episode],
    observation_space: gym.Space,
    action_space: gym.Space | None = None,
    *,
    description: str = "",
    details: dict[str, Any] | None = None,
) -> DatasetInfo:
    """Store episodes, one at a time, as a Minari dataset. Without `action_space`, actions are left out."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    layout, digest = Layout.of(observation_space), hashlib.sha256()
    count, steps, marked, origins = 0, 0, False, []
    with staged(dataset_id) as folder:
        stored_actions = NO_ACTIONS if action_space is None else action_space
        storage = MinariStorage.new(folder / "data", observation_space, stored_actions)
        with new_hdf5(folder / "data" / HDF5_FILE, dataset_id) as file:
            for episode in episodes:
                actions = checked_actions(episode, count, layout, action_space)
                success = None if episode.success is None else np.asarray(episode.success, bool)
                checked = replace(episode, actions=actions, success=success)
                hash_episode(digest, checked)
                with writing(dataset_id):
                    write_episode(file, count, checked)
                count, steps, marked = count + 1, steps + episode.steps, marked or success is not None
                origins.append(episode.origin and asdict(episode.origin))
        if count == 0:
            raise GpilError(f"there are no episodes to write to {dataset_id}")
        recorded = {
            **(details or {}),
            **({"origins": origins} if any(origins) else {}),
            "format_version": FORMAT_VERSION,
            "has_actions": action_space is not None,
            "has_success": marked,
            "episodes": count,
            "content_hash": digest.hexdigest(),
            "versions": {name: version(name) for name in LIBRARIES},
        }
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "description": description,
                "total_episodes": count,
                "total_steps": steps,
                "dataset_size": storage.get_size(),
                "gpil": recorded,
            }
        )
        # Minari 0.5.3 has no argument for this, and later ones do not let it be updated.
        path = folder / "data/metadata.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"jpeg_encoding": False}))
    return dataset_info(dataset_id)


def write_episode(file: Any, index: int, episode: Episode) -> None:
    """As Minari lays an episode out. Its own writer keeps HDF5's chunk cache on; see `new_hdf5`."""

    def write(parent: Any, name: str, value: Any) -> None:
        if name in ("", ".") or "/" in name:
            raise ValueError(f"an observation's key cannot be {name!r}")
        if isinstance(value, tuple):
            value = {f"_index_{at}": part for at, part in enumerate(value)}
        if isinstance(value, dict):
            branch = parent.create_group(name)
            for key, part in value.items():
                write(branch, key, part)
        else:
            row = np.shape(value)[1:]  # h5py's own chunks would cut frames up, which is ten times slower
            chunks = (1, *row) if np.prod(row) >= 4096 else True
            parent.create_dataset(name, data=value, chunks=chunks, maxshape=(None, *row))

    last, failed = np.arange(episode.steps) == episode.steps - 1, episode.steps_to_goal is None
    columns = {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": np.zeros(episode.steps, np.float32) if episode.rewards is None else episode.rewards,
        "terminations": last & (not failed),
        "truncations": last & failed,
        "infos": {} if episode.success is None else {"is_success": episode.success},
    }
    write(file, f"episode_{index}", columns)
    file[f"episode_{index}"].attrs.update(id=index, total_steps=episode.steps)


def write_derived(
    dataset_id: str, episodes: Iterable[Episode], parent: DatasetInfo, how: dict[str, Any]
) -> DatasetInfo:
    """Store episodes taken from `parent`. They keep its task, and with that the task's presets."""
    details = {key: value for key, value in parent.details.items() if key in ("task", "lerobot")}
    actions = parent.action_space if keeps_actions(parent) else None
    details["source"] = {"dataset": parent.id, **how}
    return write_dataset(
        dataset_id,
        episodes,
        keyed(parent.observation_space),
        actions,
        description=parent.description,
        details=details,
    )


def keeps_actions(info: DatasetInfo) -> bool:
    """Whether the dataset holds actions, and as one array for each episode."""
    return info.action_space is not None and info.action_space.shape is not None


def checked_actions(
    episode: Episode, index: int, layout: Layout, action_space: gym.Space | None
) -> np.ndarray:
    """The actions to store, once the episode is found to fit the spaces. Minari itself checks nothing."""
    if episode.steps < 1:
        raise GpilError(f"episode {index} has fewer than two observations")
    if {len(part.rows(episode.observations)) for part in layout.parts} != {episode.steps + 1}:
        raise GpilError(f"the observations of episode {index} differ in length between keys")
    if episode.success is not None and episode.success.shape != (episode.steps + 1,):
        raise GpilError(f"episode {index} needs one success flag for each of its observations")
    if episode.rewards is not None and episode.rewards.shape != (episode.steps,):
        raise GpilError(f"episode {index} needs one reward for each of its steps")
    if action_space is None:
        return np.zeros((episode.steps, 0), np.float32)
    expected = (episode.steps, *(action_space.shape or ()))
    if episode.actions is None or episode.actions.shape != expected:
        found = None if episode.actions is None else episode.actions.shape
        raise GpilError(f"episode {index} needs actions of shape {expected}, and has {found}")
    return episode.actions.astype(action_space.dtype)
