"""Any Minari dataset. Its environment is never made, so nothing that its metadata names is run."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
from minari.serialization import deserialize_space

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.hdf5 import arrays_in
from gpil_data.importers.source import Columns, Named, Source, columns_of, entries, usable
from gpil_data.store import HDF5_FILE, info_at
from gpil_data.stored import decoded, require_final


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    data = path / "data" if (path / "data").is_dir() else path
    in_hdf5 = (data / HDF5_FILE).exists()
    file: Any = stack.enter_context(h5py.File(data / HDF5_FILE, "r")) if in_hdf5 else None
    if in_hdf5 and "total_episodes" in file.attrs:  # before Minari 0.5
        metadata = dict(file.attrs)
    else:
        metadata = json.loads((data / "metadata.json").read_bytes())
    spaces: dict[str, gym.Space] = {}
    for role in ("observation", "action"):
        if f"{role}_space" in metadata:
            spaces |= leaf_spaces(deserialize_space(metadata[f"{role}_space"]), f"{role}s")

    def stored() -> Iterator[dict[str, Any]]:
        if not in_hdf5:
            for episode in decoded(data, info_at(data, path.name)):
                yield usable({key: np.asarray(value) for key, value in episode.items() if key != "id"})
            return
        for name in (f"episode_{index}" for index in range(metadata["total_episodes"])):
            if name not in file:
                raise GpilError(f"{path} is damaged: it has no {name}")
            yield {key.replace("/_index_", "/"): array for key, array in arrays_in(file[name]).items()}

    origins = metadata.get("gpil", {}).get("origins", ())

    def episodes() -> Iterator[Columns]:
        for index, arrays in enumerate(stored()):
            columns = columns_of(arrays, options.size)
            for (key,) in entries(columns, "observations").values():
                require_final(f"episode {index} of {path}", columns[key].rows, columns["rewards"].rows)
            yield Named(columns, **(origins[index] or {})) if index < len(origins) else columns

    present = list(next(episodes(), {}))
    keys = list(dict.fromkeys([*(key for key in spaces if key in present), *present]))  # in the spaces' order
    return Source(
        format="Minari",
        episodes=episodes,
        observations=entries(keys, "observations"),
        actions=[key for (key,) in entries(keys, "actions").values()],
        after_step=False,
        ordered="observation_space" in metadata,
        spaces={k: v for k, v in spaces.items() if isinstance(v, gym.spaces.Box | gym.spaces.Discrete)},
    )


def leaf_spaces(space: gym.Space, prefix: str) -> dict[str, gym.Space]:
    """The spaces within `space`, by path and in its order."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        branches = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        return {k: v for key, branch in branches for k, v in leaf_spaces(branch, f"{prefix}/{key}").items()}
    return {prefix: space}
