"""Send a dataset to a named destination, and fetch one from there."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.cards import card
from gpil_data.errors import GpilError
from gpil_data.files import new_hdf5, reading, scratch, writing
from gpil_data.remotes import Item, remote_at
from gpil_data.store import (
    HDF5_FILE,
    DatasetInfo,
    data_folder,
    dataset_info,
    dataset_path,
    info_at,
    read_metadata,
    root,
    staged,
)
from gpil_data.stored import verify

# From where a path starts to the end of the text, since names may hold spaces; or a whole relative path.
LOCAL_PATH = re.compile(
    r"""(?<![^\s=,'"(\[@])(file:/|(~\w*|\.\.?)?/(?=[\w.])|[A-Za-z]:[/\\]|\\\\)[^'"\n]*"""
    r"|^[\w. -]+([/\\][\w. -]+)+\.[A-Za-z]\w*$"
)


def publish_dataset(dataset_id: str, to: str | Path, *, public: bool = False) -> str:
    """Send a dataset and its card, and return where they lie.

    Args:
        dataset_id: A dataset under Minari's root.
        to: `hf://OWNER`, `gcp://BUCKET`, a folder, or a file ending in `.zip`.
        public: Whether everyone may read it on a remote. A destination that disagrees is refused.
    """
    info, remote = dataset_info(dataset_id), remote_at(to)
    remote.admit(Item(dataset_id), public)
    with scratch(root()) as top:
        folder = top / dataset_id
        export(data_folder(dataset_id), info, folder / "data")
        verify(folder / "data", info)
        (folder / "README.md").write_text(card(info) + "\n", encoding="utf-8")
        return remote.send(top, Item(dataset_id), public)


def export(data: Path, info: DatasetInfo, target: Path) -> None:
    """Copy the dataset's episodes into new files. Nothing else that its folder or file holds comes along."""
    import h5py

    metadata = read_metadata(data, info.id)
    metadata.pop("combined_datasets", None)  # Minari would send and fetch these parents too
    target.mkdir(parents=True)
    if info.data_format == "hdf5":
        with reading(f"dataset {info.id}"):
            source = h5py.File(data / HDF5_FILE, "r")
        with source, new_hdf5(target / HDF5_FILE, f"a copy of {info.id}") as copy:
            for name in (f"episode_{index}" for index in range(info.episodes)):
                if name not in source:
                    raise GpilError(f"dataset {info.id} is damaged: it has no {name}")
                with writing(f"a copy of {info.id}"):
                    expand = {"expand_soft": True, "expand_external": True}
                    source.copy(source[name], copy, name, without_attrs=True, **expand)
                    copy[name].attrs.update(without_paths(dict(source[name].attrs)))  # the reset's options
    else:
        for index in range(info.episodes):
            shutil.copytree(data / str(index), target / str(index))
            if (file := target / str(index) / "metadata.json").exists():
                file.write_text(json.dumps(without_paths(json.loads(file.read_bytes()))))
    # The card shows the description and the source, which are the user's own words.
    shown = ("description", "gpil", "observation_space", "action_space")
    metadata |= without_paths({key: value for key, value in metadata.items() if key not in shown})
    (target / "metadata.json").write_text(json.dumps({**metadata, "dataset_id": info.id}))


def without_paths(value: Any) -> Any:
    """Plain data with a placeholder for every local path, also within JSON text such as `env_spec`."""
    if isinstance(value, dict):
        return {without_paths(key): without_paths(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(without_paths, value))
    if isinstance(value, np.ndarray) and value.dtype == object:  # a list of texts in HDF5
        return np.array(without_paths(value.tolist()), value.dtype)
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if isinstance(inner := json.loads(value), dict | list):
            return value if (clean := without_paths(inner)) == inner else json.dumps(clean)
    return LOCAL_PATH.sub("<local path>", value)


def pull_dataset(dataset_id: str, source: str | Path, *, new_id: str | None = None) -> DatasetInfo:
    """Fetch a dataset from where `publish_dataset` can send one. It is kept only if every episode reads."""
    dataset_path(dataset_id)  # refuses an invalid id
    remote, new_id = remote_at(source), new_id or dataset_id
    with staged(new_id) as folder, scratch(root()) as top:
        remote.fetch(Item(dataset_id), top)
        data = top / dataset_id / "data"
        if not (data / "metadata.json").is_file():
            raise GpilError(f"there is no dataset {dataset_id} at {source}")
        verify(data, info_at(data, dataset_id))
        metadata = {**read_metadata(data, dataset_id), "dataset_id": new_id}
        (data / "metadata.json").write_text(json.dumps(metadata))
        data.rename(folder / "data")
    return dataset_info(new_id)
