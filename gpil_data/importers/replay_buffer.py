"""Diffusion Policy's zarr replay buffers, as a folder or a zip."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpil_data.errors import GpilError
from gpil_data.files import require
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.source import Source, listed, windows

ENDS = "meta/episode_ends"
NUMBERS = re.compile(r'"dtype": "[<>|][biuf]|"data_type": "(bool|u?int|float)')
READ_AHEAD = 2**22  # bytes of each array, since every read decodes whole chunks, however few rows it wants


class Stored:
    """An array that is opened and checked at its first use, so that an unused one cannot stop the import."""

    def __init__(self, store: Any, key: str, metadata: str, options: ImportOptions, rows: int | None) -> None:
        self.store, self.key, self.metadata, self.options, self.rows = store, key, metadata, options, rows
        self.first, self.block = 0, np.empty(0)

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
        return tuple(json.loads(self.metadata)["shape"])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.array.shape[0])
        ahead = READ_AHEAD // max(1, prod(self.array.shape[1:]) * self.dtype.itemsize)
        if not 0 < stop - start < ahead:
            return self.array[rows]
        if not self.first <= start < stop <= self.first + len(self.block):
            self.first, self.block = start, self.array[start : start + ahead]
        return self.block[start - self.first : stop - self.first].copy()


def folders(top: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The path of every array under a folder, in a zip or not, with its metadata."""
    files = [top / name for name in (".zarray", "zarr.json") if (top / name).exists()]
    if files and "shape" in (metadata := json.loads(files[0].read_bytes())):
        if len(files) > 1:
            raise GpilError(f"{prefix} has the metadata of both zarr 2 and zarr 3")
        yield prefix.rstrip("/"), json.dumps(metadata)
        return
    for child in top.iterdir():
        if child.is_dir() and child.name != "__MACOSX":
            yield from folders(child, f"{prefix}{child.name}/")


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    top: Any = path
    store: Any = zarr.storage.LocalStore(path, read_only=True)
    if path.is_file():
        top = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
        store = zarr.storage.ZipStore(path, mode="r")
    found = dict(folders(top))
    roots = [key.removesuffix(ENDS) for key in found if f"/{key}".endswith(f"/{ENDS}")]
    if len(roots) > 1:
        raise GpilError(f"{path} holds several replay buffers; unpack it and import one of {listed(roots)}")
    if not roots:
        raise GpilError(f"{path} has no array {ENDS}, so it is not a whole Diffusion Policy replay buffer")
    ends = Stored(store, roots[0] + ENDS, found[roots[0] + ENDS], options, None)[:]
    stack.enter_context(store)  # a zip store can be closed only once it has been read
    if not len(ends) or (np.diff(ends, prepend=0) < 0).any():
        raise GpilError(f"{ENDS} in {path} is empty or does not increase")
    data = f"{roots[0]}data/"
    arrays = {
        key.removeprefix(data): Stored(store, key, metadata, options, int(ends[-1]))
        for key, metadata in sorted(found.items())
        if key.startswith(data) and NUMBERS.search(metadata)
    }
    actions = [key for key in arrays if key in ("action", "actions")]
    others = {*actions, "stage", *names.named(arrays, *names.NOT_OBSERVED)}
    observed = [key for key in arrays if key not in others]
    return Source(
        format="Diffusion Policy zarr",
        episodes=partial(windows, arrays, ends, options.size),
        observations={key if len(observed) > 1 else "": [key] for key in observed},
        actions=actions[:1],
        declares=False,
        ordered=False,
    )
