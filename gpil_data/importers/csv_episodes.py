"""CSV files with one row per observation: which columns mean what."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.csv_cells import outcome_words
from gpil_data.importers.csv_rows import episode_rows, refuse_counters
from gpil_data.importers.csv_table import Table, read_table
from gpil_data.importers.marks import success_named
from gpil_data.importers.source import Column, Columns, Named, Source, files_in, listed, matching

SUFFIXES = (".csv", ".tsv", ".txt")


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = files_in(path, SUFFIXES)
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    tables = [read_table(file, options) for file in files]
    first = tables[0]
    for table in tables:
        if not options.keys and (odd := {*table.names} ^ {*first.names}):
            raise GpilError(f"{table.path} and {first.path} differ in the columns {listed(sorted(odd))}")
    split = [(table, *episode_rows(table, options, path.is_dir())) for table in tables]
    times = list(dict.fromkeys(time for _, _, time in split if time))
    keys = [name for name in first.names if name not in first.labelled]
    # A column without any number is text. One with some is data, and its other cells are faults.
    numbers = [name for name in keys if any(name in table.columns for table in tables)]
    actions = [key for name in options.action_keys for key in matching(keys, name)]
    actions = actions or names.named(numbers, names.ACTION)
    worded = [key for key in keys if any(outcome_words(set(t.texts.get(key, ()))) for t in tables)]
    worded += [key for key in keys if key == "result" and key not in (*numbers, *worded)]
    success = success_column([key for key in keys if key not in first.dropped], worded, options)
    successors = {f"next_{name}" for name in keys}
    flags = set(names.named(keys, *names.ENDS))
    rewards = set(names.named(keys, names.REWARD))
    others = {*times, *worded, *actions, *successors, *names.named(keys, *names.NOT_OBSERVED)}
    observed = [name for name in numbers if name not in others]
    if not options.episode and all(len(groups) == 1 and not table.labelled for table, groups, _ in split):
        refuse_counters(tables, [name for name in observed if name not in first.dropped])
    # One column of whole numbers is a discrete action.
    taken = [t.columns[name] for t in tables for name in actions if name in t.columns and len(actions) == 1]
    discrete = bool(taken) and all((np.isnan(a) | (a == a.round())).all() and a.ndim == 1 for a in taken)
    spare_action = successors.isdisjoint(keys)

    def read_column(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
        empty = table.empty[name][rows]
        if name == success and (row := table.faults.get(name)) is not None:
            raise GpilError(
                f"line {table.lines[row]} of {table.path}: {table.texts[name][row][:40]!r} in column {name} "
                f"says neither success nor failure; pass --success {name}=WORD, or --success none"
            )
        if name == success and not empty[0] and empty[1:].all():  # an outcome, written once
            return table.cells(name, rows[:1]).repeat(len(rows))
        if name == success or name in flags:
            return table.cells(name, rows, blank=0.0)
        if name in rewards:  # there is one fewer than observations, so the first or last may be missing
            paid = table.cells(name, rows, blank=np.nan)
            return np.nan_to_num(paid[1:] if np.isnan(paid[0]) else paid[: len(paid) - np.isnan(paid[-1])])
        if name not in actions:
            return table.cells(name, rows)
        values = table.cells(name, rows[:-1] if spare_action else rows)  # the last one leads nowhere
        return values.astype(np.int64) if discrete and np.isfinite(values).all() else values

    def traits(table: Table, name: str) -> tuple[bool, bool]:
        """Whether a column is sure to read as one number per row, and as numbers at all."""
        numeric = name in table.columns and name not in table.faults
        single = numeric and table.columns[name].ndim == 1
        blanks_matter = name not in flags and name not in rewards
        return name == success or (single and not (blanks_matter and table.empty[name].any())), numeric

    known = [{name: traits(table, name) for name in keys if name in table.empty} for table in tables]

    def episodes() -> Iterator[Columns]:
        for (table, groups, _), own in zip(split, known, strict=True):
            for rows in groups:
                columns = {n: Column(partial(read_column, table, n, rows), len(rows), *own[n]) for n in own}
                labels = [max(table.texts[name][rows]) for name in table.labelled]
                yield Named(columns, " ".join([table.path.name] * path.is_dir() + labels).strip())

    return Source(
        format="CSV",
        episodes=episodes,
        observations={"": observed},
        actions=actions,
        success=success,
        after_step=False,
        declares=False,
        join=True,
        notes=[f"Rows ordered by: {listed(times)}"] if times else [],
    )


def success_column(keys: list[str], worded: list[str], options: ImportOptions) -> str | None:
    """The one that the user names, or that has a usual name, or whose cells say success and failure."""
    if options.success:
        return success_named(keys, options)
    worded = [key for key in worded if key in keys]
    found = names.plainest(keys, names.SUCCESS, names.FAILURE)
    if not found and len(worded) > 1:
        raise GpilError(f"any of {listed(worded)} could mark success; choose with --success")
    return found or next(iter(worded), None)
