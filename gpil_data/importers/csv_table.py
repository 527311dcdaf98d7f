"""A table of numbers from a CSV file, as spreadsheets save it or people type it."""

import csv
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.csv_cells import (
    NUMBER,
    folded,
    hides_numbers,
    number,
    numeric,
    read_texts,
    split_unit,
)
from gpil_data.importers.source import find_key, listed, matching, plain

SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 300
MARKS = {"point": ".", "comma": ","}
Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # in lower case
    lines: np.ndarray  # each row's line in the file
    logs: np.ndarray  # how often the header stands again above each row
    labelled: list[str]  # the columns that tell episodes apart
    dropped: set[str]  # those that the user leaves out
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # numbers: [rows] or [rows, list]
    texts: dict[str, np.ndarray] = field(default_factory=dict)  # the cells that are not plain numbers
    empty: dict[str, np.ndarray] = field(default_factory=dict)  # whether each cell is empty
    faults: dict[str, int] = field(default_factory=dict)  # a column's first row that cannot be read

    def cells(
        self, name: str, rows: np.ndarray | slice = slice(None), blank: float | None = None
    ) -> np.ndarray:
        """A column's numbers in these rows. An empty cell is a fault, unless `blank` says what it means."""
        if (row := self.faults.get(name)) is not None:
            raise GpilError(
                f"line {self.lines[row]} of {self.path}: {self.texts[name][row][:40]!r} in column {name} "
                f"is not a number, or not written like the others; --drop {name} leaves the column out"
            )
        empty = self.empty[name][rows]
        if not empty.any():
            return self.columns[name][rows]
        if blank is None:
            raise GpilError(f"line {self.lines[rows][empty][0]} of {self.path}: column {name} is empty")
        return np.where(empty, blank, self.columns[name][rows] if name in self.columns else blank)

    def label_codes(self, name: str) -> np.ndarray:
        """A number for each text. A label that is written only on its first row holds for those below."""
        texts, empty = self.texts[name], self.empty[name]
        written = texts[~empty]
        once = not empty[0] and not (written[1:] == written[:-1]).any()
        if empty.any() and not (once or names.RECORDER.fullmatch(name)):
            raise GpilError(f"line {self.lines[empty][0]} of {self.path}: column {name} is empty")
        above = np.maximum.accumulate(np.where(empty, empty.argmin(), np.arange(len(empty))))
        return np.unique(texts[above], return_inverse=True)[1]

    def bare_t(self) -> list[str]:
        return ["t"] if "t" in self.names and "t" not in self.dropped else []


def rows_of(path: Path, encoding: str, separator: str) -> Rows:
    """Line numbers and cells, without empty rows."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            for row in reader:
                cells = list(map(str.strip, row))
                if any(cells):
                    yield reader.line_num, cells
    except (UnicodeError, LookupError) as error:
        raise GpilError(
            f"{path} is not {encoding} text; name its --encoding, such as utf-16 or cp1252"
        ) from error


def filled(cells: list[str]) -> int:
    return len(cells) if cells[-1] else max(index for index, cell in enumerate(cells, 1) if cell)


def name_of(cell: str) -> str:
    return re.sub(r"^(.+)[_.]next$", r"next_\1", plain(cell.lstrip("#")))


def find_header(path: Path, encoding: str) -> tuple[str, int, list[str]]:
    """The separator, and the line and cells of the header: the text above the first row of numbers."""
    samples = {mark: list(islice(rows_of(path, encoding, mark), SAMPLE_ROWS)) for mark in SEPARATORS}
    if not samples[","]:
        raise GpilError(f"{path} is empty")
    split = [mark for mark, rows in samples.items() if 2 * sum(len(row) > 1 for _, row in rows) > len(rows)]
    if split[:1] == [","] and {len(row) for _, row in samples[","] if not any(map(numeric, row))} == {1}:
        split = split[1:] or ["\t"]  # only numbers have commas in them, so those are decimal marks
    separator = split[0] if split else "\t"
    rows = samples[separator]
    counts = Counter(index for _, row in rows for index, cell in enumerate(row) if numeric(cell))
    columns = [index for index, count in counts.items() if 2 * count > max(counts.values())]
    if not columns:
        raise GpilError(f"{path} has no rows of numbers among its first {SAMPLE_ROWS}")

    def is_data(row: list[str]) -> bool:
        return len(row) > max(columns) and all(numeric(row[index]) for index in columns)

    first = next((at for at, (_, row) in enumerate(rows) if is_data(row)), len(rows))
    wide = [(line, row) for line, row in rows[:first] if filled(row) > max(columns)]
    named = [(line, row) for line, row in wide if any(names.EPISODE.fullmatch(name_of(c)) for c in row)]
    found = named or [(line, row) for line, row in wide if not any(map(numeric, row))] or wide[:1]
    found = [(line, row) for line, row in found if not row[0].startswith("#")] or found
    if not found:
        raise GpilError(
            f"{path} needs a header that names its {max(columns) + 1} columns; "
            "if it has one with fewer, the numbers may hold decimal commas without quotes"
        )
    if len(found) > 1:
        raise GpilError(f"lines {listed(str(line) for line, _ in found)} of {path} could each be the header")
    line, header = found[0]
    return separator, line, header[1:] if separator == " " and header[0] == "#" else header


def decimal_mark(path: Path, rows: Rows, separator: str) -> str:
    """The mark of the first number that can be read in only one way. 1,234 can be read in two."""
    doubt = None
    for line, row in rows:
        for cell in row:
            if "." in cell or "," in cell:
                cell = split_unit(cell)[0]
                readings = [mark for mark in NUMBER if number(cell, mark) is not None]
                if len(readings) == 1 and readings[0] in cell:
                    return readings[0]
                if readings and ("," in cell or separator == ";"):
                    doubt = doubt or (line, cell)
    if doubt:
        raise GpilError(f"line {doubt[0]} of {path}: {doubt[1]} is ambiguous; pass --decimal point or comma")
    return "."


def label_columns(columns: list[str], wanted: str) -> list[str]:
    """The columns that the user names to tell episodes apart, or else those with a usual name for that."""
    if not wanted:
        return names.named(columns, names.RECORDER) + names.named(columns, names.EPISODE)
    if wanted.lower() == "none":
        return []
    return [find_key(columns, name) for name in ([wanted] if plain(wanted) in columns else wanted.split(","))]


def read_table(path: Path, options: ImportOptions) -> Table:
    separator, header_line, header = find_header(path, options.encoding)
    heads = [name_of(cell) for cell in header[: filled(header)]]
    if twice := [name for name, count in Counter(heads).items() if name and count > 1]:
        raise GpilError(f"{path} has more than one column named {twice[0]}")
    # A column with no name is a spreadsheet's margin or the row numbers that pandas writes.
    at = {name: index for index, name in enumerate(heads) if name and not name.startswith("unnamed:")}
    dropped = {name for pattern in options.drop for name in matching(list(at), pattern)}
    labelled = label_columns([name for name in at if name not in dropped], options.episode)
    headers: set[int] = set()

    def body() -> Rows:
        for line, row in rows_of(path, options.encoding, separator):
            comment = row[0].startswith("#") and not any(map(numeric, row[1:]))
            if line > header_line and row == header:
                headers.add(line)
            elif line > header_line and not comment:
                if len(row) < len(heads) or filled(row) > len(heads):
                    raise GpilError(
                        f"line {line} of {path} has {filled(row)} cells under {len(heads)} column names; "
                        "the file may be truncated, or hold decimal commas without quotes"
                    )
                yield line, row

    mark = MARKS[options.decimal] if options.decimal else decimal_mark(path, body(), separator)
    values, blank, lines = array("d"), bytearray(), array("q")
    texts: dict[str, dict[int, str]] = defaultdict(dict)

    @cache
    def label(cell: str) -> str:
        cell = f"{float(cell):.15g}" if re.fullmatch(r"\d\.\d+[eE]\+\d\d", cell) else cell  # as NumPy writes
        return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", folded(cell))

    def value(name: str, cell: str) -> float:
        if name in labelled:
            cell = label(cell)
        elif mark == "." and "_" not in cell:
            try:
                return float(cell)
            except ValueError:
                pass
        if name not in labelled and (found := number(cell, mark)) is not None:
            return found
        if cell:
            texts[name][len(lines)] = cell
        return np.nan

    for line, row in body():
        values.extend([value(name, cell) for name, cell in zip(heads, row, strict=False)])
        blank.extend([not cell for cell in row[: len(heads)]])
        lines.append(line)
    table = Table(path, list(at), np.array(lines), np.searchsorted(sorted(headers), lines), labelled, dropped)
    cells = np.frombuffer(values).reshape(-1, len(heads)).T
    empty = np.frombuffer(blank, bool).reshape(-1, len(heads)).T
    for name, index in at.items():
        table.empty[name] = empty[index]
        if name in texts or name in labelled:
            add_texts(table, name, cells[index], texts[name], mark, options)
        elif not empty[index].all():
            table.columns[name] = cells[index]
    return table


def add_texts(
    table: Table, name: str, numbers: np.ndarray, texts: dict[int, str], mark: str, options: ImportOptions
) -> None:
    """Add a column with cells that are not plain numbers: as text, and as numbers if they hold any."""
    table.texts[name] = np.full(len(numbers), "", object)
    table.texts[name][list(texts)] = list(texts.values())
    if name in table.labelled:
        return
    distinct = dict.fromkeys(texts.values())
    key, _, goal = options.success.partition("=")
    if goal and plain(key) == name and number(goal, ".") is None:
        read = {text: [float(folded(text) == folded(goal))] for text in distinct}
    else:
        timely = name in (plain(options.time), "t") or bool(names.ORDER.fullmatch(name))
        flag = bool(names.named([name], names.SUCCESS, names.FAILURE, *names.ENDS))
        read = read_texts(distinct, mark, timely=timely, flag=flag)
    plain_numbers = not np.isnan(numbers).all()
    if plain_numbers and not all(len(text) == 1 or text.isalpha() for text in read):
        read = {}  # a bare number beside one with a unit may be in another
    if unread := [row for row, text in texts.items() if text not in read]:
        table.faults[name] = unread[0]
        if plain_numbers or 2 * len(unread) <= len(texts) or hides_numbers(distinct):
            table.columns[name] = numbers
        return
    width = len(next(iter(read.values())))
    table.columns[name] = np.repeat(numbers[:, None], width, axis=1)
    table.columns[name][list(texts)] = [read[text] for text in texts.values()]
    if width == 1:
        table.columns[name] = table.columns[name][:, 0]
