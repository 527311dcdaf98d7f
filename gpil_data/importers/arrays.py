"""Files of named arrays: a row per step, a row per episode, or a file per episode."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.files import reading
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.images import Size, is_image
from gpil_data.importers.source import (
    Columns,
    Named,
    Source,
    columns_of,
    find_key,
    first_of,
    listed,
    matching,
    read_rows,
    same_ending,
    usual_observations,
    windows,
)

Arrays = Mapping[str, Any]
ACTIONS = ("actions", "acts", "action")


class Files:
    """The episodes of one file or a folder of them, and what was left out on the way."""

    def __init__(self, files: Sequence[Path], options: ImportOptions, in_folder: bool) -> None:
        self.files, self.options, self.in_folder = files, options, in_folder
        self.notes: dict[object, str] = {}

    def source(
        self, format: str, episodes_in: Callable[[Path, ExitStack], Iterator[Columns]], **traits: Any
    ) -> Source:
        def episodes() -> Iterator[Columns]:
            spare = None
            for file in self.files:
                with reading(file), ExitStack() as stack:
                    for index, columns in enumerate(episodes_in(file, stack)):
                        observed = [key for (key,) in usual_observations(columns).values()]
                        if observed and (taken := first_of(columns, *ACTIONS)):
                            more = columns[observed[0]].rows - columns[taken].rows
                            spare = same_ending(more, spare, f"episode {index} of {file}")
                        within = columns.origin["name"] if isinstance(columns, Named) else ""
                        yield Named(columns, f"{file.name} {within}".strip() if self.in_folder else within)

        keys = list(next(episodes(), ()))
        return Source(
            format=format,
            episodes=episodes,
            observations=usual_observations(keys),
            actions=[key for key in ACTIONS if key in keys][:1],
            notes=self.notes.values(),
            **traits,
        )

    def split(self, file: Path, arrays: Arrays) -> Iterator[Columns]:
        """Flat arrays, as D4RL, OGBench, ALOHA and the GPIL authors write them."""
        options = self.options
        observed = [key for (key,) in usual_observations(arrays).values()]
        observed = observed or [k for name in options.keys for k in matching([*arrays], name.split("=")[-1])]
        if not observed:
            raise GpilError(f"{file} has no `observations` or `obs`; choose --keys from {listed(arrays)}")
        main = arrays[observed[0]]
        if not main.shape[0]:
            raise GpilError(f"{file} holds no rows")
        count = main.shape[0]
        roles = names.named(arrays, names.REWARD, names.SUCCESS, *names.ENDS)
        outcomes = [key for key in names.named(roles, names.SUCCESS) if arrays[key].shape == (1,)]
        beside = {key: arrays[key] for key in (*ACTIONS, *roles) if key in arrays and key not in outcomes}
        alone = self.in_folder or re.fullmatch(rf"{names.EPISODE.pattern}[_-]?\d+", file.stem.lower())
        if holds_batch(file, main, beside, options, bool(alone)):
            yield from batch(file, arrays, observed, options.size)
            return
        lengths = {array.shape[0] for array in beside.values()}
        if count - 1 in lengths and lengths <= {count - 1, count}:  # T + 1 observations and T steps
            flags = flags_of(arrays, count - 1, *names.ENDS)
            if (flags[:-1] > flags[1:]).any():
                raise GpilError(f"{file} has the rows of one episode, but flags an end before its last step")
            yield columns_of(arrays, options.size)
            return
        for key, array in beside.items():
            if array.shape[0] != count:
                raise GpilError(f"in {file}, {key} has {array.shape[0]} rows, and {observed[0]} has {count}")
        rows = {key: array for key, array in arrays.items() if array.shape[:1] == (count,)}
        ends = episode_ends(rows, count, options, bool(alone))
        if ends == [count]:
            yield columns_of(arrays, options.size)
            return
        if outcomes and not options.success:
            raise GpilError(f"{file} has one {outcomes[0]} for {len(ends)} episodes; see --success")
        if ends[-1] < count:
            self.notes[file] = f"Dropped the last {count - ends[-1]} rows of {file.name}, which have no end."
        if "infos/goal" in rows and not (options.success or flags_of(rows, count, names.TERMINAL).any()):
            rows.pop("rewards", None)  # D4RL's mazes pay at one fixed place, and not at each episode's goal
        yield from windows(rows, ends, options.size)


def flags_of(arrays: Arrays, count: int, *patterns: re.Pattern[str]) -> np.ndarray:
    """Whether any flag with such a name is set, for each of `count` rows."""
    keys = [key for key in names.named(arrays, *patterns) if arrays[key].shape[:1] == (count,)]
    columns = (read_rows(arrays[key], 0, count).reshape(count, -1).any(axis=1) for key in keys)
    return np.any([np.zeros(count, bool), *columns], axis=0)


def episode_ends(arrays: Arrays, count: int, options: ImportOptions, alone: bool) -> list[int]:
    """The row after each episode. With `alone`, the file's end is an episode's end."""

    def changes(key: str) -> np.ndarray:
        values = read_rows(arrays[key], 0, count).reshape(count, -1)
        return np.append((values[1:] != values[:-1]).any(axis=1), True)

    if options.episode.lower() == "none":
        return [count]
    if options.episode:
        last = changes(find_key(arrays, options.episode))
    elif "valids" in arrays:  # OGBench's loader doubles the terminal flags, and marks final rows here
        last = read_rows(arrays["valids"], 0, count).reshape(count) == 0
    else:
        last = flagged_ends(arrays, count)
        if "infos/goal" in arrays:  # D4RL's mazes are one stream, with changing goals
            last[:-1] |= changes("infos/goal")[:-1]
        last[-1] |= alone and not last.any()
        timed = names.named(arrays, names.TIMEOUT, names.DONE) or "infos/goal" in arrays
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


def flagged_ends(arrays: Arrays, count: int) -> np.ndarray:
    """A terminal flag ends its episode, unless the recording goes on through it, as in D4RL's AntMaze."""
    terminal = flags_of(arrays, count, names.TERMINAL, names.DONE)
    timeout = flags_of(arrays, count, names.TIMEOUT)
    stays = terminal & np.append(terminal[1:], False)
    limits = np.flatnonzero(timeout) + 1
    # If timeouts come at one interval whatever terminals lie between them, those started nothing anew.
    inside = [part[:-1].any() for part in np.split(terminal, limits)[:-1]]
    if len(set(np.diff(limits, prepend=0))) == 1 and any(inside) and (stays.any() or not all(inside)):
        return timeout
    if 3 * stays.sum() > 2 * terminal.sum() and not terminal.all():
        return timeout if timeout.any() else terminal & ~stays
    return terminal | timeout


def holds_batch(file: Path, main: Any, beside: Arrays, options: ImportOptions, alone: bool) -> bool:
    """Whether the arrays are shaped (episodes, steps, ...). `beside` holds the actions, rewards and flags."""
    shape = main.shape
    stepwise = [array.shape for key, array in beside.items() if not names.SUCCESS.fullmatch(key)]
    said = options.episode.lower() or ("none" if options.horizon else "")  # both take the first axis for time
    if len(shape) < 3 or shape[1] < 2 or said not in ("", "none", "rows"):
        return False
    if said == "rows":
        return True
    if stepwise:
        if not all(len(s) > 1 and s[0] == shape[0] and s[1] in (shape[1], shape[1] - 1) for s in stepwise):
            return False
        if shape[1] == 2 and any(s[1:] == (1,) for s in stepwise):
            return False
    elif is_image(shape[1:]) or (len(shape) == 3 and main.dtype.kind == "u" and is_image((*shape[1:], 1))):
        return False
    # From one step to the next, an observation changes less than from one episode to the next.
    corner = np.nan_to_num(read_rows(main, 0, min(4, shape[0]))[:, :4].astype(float))
    across, along = (np.abs(np.diff(corner, axis=axis)).mean() if len(corner) > 1 else 0 for axis in (0, 1))
    first_is_time = 0 < 4 * across < along
    if (said and (first_is_time or alone)) or (first_is_time and alone):
        return False
    if said or first_is_time or (alone and not stepwise):
        way = "reshape them to (steps, columns)" if said else "--episode none"
        raise GpilError(
            f"the observations in {file} are shaped {shape}, which may be (episodes, steps, ...); "
            f"pass --episode rows if so, or {way} if the file is one episode"
        )
    return True


def batch(file: Path, arrays: Arrays, observed: Sequence[str], size: Size) -> Iterator[Columns]:
    """An episode per row, without the padding after its end."""
    count, width = arrays[observed[0]].shape[:2]
    zero_ends = set()
    for index in range(count):
        rows = {k: read_rows(a, index, index + 1)[0] for k, a in arrays.items() if a.shape[:1] == (count,)}
        steps = {key: row for key, row in rows.items() if row.shape[:1] in ((width,), (width - 1,))}
        shortest = min(map(len, steps.values()))
        values = np.column_stack([rows[key].reshape(width, -1) for key in observed])
        if key := first_of(rows, "lengths", "length", "episode_lengths", "ep_lens"):
            padding = shortest - int(rows[key].item())
        elif key := first_of(steps, "mask", "masks", "valid", "valids"):
            padding = len(rows[key]) - int(np.count_nonzero(rows[key]))
        elif (flags := flags_of(steps, shortest, *names.ENDS)).any():
            padding = shortest - 1 - int(flags.argmax())
        else:
            padding = int(np.isnan(values).all(axis=1)[::-1].argmin())
            zero_ends.add(not values[-1].any())
            if len(zero_ends) > 1:
                raise GpilError(
                    f"some episodes of {file} end in zeros that may be padding; "
                    "add an array `lengths` with each episode's number of steps"
                )
        if not 0 <= padding <= shortest:
            raise GpilError(f"the length of episode {index} in {file} does not fit its {shortest} steps")
        yield columns_of(rows | {key: row[: len(row) - padding] for key, row in steps.items()}, size)
