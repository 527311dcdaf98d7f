"""NumPy archives: imitation's trajectories, and flat arrays as OGBench has them."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.arrays import Files
from gpil_data.importers.images import Size
from gpil_data.importers.source import Columns, Source, files_in, read_rows, usable, windows


class Member:
    """An array in the archive, read by rows. `np.load` would hold all of it in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self.fortran, self.dtype = header(file)
        self.file, self.offset = file, file.tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        size = prod(self.shape[1:]) * self.dtype.itemsize
        self.file.seek(self.offset + rows.start * size)
        data = self.file.read((rows.stop - rows.start) * size)
        return np.frombuffer(data, self.dtype).reshape(rows.stop - rows.start, *self.shape[1:])


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = Files(files_in(path, [".npz"]), options, path.is_dir())

    def episodes_in(file: Path, stack: ExitStack) -> Iterator[Columns]:
        arrays = arrays_in(file, stack)
        if "indices" in arrays and "obs" in arrays:
            return imitation(arrays, options.size)
        return files.split(file, arrays)

    return files.source("npz", episodes_in)


def arrays_in(path: Path, stack: ExitStack) -> dict[str, Any]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    arrays: dict[str, Any] = {}
    for name in archive.namelist():
        key, member = name.removesuffix(".npy"), Member(stack.enter_context(archive.open(name)))
        if not member.dtype.hasobject:
            whole = member.fortran or not member.shape
            arrays[key] = np.load(stack.enter_context(archive.open(name))) if whole else member
        elif key in ("obs", "observations"):
            raise GpilError(f"{key} in {path} is pickled, and unpickling could run code; save plain arrays")
    return usable(arrays)


def imitation(arrays: dict[str, Any], size: Size) -> Iterator[Columns]:
    """`indices` splits the steps. Every episode has one more row in `obs`, for its final observation."""
    obs, indices = arrays.pop("obs"), arrays.pop("indices")
    splits = read_rows(indices, 0, indices.shape[0])
    ends = np.append(splits, obs.shape[0] - len(splits) - 1)
    steps = {key: array for key, array in arrays.items() if key != "terminal" and array.shape[0] == ends[-1]}
    if (np.diff(ends, prepend=0) < 0).any() or ("acts" in arrays and "acts" not in steps):
        raise GpilError("the file's `indices` do not fit the lengths of its `obs` and `acts`")
    observed = windows({"obs": obs}, ends + np.arange(1, len(ends) + 1), size)
    for observations, rest in zip(observed, windows(steps, ends, size), strict=True):
        yield {**observations, **rest}
