"""Datasets under Minari's root: written whole or not at all, and opened without running their code."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Episode, leaves
from gpil_data.errors import GpilError
from gpil_data.layout import Layout

FORMAT_VERSION = 1
NO_ACTIONS = gym.spaces.Box(0, 0, (0,), np.float32)  # Minari cannot leave actions out, but they can be empty
ID_PATTERN = re.compile(r"(\w[\w-]+/)*\w[\w-]*-v(0|[1-9]\d*)", re.ASCII)
LIBRARIES = ("gpil", "gymnasium", "gymnasium-robotics", "minari", "mujoco", "numpy")


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    id: str
    episodes: int
    steps: int
    observation_space: gym.Space
    action_space: gym.Space | None  # None if the dataset holds no actions
    details: dict[str, Any]  # what this toolkit recorded: task, split, seed, versions, content hash


def root() -> Path:
    from minari.storage import get_dataset_path

    return get_dataset_path()


def dataset_path(dataset_id: str) -> Path:
    """Where a dataset lives or would live. Minari stops listing anything once it meets a malformed id."""
    if not ID_PATTERN.fullmatch(dataset_id) or "data" in dataset_id.split("/"):
        raise GpilError(
            f"invalid dataset id {dataset_id!r}: use a form like my-lab/pick-v0, with letters, digits, - and _, "
            "a version at the end, and namespaces of two or more characters other than 'data'"
        )
    return root() / dataset_id


def exists(dataset_id: str) -> bool:
    return (dataset_path(dataset_id) / "data").is_dir()


def read_metadata(dataset_id: str) -> dict[str, Any]:
    if not exists(dataset_id):
        raise GpilError(f"no dataset {dataset_id} under {root()}; `gpil data list` shows what is there")
    try:
        metadata = json.loads((dataset_path(dataset_id) / "data" / "metadata.json").read_bytes())
    except (OSError, ValueError) as error:
        raise GpilError(f"the metadata of {dataset_id} cannot be read: {error}") from error
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by importing and calling whatever the metadata names.
        raise GpilError(
            f"{dataset_id} does not store its spaces, and finding them would run code that it names"
        )
    if metadata.get("gpil", {}).get("format_version", 0) > FORMAT_VERSION:
        raise GpilError(f"{dataset_id} was written by a newer gpil; upgrade to open it")
    return metadata


def dataset_info(dataset_id: str) -> DatasetInfo:
    from minari.serialization import deserialize_space

    metadata = read_metadata(dataset_id)
    action_space = deserialize_space(metadata["action_space"])
    return DatasetInfo(
        id=dataset_id,
        episodes=metadata["total_episodes"],
        steps=metadata["total_steps"],
        observation_space=deserialize_space(metadata["observation_space"]),
        action_space=None if action_space.shape == (0,) else action_space,
        details=metadata.get("gpil", {}),
    )


def list_datasets() -> list[str]:
    found = (
        path.parent.parent.relative_to(root()).as_posix() for path in root().glob("**/data/metadata.json")
    )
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
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=root()) as scratch:
        folder = Path(scratch) / "dataset"
        folder.mkdir()
        yield folder
        for namespace in reversed(Path(dataset_id).parents[:-1]):
            marker = root() / namespace / "namespace_metadata.json"
            marker.parent.mkdir(exist_ok=True)
            if not marker.exists():
                marker.write_text("{}")
        require_free(dataset_id)
        folder.rename(dataset_path(dataset_id))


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

    def buffers() -> Iterator[minari.data_collector.EpisodeBuffer]:
        for index, episode in enumerate(episodes):
            actions = checked_actions(episode, index, layout, action_space)
            for array in (*leaves(episode.observations), actions):
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
            columns: dict[str, Any] = {
                "rewards": np.zeros(episode.steps, np.float32),
                "terminations": np.arange(episode.steps) == episode.steps - 1,
                "truncations": np.zeros(episode.steps, bool),
            }
            yield minari.data_collector.EpisodeBuffer(
                id=index, observations=episode.observations, actions=actions, infos={}, **columns
            )

    with staged(dataset_id) as folder:
        stored_actions = NO_ACTIONS if action_space is None else action_space
        storage = MinariStorage.new(folder / "data", observation_space, stored_actions, jpeg_encoding=False)
        storage.update_episodes(buffers())
        if storage.total_episodes == 0:
            raise GpilError(f"there are no episodes to write to {dataset_id}")
        recorded = {
            **(details or {}),
            "format_version": FORMAT_VERSION,
            "has_actions": action_space is not None,
            "content_hash": digest.hexdigest(),
            "versions": {name: version(name) for name in LIBRARIES},
        }
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "description": description,
                "gpil": recorded,
            }
        )
    return dataset_info(dataset_id)


def checked_actions(
    episode: Episode, index: int, layout: Layout, action_space: gym.Space | None
) -> np.ndarray:
    """The actions to store, once the episode is found to fit the spaces. Minari itself checks nothing."""
    if episode.steps < 1:
        raise GpilError(f"episode {index} has fewer than two observations")
    if {len(part.rows(episode.observations)) for part in layout.parts} != {episode.steps + 1}:
        raise GpilError(f"the observations of episode {index} differ in length between keys")
    if action_space is None:
        return np.zeros((episode.steps, 0), np.float32)
    expected = (episode.steps, *(action_space.shape or ()))
    if episode.actions is None or episode.actions.shape != expected:
        found = None if episode.actions is None else episode.actions.shape
        raise GpilError(f"episode {index} needs actions of shape {expected}, and has {found}")
    return episode.actions.astype(action_space.dtype)
