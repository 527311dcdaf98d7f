"""A run's checkpoint: its whole state in one file, which holds only tensors and plain data."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_rl.runs.folder import CHECKPOINT, FORMAT_VERSION

# The attributes that each format version renamed.
RENAMED = {4: {"guesser": "inverse_dynamics"}}


def all_finite(state: Any) -> bool:
    """Whether the networks and optimisers are. NumPy buffers are left out: they may hold any label."""
    if isinstance(state, torch.Tensor):
        return bool(state.isfinite().all())
    if isinstance(state, dict):
        return state.keys() == {"ndarray"} or all(map(all_finite, state.values()))
    return not isinstance(state, list) or all(map(all_finite, state))


def save_checkpoint(folder: Path, state: Any) -> None:
    with replacing(folder / CHECKPOINT) as scratch, scratch.open("wb") as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, "state": state}, file)
        except RuntimeError as error:  # torch's writer reports a full disk as a wrong position
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load_checkpoint(folder: Path) -> Any:
    path = folder / CHECKPOINT
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not read the checksums that it writes
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
            version, state = int(content["format_version"]), content["state"]
        except MemoryError:
            raise
        except Exception as error:
            raise GpilError(
                f"{path} is damaged, or holds more than tensors and plain data; delete it to start afresh"
            ) from error
    if version > FORMAT_VERSION:
        raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
    for since, names in RENAMED.items():
        state = renamed(state, names) if since > version else state
    return state


def renamed(state: Any, names: dict[str, str]) -> Any:
    """A state with other names for some attributes."""
    if not isinstance(state, dict):
        return state
    return {names.get(key, key): renamed(value, names) for key, value in state.items()}
