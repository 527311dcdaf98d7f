"""What every reader gives: episodes as named columns, and the names that its format uses."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions

EPISODE_BYTES = 2**30
# One episode. A column is read only when it is called. `next_KEY` holds each row's successor under KEY.
Columns = Mapping[str, Callable[[], np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Source:
    format: str
    episodes: Callable[[], Iterator[Columns]]
    observations: Mapping[str, Sequence[str]]  # each entry of the observation, and the keys joined in it
    actions: Sequence[str] = ()
    success: str | None = None
    after_step: bool = True  # whether a row's success flag describes the result of its step
    join: bool = False  # whether chosen keys always make one vector
    spaces: Mapping[str, gym.Space] = field(default_factory=dict)  # by key, where the file states them
    notes: Sequence[str] = ()


def entries(keys: Iterable[str], prefix: str) -> dict[str, list[str]]:
    """An observation of all keys under `prefix`, or of `prefix` itself if that is an array."""
    under = [key for key in keys if key == prefix or key.startswith(f"{prefix}/")]
    return {key[len(prefix) + 1 :]: [key] for key in under}


def first_of(keys: Iterable[str], *names: str) -> str | None:
    present = set(keys)
    return next((name for name in names if name in present), None)


def find_key(keys: Iterable[str], name: str) -> str:
    """The key that the user means by `name`."""
    keys = list(keys)
    found = matching(keys, name)
    if len(found) > 1:
        raise GpilError(f"{name!r} could be any of {listed(found)}")
    return found[0]


def matching(keys: Sequence[str], pattern: str) -> list[str]:
    """Keys by their whole path or else its end, in any letter case, with * for any text."""
    if pattern in keys:
        return [pattern]
    expression = ".*".join(map(re.escape, plain(pattern).split("*")))
    for prefix in ("", "(?!next_).*/"):
        if found := [key for key in keys if re.fullmatch(prefix + expression, plain(key))]:
            return found
    raise GpilError(f"there is no key or column {pattern!r}; the file has {listed(keys)}")


def plain(name: str) -> str:
    return "_".join(name.casefold().split())


def listed(names: Iterable[str], most: int = 24) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def natural(text: str) -> list[Any]:
    """A sort key under which demo_2 comes before demo_10."""
    return [int(word) if index % 2 else word for index, word in enumerate(re.split(r"(\d+)", plain(text)))]


def require_small(size: int, hint: str = "choose other --keys, or cut the recording into episodes") -> None:
    if size > EPISODE_BYTES:
        raise GpilError(f"one key of an episode may take up to {EPISODE_BYTES / 2**30:g} GiB; {hint}")


def read_rows(array: Any, start: int, stop: int) -> np.ndarray:
    """Rows of anything that has a shape and a dtype and can be sliced."""
    require_small((stop - start) * prod(array.shape[1:]) * array.dtype.itemsize)
    return np.asarray(array[start:stop])


def windows(arrays: Mapping[str, Any], ends: Iterable[int]) -> Iterator[Columns]:
    """The episodes of arrays that hold them one after another."""
    for start, stop in pairwise([0, *map(int, ends)]):
        yield {key: partial(read_rows, array, start, stop) for key, array in arrays.items()}


def flat_source(format: str, arrays: Mapping[str, Any], options: ImportOptions) -> Source:
    """One row per step, with flags where episodes end: D4RL, OGBench and the GPIL authors' files."""
    observations = entries(arrays, "observations") or entries(arrays, "obs")
    if not (observations or options.keys):
        raise GpilError(f"the file has no `observations` or `obs`; choose --keys from {listed(arrays)}")
    main = (
        next(iter(observations.values()))[0] if observations else max(arrays, key=lambda k: arrays[k].shape)
    )
    count = arrays[main].shape[0]
    actions = first_of(arrays, "actions", "acts", "action")
    for key in (actions or main, *FLAGS, *SUCCESS, f"next_{main}"):
        if key in arrays and arrays[key].shape[0] != count:
            raise GpilError(f"{key} has {arrays[key].shape[0]} rows, and {main} has {count}")
    arrays = {key: array for key, array in arrays.items() if array.shape[0] == count}
    ends = episode_ends(arrays, count, options)
    unfinished = count - ends[-1]
    return Source(
        format=format,
        episodes=partial(windows, arrays, ends),
        observations=observations,
        actions=[actions] if actions else [],
        success=first_of(arrays, *SUCCESS),
        notes=[f"Dropped the last {unfinished} rows, whose episode has no end."] if unfinished else [],
    )


TIMEOUTS = ("timeouts", "truncations", "truncated", "done", "dones")
FLAGS = ("terminals", "terminations", "terminated", *TIMEOUTS)
SUCCESS = ("ep_found_goal", "is_success", "success", "infos/is_success", "infos/success")


def episode_ends(arrays: Mapping[str, Any], count: int, options: ImportOptions) -> list[int]:
    """The row after each episode."""

    def column(key: str) -> np.ndarray:
        return read_rows(arrays[key], 0, count).reshape(count, -1)

    def changes(key: str) -> np.ndarray:
        values = column(key)
        return np.append((values[1:] != values[:-1]).any(axis=1), True)

    if count == 0:
        raise GpilError("the file holds no rows")
    if options.episode.lower() == "none":
        return [count]
    last = np.zeros(count, bool)
    if options.episode:
        last = changes(find_key(arrays, options.episode))
    elif "valids" in arrays:  # OGBench's loader doubles the terminal flags, and marks final rows here
        last = column("valids")[:, 0] == 0
    else:
        for key in set(FLAGS) & set(arrays):
            last |= column(key).any(axis=1)
        if "infos/goal" in arrays:  # D4RL's mazes are one stream, with changing goals
            last[:-1] |= changes("infos/goal")[:-1]
        timed = first_of(arrays, *TIMEOUTS, "infos/goal")
        if not (last[-1] or options.horizon or (timed and last.any())):
            raise GpilError(
                "the file does not mark every episode's end; give --horizon ROWS, --episode KEY, "
                "or --episode none if it is one episode"
            )
    ends = (np.flatnonzero(last) + 1).tolist()
    if options.horizon:
        for start, stop in pairwise([0, *ends, count]):
            ends += range(start + options.horizon, stop + 1, options.horizon)
    return sorted(set(ends)) or [count]


def files_in(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The file itself, or a folder's files of these kinds in natural order, without hidden and lock files."""
    if path.is_file():
        return [path]
    files = [file for file in path.iterdir() if file.suffix.lower() in suffixes and file.name[0] not in ".~"]
    if not files:
        raise GpilError(f"{path} holds no file that ends in {listed(suffixes)}")
    return sorted(files, key=lambda file: natural(file.stem))
