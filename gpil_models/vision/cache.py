"""Patch features on disk, found again by the frames' content and the backbone's revision."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gpil_data import dataset_info, read_episodes
from gpil_data.cache import open_rows, write_rows
from gpil_data.files import scratch
from gpil_data.layout import Layout
from gpil_data.store import root
from gpil_models.vision.backbone import Backbone

VERSION = 1  # raise it when the backbone's features change
BLOCK = 128  # frames whose features are in memory at a time


def content_key(frames: np.ndarray) -> str:
    digest = hashlib.sha256(repr(frames.shape).encode())
    digest.update(np.ascontiguousarray(frames).data)
    return digest.hexdigest()[:32]


def cache_folder(backbone: Backbone) -> Path:
    return root() / ".cache" / ".features" / f"{backbone.revision[:16]}.{VERSION}"


def cached_patches(backbone: Backbone, frames: np.ndarray) -> Any:
    """`backbone(frames)` as a zarr array `[T, rows, columns, C]`, computed only if it is not yet on disk."""
    path = cache_folder(backbone) / content_key(frames)
    with suppress(OSError, ValueError):
        return open_rows(path)
    shutil.rmtree(path, ignore_errors=True)
    with scratch(path.parent) as folder:
        blocks = (backbone(frames[at : at + BLOCK]).cpu().numpy() for at in range(0, len(frames), BLOCK))
        write_rows(folder / "rows", blocks)
        with suppress(OSError):  # another process may have finished the same clip first
            (folder / "rows").rename(path)
    return open_rows(path)


def dataset_patches(dataset_id: str, backbone: Backbone) -> Iterator[dict[str, Any]]:
    """For each whole episode, the `cached_patches` of every camera by its key, with a progress bar."""
    info = dataset_info(dataset_id)
    cameras = [part for part in Layout.of(info.observation_space).parts if part.is_camera]
    episodes = tqdm(read_episodes(dataset_id), "features", info.episodes, leave=False, disable=None)
    for episode in episodes:
        yield {part.key: cached_patches(backbone, part.array(episode.observations)) for part in cameras}
