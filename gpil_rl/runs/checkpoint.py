"""The whole state of a run as tensors and plain data, so that it can go on exactly where it stopped.

An object takes part by naming its changing attributes in `STATE`, by having a `state_dict`, or both.
"""

import zipfile
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_rl.runs.folder import CHECKPOINT, FORMAT_VERSION

# The attributes that each format version renamed.
RENAMED = {4: {"guesser": "inverse_dynamics"}}


def snapshot(thing: Any) -> Any:
    if hasattr(thing, "STATE") or hasattr(thing, "state_dict"):
        parts = {name: snapshot(getattr(thing, name)) for name in getattr(thing, "STATE", ())}
        return {"parts": parts, "own": snapshot(thing.state_dict()) if hasattr(thing, "state_dict") else None}
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, np.ndarray):
        return {"ndarray": torch.from_numpy(thing)}
    if isinstance(thing, np.generic):  # which a checkpoint would take, and then refuse to load
        return thing.item()
    if isinstance(thing, dict):
        return {key: snapshot(value) for key, value in thing.items()}
    if isinstance(thing, list | deque):
        return [snapshot(value) for value in thing]
    return thing


def restore(thing: Any, state: Any) -> Any:
    """What `thing` was when `state` was taken: the same object, unless it is plain data."""
    if hasattr(thing, "STATE") or hasattr(thing, "state_dict"):
        if state["own"] is not None:
            thing.load_state_dict(plain(state["own"]))
        for name, part in state["parts"].items():
            setattr(thing, name, restore(getattr(thing, name), part))
    elif isinstance(thing, np.random.Generator):
        thing.bit_generator.state = state
    elif isinstance(thing, deque):
        return deque(state, thing.maxlen)
    elif isinstance(thing, torch.Tensor):
        thing.data.copy_(state)
    else:
        return plain(state)
    return thing


def plain(state: Any) -> Any:
    if isinstance(state, dict):
        if state.keys() == {"ndarray"}:
            return state["ndarray"].numpy()
        return {key: plain(value) for key, value in state.items()}
    return [plain(value) for value in state] if isinstance(state, list) else state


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
