"""Diffusion Policy's zarr replay buffers, as a folder or a zip."""

import json
import re
import zipfile
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpil_data.errors import GpilError
from gpil_data.files import require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import SUCCESS, Source, first_of, windows

NOT_OBSERVED = ("action", "actions", "reward", "done", "timestamp", "stage", *SUCCESS)


class Stored:
    """An array that is opened and checked at its first use, so that an unused one cannot stop the import."""

    def __init__(self, store: Any, key: str, metadata: str, options: ImportOptions, rows: int | None) -> None:
        self.store, self.key, self.metadata, self.options, self.rows = store, key, metadata, options, rows

    @cached_property
    def array(self) -> Any:
        if re.search(r'"(numcodecs\.)?pickle"', self.metadata):
            raise GpilError(f"{self.key} is pickled, and unpickling could run code; choose other --keys")
        if '"imagecodecs_' in self.metadata:
            require("imagecodecs", f"reading {self.key}")
            from imagecodecs.numcodecs import register_codecs

            register_codecs(verbose=False)
        array = zarr.open_array(self.store, path=self.key, mode="r")
        missing = array.nchunks - array.nchunks_initialized
        if missing and not self.options.missing_chunks:  # zarr would read them as zeros
            raise GpilError(
                f"{self.key} lacks {missing} of its {array.nchunks} chunks; copy the file again, "
                "or pass --missing-chunks if its writer left out chunks that hold only zeros"
            )
        if self.rows not in (None, array.shape[0]):
            raise GpilError(f"{self.key} has {array.shape[0]} rows, and meta/episode_ends counts {self.rows}")
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.array[rows]


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    top: Any = path
    store: Any = zarr.storage.LocalStore(path, read_only=True)
    inner = ""
    if path.is_file():
        top = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
        store = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
        inner = next((f"{child.name}/" for child in top.iterdir() if (child / "meta").exists()), "")

    def stored(key: str, rows: int | None = None) -> Stored:
        files = [top / f"{inner}{key}" / name for name in (".zarray", "zarr.json")]
        metadata = "".join(json.dumps(json.loads(file.read_bytes())) for file in files if file.exists())
        if not metadata:
            raise GpilError(f"{path} has no array {key}, so it is not a whole Diffusion Policy replay buffer")
        return Stored(store, inner + key, metadata, options, rows)

    ends = stored("meta/episode_ends")[:]
    if not len(ends) or (np.diff(ends, prepend=0) < 0).any():
        raise GpilError(f"meta/episode_ends in {path} is empty or does not increase")
    keys = sorted(child.name for child in (top / f"{inner}data").iterdir() if child.is_dir())
    observed = [key for key in keys if key not in NOT_OBSERVED]
    return Source(
        format="Diffusion Policy zarr",
        episodes=partial(windows, {key: stored(f"data/{key}", int(ends[-1])) for key in keys}, ends),
        observations={key if len(observed) > 1 else "": [key] for key in observed},
        actions=[key for key in keys if key in ("action", "actions")][:1],
        success=first_of(keys, *SUCCESS),
    )
