"""Read a stored dataset for learning."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import gymnasium as gym
import numpy as np

from gpil_data.cache import cached_rows
from gpil_data.episodes import Demos, Episode, flatten
from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo, data_folder, dataset_info, keeps_actions
from gpil_data.stored import episodes_at, layout_of

MEMORY_BYTES = 2**29


def read_episodes(dataset_id: str) -> Iterator[Episode]:
    """A dataset's episodes, one at a time and whole: none is cut or dropped for its success flags."""
    return episodes_at(data_folder(dataset_id), dataset_info(dataset_id))


def load_demos(dataset_id: str, actions: bool = False, *, memory_bytes: int = MEMORY_BYTES) -> Demos:
    """All of a dataset's observations, and its actions only if they are asked for.

    Where infos, rewards or endings show success, episodes end at their first and failures are left out.
    Rows that would take more than `memory_bytes` come as a zarr array on disk.
    """
    info = dataset_info(dataset_id)
    if actions and not keeps_actions(info):
        raise GpilError(f"dataset {dataset_id} holds no actions")
    layout = demo_layout(info)
    pixels = all(part.kind in ("image", "grid") for part in layout.parts) and all(
        space.dtype == np.uint8 for space in flatten(info.observation_space).values()
    )
    if (info.steps + info.episodes) * layout.size * (1 if pixels else 4) > memory_bytes:
        rows, kept = cached_rows(dataset_id, partial(demo_rows, info, layout))
    else:
        listed: list[tuple[int, int]] = []
        rows = np.concatenate(list(demo_rows(info, layout, listed)))
        kept = np.array(listed)
    taken = demo_actions(info, dict(kept.tolist())) if actions else None
    return Demos(layout=layout, rows=rows, lengths=kept[:, 1].copy(), actions=taken)


def demo_layout(info: DatasetInfo) -> Layout:
    layout = layout_of(info)
    if any(np.dtype(space.dtype).itemsize == 8 for space in flatten(info.observation_space).values()):
        return layout.with_origins(episode.observations for episode in islice(read_episodes(info.id), 10))
    return layout


def demo_episodes(info: DatasetInfo) -> Iterator[tuple[int, Episode]]:
    """The episodes to learn from, each up to its first success and with its index."""
    found = False
    for index, episode in enumerate(episodes_at(data_folder(info.id), info, actions=False)):
        if steps := episode.steps_to_goal:
            found = True
            yield index, episode.until(steps)
    if not found:
        raise GpilError(
            f"no episode of {info.id} reaches a marked success in one step or more; "
            f"`gpil data import {info.id} --id NEW_ID --success none` ignores the marks"
        )


def demo_rows(info: DatasetInfo, layout: Layout, kept: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Blocks of rows of the episodes to learn from. Each one's index and steps are added to `kept`."""
    for index, episode in demo_episodes(info):
        kept.append((index, episode.steps))
        for block in episode.packed(layout):
            if block.dtype != np.uint8 and not np.isfinite(block).all():
                raise not_finite(info, index)
            yield block


def demo_actions(info: DatasetInfo, kept: dict[int, int]) -> np.ndarray:
    blocks = []
    for index, episode in enumerate(episodes_at(data_folder(info.id), info)):
        if index in kept:
            blocks.append(np.asarray(episode.actions)[: kept[index]])
            if len(blocks[-1]) < kept[index]:
                raise GpilError(f"episode {index} of {info.id} has fewer actions than steps")
            if not np.isfinite(blocks[-1]).all():
                raise not_finite(info, index)
    taken = np.concatenate(blocks)
    if isinstance(info.action_space, gym.spaces.Discrete):
        return taken.reshape(-1).astype(np.int64) - info.action_space.start
    return taken.reshape(len(taken), -1).astype(np.float32)


def not_finite(info: DatasetInfo, index: int) -> GpilError:
    return GpilError(
        f"episode {index} of {info.id} holds NaN or infinity; "
        f"`gpil data check {info.id} --fix NEW_ID` writes a copy without such episodes"
    )
