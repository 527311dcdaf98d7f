"""What is kept on disk to spare reading a dataset again: its hash, and its rows if they exceed memory."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.files import replacing, scratch
from gpil_data.store import data_folder, exists, root

CACHE_VERSION = 2  # raise it when rows are packed or episodes are chosen differently
CHUNK_BYTES = 2**20
WRITE_BYTES = 2**25
CLOCK_SECONDS = 2  # a file system may give two changes within this time the same stamp


def cache_path(dataset_id: str) -> Path:
    """Beside the datasets and not in one, so that no upload takes it along. Any change to a file moves it."""
    return root() / ".cache" / f"{dataset_id.replace('/', '.')}.{files_key(dataset_id)[0]}"


def files_key(dataset_id: str) -> tuple[str, float]:
    """A key that any change to the dataset's files changes, and the time of the latest one."""
    data = data_folder(dataset_id)
    stats = [(path.relative_to(data).as_posix(), path.stat()) for path in sorted(data.rglob("*"))]
    files = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    key = hashlib.sha256(repr((CACHE_VERSION, files)).encode()).hexdigest()[:16]
    return key, max((stat.st_ctime for _, stat in stats), default=0)


def remembered(dataset_id: str, compute: Callable[[], str]) -> str:
    """The dataset's content hash. `compute` runs only if its files changed since the hash was last noted."""
    (key, changed), began = files_key(dataset_id), time.time()
    note = root() / ".cache" / ".hashes" / dataset_id.replace("/", ".")
    with suppress(OSError, ValueError, KeyError):
        return json.loads(note.read_bytes())[key]
    found = compute()
    if began - changed > CLOCK_SECONDS:
        with suppress(OSError), replacing(note) as draft:  # the root may be read-only
            draft.write_text(json.dumps({key: found}))
    return found


def cached_rows(
    dataset_id: str, pack: Callable[[list[tuple[int, int]]], Iterable[np.ndarray]]
) -> tuple[Any, np.ndarray]:
    """The rows as a zarr array, and the index and steps of each episode in them.

    `pack` runs only if there is no whole cache. It yields the rows, and lists the episodes in its argument.
    """
    path = cache_path(dataset_id)
    with suppress(OSError, ValueError, EOFError):
        return open_cache(path)
    shutil.rmtree(path, ignore_errors=True)
    sweep(path.parent)
    with scratch(path.parent) as folder:
        kept: list[tuple[int, int]] = []
        write_rows(folder / "rows", pack(kept))
        np.save(folder / "episodes.npy", np.array(kept))
        with suppress(OSError):  # another process may have finished the same cache first
            folder.rename(path)
    return open_cache(path)


def open_cache(path: Path) -> tuple[Any, np.ndarray]:
    kept = np.load(path / "episodes.npy")
    return open_rows(path / "rows"), kept


def open_rows(path: Path) -> Any:
    import zarr

    rows = zarr.open_array(path, mode="r")
    if rows.nchunks_initialized < rows.nchunks:  # zarr would read a missing chunk as zeros
        raise FileNotFoundError(f"the cache {path} lacks a chunk")
    return rows


def write_rows(path: Path, blocks: Iterable[np.ndarray]) -> None:
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    rows: Any = None
    waiting, size = [], 0
    for block in blocks:
        if rows is None:
            rows = zarr.create_array(
                path,
                shape=(0, *block.shape[1:]),
                chunks=(max(1, CHUNK_BYTES // block[0].nbytes), *block.shape[1:]),
                dtype=block.dtype,
                chunk_key_encoding={"name": "default", "separator": "."},
                compressors=[BloscCodec(cname="lz4"), Crc32cCodec()],
                config={"write_empty_chunks": True},
            )
        waiting.append(block)
        size += block.nbytes
        if size >= WRITE_BYTES:
            rows.append(np.concatenate(waiting))
            waiting, size = [], 0
    if waiting:
        rows.append(np.concatenate(waiting))


def sweep(caches: Path) -> None:
    """Remove the caches of datasets that were changed or deleted."""
    for path in caches.glob("[!.]*-v*.*"):
        dataset_id = path.stem.replace(".", "/")
        if not exists(dataset_id) or cache_path(dataset_id) != path:
            shutil.rmtree(path, ignore_errors=True)
