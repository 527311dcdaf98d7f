"""What every reader gives: episodes as named columns, and the names that its format uses."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.importers.images import Pictures, Size, require_small, resizable, stacked

BLOCK_BYTES = 2**25
GOOD_WORDS = re.compile(r"succe(ss(ful)?|ed(ed)?)|pass(ed)?|ok|true|yes|[yt1]")
BAD_WORDS = re.compile(r"fail(ed|ure)?|unsuccessful|false|no|[nf0]")


class Column(NamedTuple):
    """One key of one episode. It is read only when it is called."""

    read: Callable[[], np.ndarray]
    rows: int
    scalar: bool = False  # whether it is sure to read as one number per row
    numeric: bool = True  # false if reading it would only name a faulty cell

    def __call__(self) -> np.ndarray:
        return self.read()


Columns = Mapping[str, Column]  # one episode; `next_KEY` holds each row's successor under KEY


class Named(dict[str, Column]):
    """An episode whose source gives it a name, a task, or another index than its place in the order."""

    def __init__(self, columns: Columns, name: str = "", **origin: Any) -> None:
        super().__init__(columns)
        self.origin = {"name": name, **origin}


@dataclass(frozen=True, kw_only=True)
class Source:
    format: str
    episodes: Callable[[], Iterator[Columns]]
    observations: Mapping[str, Sequence[str]]  # each entry of the observation, and the keys joined in it
    actions: Sequence[str] = ()
    success: str | None = None  # where the reader knows it by more than its name
    after_step: bool = True  # whether a row's success flag describes the result of its step
    pays_one: bool = False  # whether the format's convention is a reward of 1 at the goal
    declares: bool = True  # whether the file says what is observed, or `observations` is all that is left
    ordered: bool = True  # whether the keys come in the order in which they were written
    join: bool = False  # whether chosen keys always make one vector
    spaces: Mapping[str, gym.Space] = field(default_factory=dict)  # by key, where the file states them
    notes: Collection[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # to record with the dataset


def entries(keys: Iterable[str], prefix: str) -> dict[str, list[str]]:
    """An observation of all keys under `prefix`, or of `prefix` itself if that is an array."""
    under = [key for key in keys if key == prefix or key.startswith(f"{prefix}/")]
    return {key[len(prefix) + 1 :]: [key] for key in under}


def usual_observations(keys: Collection[str]) -> dict[str, list[str]]:
    return entries(keys, "observations") or entries(keys, "obs") or entries(keys, "observation")


def word_flag(word: str, key: str) -> bool:
    if not (GOOD_WORDS.fullmatch(plain(word)) or BAD_WORDS.fullmatch(plain(word))):
        raise GpilError(f"{key} is {word[:40]!r}, which says neither success nor failure")
    return bool(GOOD_WORDS.fullmatch(plain(word)))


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


def same_ending(spare: int, before: int | None, episode: str) -> int:
    """`spare` is how many more observations than actions an episode has. One recorder keeps it the same."""
    if {spare, before} == {0, 1}:
        short = f"{episode} has" if spare == 0 else f"the episodes before {episode} have"
        raise GpilError(f"{short} as many observations as actions, unlike the others, so the goal is missing")
    return spare


def usable(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of numbers, and those of encoded pictures as their frames. Text is left out."""
    found: dict[str, Any] = {}
    for key, array in arrays.items():
        if array.shape and Pictures.in_rows_of(array):
            found[key] = Pictures(array)
        elif array.shape is not None and array.dtype.kind in "biuf" and 0 not in array.shape[1:]:
            found[key] = array if array.shape else np.reshape(array[()], 1)
    return found


def read_rows(array: Any, start: int, stop: int, size: Size = None) -> np.ndarray:
    """Rows of anything that has a shape and a dtype and can be sliced. Images shrink as they are read."""
    row_bytes = prod(array.shape[1:]) * array.dtype.itemsize
    if size is None or start == stop or not resizable(array.shape[1:], array.dtype):
        require_small((stop - start) * row_bytes)
        return np.asarray(array[start:stop])
    blocks = pairwise([*range(start, stop, max(1, BLOCK_BYTES // row_bytes)), stop])
    return stacked((image for first, last in blocks for image in read_rows(array, first, last)), size)


def column_of(array: Any, start: int, stop: int, size: Size) -> Column:
    return Column(partial(read_rows, array, start, stop, size), stop - start, prod(array.shape[1:]) == 1)


def columns_of(arrays: Mapping[str, Any], size: Size) -> Columns:
    """The arrays of one episode."""
    rows = {key: array if array.shape else np.reshape(array, 1) for key, array in arrays.items()}
    return {key: column_of(array, 0, array.shape[0], size) for key, array in rows.items()}


def windows(arrays: Mapping[str, Any], ends: Iterable[int], size: Size) -> Iterator[Columns]:
    """The episodes of arrays that hold them one after another."""
    for start, stop in pairwise([0, *map(int, ends)]):
        yield {key: column_of(array, start, stop, size) for key, array in arrays.items()}


def files_in(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The file itself, or a folder's files of these kinds in natural order, without hidden and lock files."""
    if path.is_file():
        return [path]
    files = [file for file in path.iterdir() if file.suffix.lower() in suffixes and file.name[0] not in ".~"]
    if not files:
        raise GpilError(f"{path} holds no file that ends in {listed(suffixes)}")
    return sorted(files, key=lambda file: natural(file.stem))
