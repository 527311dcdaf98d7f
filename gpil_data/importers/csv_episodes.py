"""CSV files with one row per observation: which columns mean what, and which rows make an episode."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.csv_table import TIME_NAMES, Table, read_table
from gpil_data.importers.source import (
    FLAGS,
    SUCCESS,
    Columns,
    Source,
    files_in,
    find_key,
    first_of,
    listed,
    matching,
    natural,
)

SUFFIXES = (".csv", ".tsv", ".txt")
ACTION = re.compile(r"(actions?|acts?)([\W\d_].*)?")
ENDS = (*FLAGS, "terminal", "timeout")
NOT_OBSERVED = (*ENDS, *SUCCESS, "reward", "rewards", "return", "index")


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = files_in(path, SUFFIXES)
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    tables = [read_table(file, options) for file in files]
    first = tables[0]
    for table in tables:
        if not options.keys and (odd := table.columns.keys() ^ first.columns.keys()):
            raise GpilError(f"{table.path} and {first.path} differ in the columns {listed(sorted(odd))}")
    names = [name for name in first.columns if name != first.episode]
    times = [first.time, *(name for name in names if TIME_NAMES.fullmatch(name))]
    # A column without any number is text. One with some is data, and its other cells are faults.
    numbers = [n for n in names if not all(np.isnan(t.columns.get(n, np.nan)).all() for t in tables)]
    actions = [key for name in options.action_keys for key in matching(names, name)]
    actions = actions or list(filter(ACTION.fullmatch, numbers))
    success = first_of(names, *SUCCESS)
    if options.success and options.success.lower() != "none":
        success = find_key(names, options.success)
    others = {*times, *actions, *NOT_OBSERVED, *(f"next_{name}" for name in names)}
    episodes = [(table, rows) for table in tables for rows in episode_rows(table, options, path.is_dir())]
    # One column of whole numbers is a discrete action.
    taken = np.concatenate([t.columns.get(actions[0], []) for t in tables]) if len(actions) == 1 else None
    discrete = taken is not None and bool((np.isnan(taken) | (taken == taken.round())).all())

    def column(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
        if name == success:
            return cells(table, name, rows, blank=0.0)
        if name not in actions:
            return cells(table, name, rows)
        taken = cells(
            table, name, rows[:-1] if table.empty[name][rows[-1]] else rows
        )  # the last is not needed
        return taken.astype(np.int64) if discrete and np.isfinite(taken).all() else taken

    def columns() -> Iterator[Columns]:
        for table, rows in episodes:
            yield {name: partial(column, table, name, rows) for name in names if name in table.columns}

    return Source(
        format="CSV",
        episodes=columns,
        observations={"": [name for name in numbers if name not in others]},
        actions=actions,
        success=success,
        after_step=False,
        join=True,
        notes=[f"Rows ordered by: {first.time}"] if first.time else [],
    )


def cells(table: Table, name: str, rows: np.ndarray, blank: float | None = None) -> np.ndarray:
    """A column's numbers in these rows. An empty cell is a fault, unless `blank` says what it means."""
    if name not in table.columns:
        raise GpilError(f"{table.path} has no column {name}")
    if name in table.faults:
        line, cell = table.faults[name]
        raise GpilError(f"line {line} of {table.path}: {cell[:40]!r} in column {name} is not a number")
    empty = table.empty[name][rows]
    if blank is None and empty.any():
        raise GpilError(f"line {table.lines[rows[empty][0]]} of {table.path}: column {name} is empty")
    return np.where(empty, blank or 0.0, table.columns[name][rows])


def episode_rows(table: Table, options: ImportOptions, in_folder: bool) -> list[np.ndarray]:
    """The rows of each episode, in the order of time."""
    everything = np.arange(len(table.lines))
    flags = [name for name in ENDS if name in table.columns]
    if table.episode:
        labels = cells(table, table.episode, everything).astype(int)
        if len(back := np.flatnonzero(np.diff(labels) < 0)) and not (table.time or options.time):
            raise GpilError(
                f"line {table.lines[back[0] + 1]} of {table.path} returns to an earlier {table.episode}; "
                "if its rows belong together, pass --time COLUMN or --time none"
            )
        groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        groups = [groups[at] for at in sorted(range(len(groups)), key=lambda at: natural(table.labels[at]))]
    elif flags and not options.episode:
        last = np.any([cells(table, name, everything, blank=0.0) for name in flags], axis=0)
        if not (last[-1] or in_folder):
            raise GpilError(f"the last row of {table.path} is not {flags[0]}, so the file may be truncated")
        groups = np.split(everything, np.flatnonzero(last[:-1]) + 1)
    elif in_folder or options.episode:
        groups = [everything]
    else:
        raise GpilError(
            f"no column of {table.path} tells episodes apart; name one of {listed(table.columns)} "
            "with --episode, or pass --episode none if the file is one episode"
        )
    return [in_order(table, table.time, rows) for rows in groups] if table.time else groups


def in_order(table: Table, time: str, rows: np.ndarray) -> np.ndarray:
    hint = "--time none takes the rows in the file's order"
    try:
        times = cells(table, time, rows)
    except GpilError as error:
        raise GpilError(f"{error}; {hint}") from None
    order = np.argsort(times, kind="stable")
    if len(same := np.flatnonzero(~(np.diff(times[order]) > 0))):
        first, second = table.lines[rows[order[same[0] : same[0] + 2]]]
        raise GpilError(
            f"lines {first} and {second} of {table.path} have the same {time} in one episode; {hint}"
        )
    return rows[order]
