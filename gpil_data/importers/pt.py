"""The GPIL authors' files: a dict of tensors with one row per step."""

import pickle
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from gpil_data.episodes import flatten
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Source, flat_source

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
    usable = {key: array for key, array in arrays.items() if array.ndim and array.dtype.kind in "biuf"}
    return flat_source("GPIL .pt", usable, options)
