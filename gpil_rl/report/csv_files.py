"""runs.csv and curves.csv: every seed's figures and thinned curve, from which a report can be made again."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpil_data.errors import GpilError
from gpil_rl.report.records import Run, checked

FORMAT_VERSION = 1
RUNS, CURVES = "runs.csv", "curves.csv"
FIELDS = [name for name in Run.model_fields if name not in ("curve", "folder", "error")]
LISTS = ("ablation", "signals")


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([cell(value) for value in row] for row in rows)
    return text.getvalue()


def kept_files(runs: Sequence[Run]) -> dict[str, str]:
    """The two files' text. `run` numbers the rows of the first, and the second refers to it."""
    table, curves = [["run", *FIELDS, "format_version"]], [["run", "env_steps", "value"]]
    for number, run in enumerate(runs, start=1):
        fields = dict(run) | {name: " ".join(getattr(run, name)) for name in LISTS}
        fields["set"] = json.dumps(run.set) if run.set else ""
        row: list[Any] = [number, *(fields[name] for name in FIELDS), FORMAT_VERSION]
        points: list[Any] = [[number, *point] for point in run.curve]
        table.append(row)
        curves.extend(points)
    return {RUNS: csv_text(table), CURVES: csv_text(curves)}


def read_rows(path: Path) -> list[dict[str, str]]:
    """Each row's filled cells."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [{key: x.removeprefix("'") for key, x in row.items() if x} for row in csv.DictReader(file)]


def read_kept(path: Path) -> list[Run]:
    runs, curves = [], defaultdict(list)
    try:
        rows = read_rows(path)
        if any(int(row["format_version"]) > FORMAT_VERSION for row in rows):
            raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
        for point in read_rows(path.with_name(CURVES)) if path.with_name(CURVES).exists() else []:
            curves[point["run"]].append((point["env_steps"], point["value"]))
        for row in rows:
            fields: dict[str, Any] = {name: row[name] for name in FIELDS if name in row}
            fields |= {name: row.get(name, "").split() for name in LISTS}
            fields |= {"set": json.loads(row.get("set", "[]")), "curve": curves[row["run"]]}
            runs.append(checked(fields, path))
    except GpilError:
        raise
    except (ValueError, KeyError, AttributeError, csv.Error) as error:
        raise GpilError(f"{path} or its {CURVES} is damaged, or not from `gpil report`: {error!r}") from error
    return runs
