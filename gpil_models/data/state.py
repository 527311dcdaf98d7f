"""The state of an object as tensors and plain data, so that training can go on exactly where it stopped.

An object takes part by naming its changing attributes in `STATE`, by having a `state_dict`, or both.
"""

from collections import deque
from typing import Any

import numpy as np
import torch


def has_state(thing: Any) -> bool:
    return hasattr(thing, "STATE") or hasattr(thing, "state_dict")


def snapshot(thing: Any) -> Any:
    if has_state(thing):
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
    if has_state(thing):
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
