"""The report's tables, as plain cells, as Markdown and as CSV."""

import re
from collections import Counter
from statistics import fmean, median, stdev
from typing import Any

from gpil_rl.presets import METHODS, ablations
from gpil_rl.report.csv_files import csv_text
from gpil_rl.report.grouping import Results, Row, Setting, short_count

Cells = list[list[str]]  # the header, then the rows
NOT_RUN = "not run"
LEGEND = (
    "Figures are the final policy's success in percent, on fresh episodes and unreduced physics, as the mean "
    "± the standard deviation of the seeds.",
    "With the success signal on, training may know of success, which can teach a task by itself. The "
    "untrained control, whose reward model never learns, shows how much.",
)
CREDIT = (
    "Paper: Lee, Szot, Sun and Lim, Generalizable Imitation Learning from Observation via Inferring Goal "
    "Proximity, NeurIPS 2021. Means of 5 seeds after 5M steps, mostly read off plots to about 5 points. "
    "The baselines are its best of each kind. Its success signal is on, except in maze2d and ant-reach."
)


def notes(results: Results) -> list[str]:
    return [
        *LEGEND,
        *([CREDIT] if any(setting.paper for setting in results.settings) else []),
        *results.notes,
    ]


def missing(row: Row) -> str:
    counts = Counter(run.status for run in row.runs if run.status != "finished")
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def figure(row: Row | None) -> str:
    if row is None:
        return NOT_RUN
    if not (scores := row.scores):
        return ", ".join(sorted({run.status for run in row.runs}))
    text = f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else "")
    text = f"return {text}" if row.by_return else text
    if len(scores) < len(row.runs):
        return f"{text} ({len(scores)} of {len(row.runs)} seeds)"
    return text if len(scores) > 1 else f"{text} (1 seed)"


def steps(rows: list[Row]) -> str:
    """The budgets of methods that step the simulator."""
    runs = [run for row in rows for run in row.finished]
    counts = sorted({run.budget or run.env_steps or 0 for run in runs if run.env_steps})
    if not counts:
        return "0" if runs else ""
    return " to ".join(dict.fromkeys(map(short_count, (counts[0], counts[-1]))))


def duration(row: Row) -> str:
    if not row.finished:
        return ""
    seconds = median(run.wall_seconds or 0 for run in row.finished)
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def from_paper(setting: Setting, label: str) -> str:
    if label not in setting.paper:
        return ""
    other_mode = "" if setting.mode == setting.paper_mode else f" (signal {setting.paper_mode})"
    return f"{setting.paper[label]:.0f}{other_mode}"


def best_baseline(setting: Setting, given: tuple[str, ...]) -> str:
    names = [
        name for name in setting.paper if name != "gpil" and name in METHODS and METHODS[name][1] == given
    ]
    best = max(names, key=setting.paper.__getitem__, default=None)
    return f"{best} {from_paper(setting, best)}" if best else ""


def without_blank_columns(cells: Cells) -> Cells:
    filled = [column for column in zip(*cells, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*filled, strict=True)]


def overview(results: Results) -> Cells:
    """A line for each setting and a column for each method, the untrained control among them."""
    labels = list(results.labels)
    learned = [row.runs[0].method for row in results.rows if row.runs[0].method in METHODS]
    controlled = [method for method in METHODS if method in learned and "untrained" in ablations(method)]
    if controlled and not any("untrained" in run.ablation for run in results.runs):
        labels.append(f"{controlled[0]} untrained")
    baselines = ["Paper: state-only baseline", "Paper: baseline with actions"]
    cells = [["Task", "Level", "Success signal", "Paper: gpil", "Steps", *labels, *baselines]]
    for setting, rows in results.settings.items():
        by_label = {row.label: row for row in rows}
        ours = [figure(by_label.get(label)) for label in labels]
        where = [setting.task, setting.level, setting.mode]
        best = [best_baseline(setting, given) for given in ((), ("actions",))]
        cells.append([*where, from_paper(setting, "gpil"), steps(rows), *ours, *best])
    return without_blank_columns(cells)


def details(rows: list[Row], with_setting: bool) -> Cells:
    """A line for each method in each setting."""
    header = [
        "Method",
        "Success signal",
        "Given",
        "Steps",
        "Result",
        "Each seed",
        "Missing",
        "Paper",
        "Wall time",
    ]
    cells = [["Task", "Level", *header]]
    for row in rows:
        setting, given = row.setting, max(run.signals for run in row.runs)
        seeds = ", ".join(f"{round(score, 1):g}" for score in row.scores)
        line = [row.label, setting.mode, ", ".join(given), steps([row]), figure(row), seeds, missing(row)]
        cells.append([setting.task, setting.level, *line, from_paper(setting, row.label), duration(row)])
    return without_blank_columns(cells if with_setting else [line[2:] for line in cells])


def markdown(results: Results) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|~$@]|(?<=www)\.|:(?=//)", r"\\\g<0>", " ".join(text.split()))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def table(cells: Cells) -> str:
        lines = [f"| {' | '.join(map(escaped, line))} |" for line in cells]
        return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]])

    remarks = "\n".join(f"- {escaped(note)}" for note in notes(results))
    return f"{table(overview(results))}\n\n{table(details(results.rows, with_setting=True))}\n\n{remarks}\n"


def summary_csv(results: Results) -> str:
    """`details` with its figures as numbers."""
    header = "task level method success_signal signals budget metric mean std min max seeds missing"
    lines: list[list[Any]] = [
        [*header.split(), "wall_seconds", "paper", "paper_gpil", "paper_success_signal"]
    ]
    for row in results.rows:
        setting, scores, first = row.setting, row.scores, (row.finished or row.runs)[0]
        line: list[Any] = [setting.task, setting.level, row.label, setting.mode, " ".join(first.signals)]
        line += [first.budget, "return" if row.by_return else "success_percent" if scores else ""]
        spread = stdev(scores) if len(scores) > 1 else None
        line += [fmean(scores), spread, min(scores), max(scores)] if scores else [None] * 4
        seconds = median(run.wall_seconds or 0 for run in row.finished) if scores else None
        line += [len(scores), missing(row), seconds, setting.paper.get(row.label), setting.paper.get("gpil")]
        lines.append([*line, setting.paper_mode if setting.paper else None])
    return csv_text(lines)
