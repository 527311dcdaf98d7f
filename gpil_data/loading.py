"""Read a stored dataset for learning."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Demos, Episode
from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.store import dataset_info, dataset_path


def read_episodes(dataset_id: str) -> Iterator[Episode]:
    """A dataset's episodes, one at a time."""
    from minari.dataset.minari_storage import MinariStorage

    info = dataset_info(dataset_id)
    storage = MinariStorage.read(dataset_path(dataset_id) / "data")
    for episode in storage.get_episodes(range(info.episodes)):
        yield Episode(episode["observations"], None if info.action_space is None else episode["actions"])


def load_demos(dataset_id: str, actions: bool = False) -> Demos:
    """All of a dataset's observations, and its actions only if they are asked for."""
    info = dataset_info(dataset_id)
    if actions and info.action_space is None:
        raise GpilError(f"dataset {dataset_id} holds no actions")
    layout = Layout.of(info.observation_space)
    episodes = list(read_episodes(dataset_id))
    taken = np.concatenate([np.asarray(episode.actions) for episode in episodes]) if actions else None
    if taken is not None and isinstance(info.action_space, gym.spaces.Discrete):
        taken = taken.astype(np.int64) - info.action_space.start
    elif taken is not None:
        taken = taken.reshape(len(taken), -1).astype(np.float32)
    return Demos(
        layout=layout,
        rows=np.concatenate([layout.pack(episode.observations) for episode in episodes]),
        lengths=np.array([episode.steps for episode in episodes]),
        actions=taken,
    )
