"""HDF5 files: robomimic's group per demo, and D4RL's flat arrays."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpil_data.episodes import flatten
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Columns, Source, entries, first_of, flat_source, natural, read_rows

FULL_REWARD = "a reward of 1"


def numeric_arrays(group: Any) -> dict[str, Any]:
    found = flatten(group).items()
    return {k: v for k, v in found if isinstance(v, h5py.Dataset) and v.shape and v.dtype.kind in "biuf"}


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=2**25))
    if isinstance(file.get("data"), h5py.Group):
        return robomimic(file["data"], options)
    arrays = {key: array for key, array in numeric_arrays(file).items() if not key.startswith("metadata/")}
    return flat_source("D4RL HDF5", arrays, options)


def robomimic(data: Any, options: ImportOptions) -> Source:
    names = sorted(data, key=natural)
    keys = list(numeric_arrays(data[names[0]])) if names else []
    observations = entries(keys, "obs")
    if not (observations or options.keys):
        raise GpilError(
            "this robomimic file has no `obs`; extract them with robomimic's dataset_states_to_obs.py, "
            "or take the simulator's state with --keys states"
        )

    def episodes() -> Iterator[Columns]:
        for name in names:
            arrays = numeric_arrays(data[name])
            columns = {key: partial(read_rows, array, 0, len(array)) for key, array in arrays.items()}
            yield columns | ({FULL_REWARD: partial(np.equal, arrays["rewards"], 1)} if rewarded else {})

    def highest(key: str) -> float:
        return max(np.max(data[name][key], initial=0) for name in names) if key in keys else 0

    # `dones` may also flag the last step of a failure. A reward of 1, sparse or shaped, is the surer mark.
    rewarded = highest("rewards") == 1
    success = first_of(keys, "success", "is_success") or (FULL_REWARD if rewarded else None)
    success = success or ("dones" if highest("dones") == 1 else None)
    return Source(
        format="robomimic HDF5",
        episodes=episodes,
        observations=observations,
        actions=["actions"] if "actions" in keys else [],
        success=success,
    )
