"""The GPIL authors' files: a dict of tensors with one row per step."""

import pickle
import zipfile
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpil_data.episodes import flatten
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.arrays import Files
from gpil_data.importers.source import Source, files_in, usable

# Besides tensors, these files hold NumPy arrays of numbers. Loading may build those and nothing else.
REBUILD = np.empty(0).__reduce__()[0]
ARRAY_PARTS = [
    REBUILD,
    (REBUILD, "numpy.core.multiarray._reconstruct"),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhHiIlLqQefd"),
]


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = Files(files_in(path, [".pt", ".pth"]), options, path.is_dir())
    loaded = lru_cache(maxsize=1)(arrays_in)
    return files.source("GPIL .pt", lambda file, _: files.split(file, loaded(file)))


def arrays_in(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(ARRAY_PARTS):  # type: ignore[arg-type]
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise GpilError(
            f"{path} is damaged, or holds more than tensors and arrays, so unpickling it could run code"
        ) from error
    if not isinstance(saved, dict):
        raise GpilError(f"{path} holds a {type(saved).__name__}, not a dict with obs, next_obs and done")
    found = flatten(saved).items()
    arrays = {k: v.detach().numpy() if isinstance(v, torch.Tensor) else np.asarray(v) for k, v in found}
    return usable(arrays)
