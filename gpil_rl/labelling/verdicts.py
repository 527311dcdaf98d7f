"""Read episodes.csv back, as a spreadsheet saves it or a user has typed in it."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpil_data.errors import GpilError
from gpil_data.files import reading
from gpil_data.importers.csv_table import rows_of
from gpil_data.importers.source import listed, plain

KEEP = ("keep", "doubtful", "success", "good", "ok")
DROP = ("failure", "fail", "failed", "drop", "bad")
WHOLE = re.compile(r"(\d{1,3}(?:[\s.,'’]\d{3})+|\d{1,12})(?:[.,]0+)?", re.ASCII)
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Decision:
    keep: bool
    start: int  # the steps that are left once the idle ends are trimmed
    stop: int


def encoding_of(path: Path) -> str:
    """The cells that are read are ASCII, so every code page does as well as the right one."""
    with path.open("rb") as file:
        start = file.read(3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if start == codecs.BOM_UTF8 else "latin-1"


def named_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The rows under the header, with their lines. The separator is the one that shows the header."""
    for separator in ",;\t|":
        rows = rows_of(path, encoding_of(path), separator)
        for _, cells in rows:
            header = [plain(cell) for cell in cells]
            if {"episode", "verdict"} <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise GpilError(f"{path} has more than one column named {twice[0]}")
                padding = [""] * len(header)
                return [(line, dict(zip(header, row + padding, strict=False))) for line, row in rows]
    raise GpilError(f"{path} has no header with the columns episode and verdict; save it as CSV")


def whole(row: dict[str, str], column: str, place: str, blank: int | None = None) -> int:
    if not row.get(column) and blank is not None:
        return blank
    if not (match := WHOLE.fullmatch(row[column])):
        raise GpilError(f"{place}: {column} is {row[column][:40]!r}, which is not a whole number from 0 up")
    return int(re.sub(r"\D", "", match[1]))


def decision(row: dict[str, str], steps: int, place: str) -> Decision:
    if (word := row["verdict"].casefold()) not in KEEP + DROP:
        raise GpilError(f"{place}: the verdict is {row['verdict'][:40]!r}; write keep or failure")
    if whole(row, "steps", place, blank=steps) != steps:
        raise GpilError(
            f"{place}: the episode has {steps} steps, not {row['steps']}; "
            "were only some columns sorted, or is the file another dataset's?"
        )
    start, stop = whole(row, "idle_start", place, blank=0), steps - whole(row, "idle_end", place, blank=0)
    if word in KEEP and start >= stop:
        raise GpilError(f"{place}: idle_start and idle_end leave none of the episode's {steps} steps")
    return Decision(word in KEEP, start, stop)


def read_decisions(path: Path, steps: Sequence[int]) -> list[Decision]:
    """One for each episode, in the dataset's order. `steps` are the episodes' lengths."""
    if not path.is_file():
        raise GpilError(f"{path.parent} holds no {path.name}; save the verdicts under that name, as CSV")
    for workbook in map(path.with_suffix, WORKBOOKS):
        if workbook.exists() and workbook.stat().st_mtime > path.stat().st_mtime:
            raise GpilError(
                f"{workbook} is newer than {path.name}, which is what counts; save it as that CSV"
            )
    with reading(path):
        rows = named_rows(path)
    found: dict[int, Decision] = {}
    for line, row in rows:
        place = f"line {line} of {path}"
        if not (row["episode"] or row["verdict"]):  # a note, or a sum under a column
            continue
        if (index := whole(row, "episode", place)) >= len(steps):
            raise GpilError(f"{place}: there is no episode {index}; the dataset has {len(steps)}")
        if index in found:
            raise GpilError(f"{place}: episode {index} has a row already")
        found[index] = decision(row, steps[index], place)
    if missing := [str(index) for index in range(len(steps)) if index not in found]:
        raise GpilError(
            f"{path} has no row for episode {listed(missing, 8)}; "
            "to drop an episode, keep its row and write failure as its verdict"
        )
    return [found[index] for index in range(len(steps))]
