"""A table of numbers from a CSV file, as spreadsheets save it or people type it."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import find_key, listed, plain

SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 300
EPISODE_NAMES = re.compile(
    r"(episode|ep|trajectory|traj|demo|trial|run|rollout)([_.-]?(id|index|idx|no|nr))?"
)
TIME_NAMES = re.compile(
    r"(t|time|time[_-]?s(tamp|tep)?|step|frame)([_.-]?(id|index|idx|s|ms|ns|sec)|_?[(\[]\w+[)\]])?"
)
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MARKS = {"point": ".", "comma": ","}
# A number with each decimal mark. The other mark, a space or an apostrophe may group its thousands.
NUMBER = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d*)(\{mark}\d*)?(?<=[\d{mark}])([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, np.ndarray]  # by lower-case name; NaN where a cell holds no number
    lines: np.ndarray  # each row's line in the file
    empty: dict[str, np.ndarray]  # whether each cell is empty
    faults: dict[str, tuple[int, str]]  # the line and text of a column's first cell that is not a number
    episode: str | None  # the column that tells episodes apart; it holds indices into `labels`
    labels: list[str]
    time: str | None  # the column that orders the rows


def rows_of(path: Path, encoding: str, separator: str) -> Rows:
    """Line numbers and cells, without empty rows."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield reader.line_num, cells
    except (UnicodeError, LookupError) as error:
        raise GpilError(
            f"{path} is not {encoding} text; name its --encoding, such as utf-16 or cp1252"
        ) from error


def number(cell: str, mark: str) -> float | None:
    text = cell.replace("−", "-")
    if NUMBER[mark].fullmatch(text) and text.strip("+-.,"):
        return float(re.sub(rf"[^\deE+\{mark}-]", "", text).replace(",", "."))
    word = text.casefold()
    return float(word) if word.lstrip("+-") in ("nan", "inf", "infinity") else WORDS.get(word)


def seconds(cell: str) -> float | None:
    """An ISO date and time, which may order the rows."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def numeric(cell: str) -> bool:
    return any(number(cell, mark) is not None for mark in NUMBER)


def filled(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell)


def name_of(cell: str) -> str:
    return plain(cell.lstrip("#"))


def find_header(path: Path, encoding: str) -> tuple[str, int, list[str]]:
    """The separator, and the line and cells of the header: the text above the first row of numbers."""
    samples = {mark: list(islice(rows_of(path, encoding, mark), SAMPLE_ROWS)) for mark in SEPARATORS}
    if not samples[","]:
        raise GpilError(f"{path} is empty")
    split = [mark for mark, rows in samples.items() if 2 * sum(len(row) > 1 for _, row in rows) > len(rows)]
    if split[:1] == [","] and all(len(row) == 1 for _, row in samples[","] if not any(map(numeric, row))):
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
    named = [(line, row) for line, row in wide if any(EPISODE_NAMES.fullmatch(name_of(c)) for c in row)]
    found = named or [(line, row) for line, row in wide if not any(map(numeric, row))] or wide[:1]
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
                readings = [mark for mark in NUMBER if number(cell, mark) is not None]
                if len(readings) == 1 and readings[0] in cell:
                    return readings[0]
                if readings and ("," in cell or separator == ";"):
                    doubt = doubt or (line, cell)
    if doubt:
        raise GpilError(f"line {doubt[0]} of {path}: {doubt[1]} is ambiguous; pass --decimal point or comma")
    return "."


def read_table(path: Path, options: ImportOptions) -> Table:
    separator, header_line, header = find_header(path, options.encoding)
    names = [name_of(cell) for cell in header[: filled(header)]]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise GpilError(f"{path} has more than one column named {twice[0]}")
    episodes = candidates(names, options.episode, EPISODE_NAMES)
    if len(episodes) > 1:
        raise GpilError(f"{path}: any of {listed(episodes)} could tell episodes apart; choose with --episode")
    episode, time = next(iter(episodes), None), next(iter(candidates(names, options.time, TIME_NAMES)), None)

    def body() -> Rows:
        for line, row in rows_of(path, options.encoding, separator):
            comment = row[0].startswith("#") and not any(map(numeric, row[1:]))
            if line > header_line and not comment and row != header:
                if len(row) < len(names) or filled(row) > len(names):
                    raise GpilError(
                        f"line {line} of {path} has {filled(row)} cells under {len(names)} column names; "
                        "the file may be truncated, or hold decimal commas without quotes"
                    )
                yield line, row

    mark = MARKS[options.decimal] if options.decimal else decimal_mark(path, body(), separator)
    values, blank, lines = array("d"), bytearray(), array("q")
    faults: dict[str, tuple[int, str]] = {}
    labels: dict[str, int] = {}

    def value(line: int, name: str, cell: str) -> float:
        if name == episode and cell:
            return labels.setdefault(re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", plain(cell)), len(labels))
        if mark == ".":
            try:
                return float(cell)
            except ValueError:
                pass
        found = number(cell, mark)
        found = seconds(cell) if found is None and name == time else found
        if found is None and cell:
            faults.setdefault(name, (line, cell))
        return np.nan if found is None else found

    for line, row in body():
        values.extend([value(line, name, cell) for name, cell in zip(names, row, strict=False)])
        blank.extend([not cell for cell in row[: len(names)]])
        lines.append(line)
    cells = np.frombuffer(values).reshape(-1, len(names)).T
    empty = np.frombuffer(blank, bool).reshape(-1, len(names)).T
    # A column with no name is a spreadsheet's margin or the row numbers that pandas writes.
    at = {name: index for index, name in enumerate(names) if name and not name.startswith("unnamed:")}
    columns = {name: cells[index] for name, index in at.items()}
    blanks = {name: empty[index] for name, index in at.items()}
    return Table(path, columns, np.array(lines), blanks, faults, episode, list(labels), time)


def candidates(names: list[str], wanted: str, usual: re.Pattern[str]) -> list[str]:
    """The column that the user names for a role, or else those with a usual name for it."""
    if not wanted:
        return list(filter(usual.fullmatch, names))
    return [] if wanted.lower() == "none" else [find_key(names, wanted)]
