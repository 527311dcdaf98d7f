"""HDF5 files: a group per episode (robomimic, Isaac Lab, ManiSkill), or flat arrays (D4RL, ALOHA)."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpil_data.episodes import flatten
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.arrays import Files
from gpil_data.importers.source import (
    Columns,
    Named,
    Source,
    columns_of,
    files_in,
    listed,
    natural,
    usable,
    word_flag,
)

SUFFIXES = (".hdf5", ".h5")


def arrays_in(group: Any) -> dict[str, Any]:
    """A group's arrays by their paths, and the attributes that may hold its outcome."""
    found = {key: value for key, value in flatten(group).items() if isinstance(value, h5py.Dataset)}
    for key in group.attrs:
        if names.named([key], names.SUCCESS, names.FAILURE) or group.attrs.get_id(key).dtype == bool:
            value = group.attrs[key]
            text = value.decode() if isinstance(value, bytes) else value
            found.setdefault(key, np.asarray(word_flag(text, key) if isinstance(text, str) else value))
    return usable(found)


def episode_groups(file: Any) -> list[str]:
    """The paths of the groups that hold an episode each, such as data/demo_0 or traj_0."""
    groups = [key for key in file if file.get(key, getclass=True) is h5py.Group]
    if "data" in groups:
        return [f"data/{key}" for key in sorted(file["data"], key=natural)]
    if "obs" in file or "observations" in file:
        return []
    return sorted((key for key in groups if re.search(r"\d$", key)), key=natural)


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = Files(files_in(path, SUFFIXES), options, path.is_dir())

    def episodes_in(name: Path, stack: ExitStack) -> Iterator[Columns]:
        file = stack.enter_context(h5py.File(name, "r", rdcc_nbytes=2**25))
        groups, splits = episode_groups(file), list(file["mask"]) if "data" in file and "mask" in file else []
        if options.split:
            if options.split not in splits:
                raise GpilError(f"{name} has no split {options.split!r}; it has {listed(splits) or 'none'}")
            wanted = {f"data/{demo}" for demo in file["mask"][options.split].asstr()[()]}
            if missing := sorted(wanted.difference(groups)):
                raise GpilError(f"the split {options.split} of {name} names {missing[0]}, which is not there")
            groups = [group for group in groups if group in wanted]
        elif splits:
            files.notes["splits"] = f"Took all demos; --split takes one of: {listed(splits)}"
        for group in groups:
            yield Named(columns_of(arrays_in(file[group]), options.size), group.removeprefix("data/"))
        if not (groups or options.split):
            arrays = {key: array for key, array in arrays_in(file).items() if not key.startswith("metadata/")}
            yield from files.split(name, arrays)

    source = files.source("HDF5", episodes_in, ordered=False)
    with h5py.File(files.files[0], "r") as first:
        if not isinstance(first.get("data"), h5py.Group):
            return source
    if not (source.observations or options.keys) and "states" in next(source.episodes(), ()):
        raise GpilError(
            "this robomimic file has no `obs`; extract them with robomimic's dataset_states_to_obs.py, "
            "or take the simulator's state with --keys states"
        )
    return replace(source, format="robomimic HDF5", pays_one=True)
