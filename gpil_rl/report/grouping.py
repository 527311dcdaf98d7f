"""Sort runs into rows of seeds that may be averaged, under settings that may be compared."""

import tomllib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self, TypeVar

from matplotlib.ticker import EngFormatter

from gpil_data.build import standard_id
from gpil_data.tasks.resolve import listing_order, resolve_task
from gpil_rl.presets import METHODS
from gpil_rl.report.records import Run

Key = TypeVar("Key", bound=Hashable)


@cache
def paper_figures() -> dict[str, Any]:
    return tomllib.loads((files("gpil_rl.report") / "paper.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Setting:
    """What the methods in one comparison share."""

    task: str
    coverage: float | None
    noise: float | None
    dataset_id: str
    success_signal: bool | None

    @classmethod
    def of(cls, run: Run) -> Self:
        task = resolve_task(run.task)
        standard = task.demo_episodes and run.dataset_id == standard_id(task, run.coverage)
        dataset_id = "" if standard else run.dataset_id
        # A dataset of the user's own has its coverage within it.
        return cls(run.task, run.coverage if standard else None, run.noise, dataset_id, run.success_signal)

    @property
    def level(self) -> str:
        coverage = "" if self.coverage is None else f"coverage {100 * self.coverage:g}%"
        noise = "" if self.noise is None else f"noise {self.noise:g}"
        return ", ".join(filter(None, [coverage, noise, self.dataset_id]))

    @property
    def mode(self) -> str:
        return {True: "on", False: "off", None: "default"}[self.success_signal]

    @property
    def paper(self) -> dict[str, float]:
        """The paper's figures by method, for its own demos at this level. They are from `paper_mode`."""
        level = self.noise if self.coverage is None else self.coverage
        if self.dataset_id or level is None:
            return {}
        return paper_figures().get(self.task, {}).get(f"{level:g}", {})

    @property
    def paper_mode(self) -> str:
        return "on" if resolve_task(self.task).default_signal else "off"

    def order(self) -> tuple[Any, ...]:
        task = listing_order(self.task)
        return *task, -(self.coverage or 1), self.noise or 0, self.dataset_id, not self.success_signal


@dataclass(frozen=True)
class Row:
    """The seeds of one method in one setting."""

    setting: Setting
    label: str
    runs: list[Run]

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.finished if run.score is not None]

    @property
    def by_return(self) -> bool:
        return any(run.success_rate is None for run in self.finished)


@dataclass(frozen=True)
class Results:
    settings: dict[Setting, list[Row]]
    labels: list[str]  # of all rows, in the order of the tables' columns
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.settings.values() for row in rows]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def short_count(count: float) -> str:
    return EngFormatter(sep="")(float(f"{count:.3g}"))


def variants(runs: list[Run], pool: bool) -> dict[str, list[Run]]:
    """Part runs of one name by budget and stored settings. The keys say how the parts differ."""
    # A cell that has yet to start has no settings, and goes with a run of its budget that has.
    known = {run.budget: run.settings for run in runs if run.settings}
    parts = grouped(runs, lambda run: (run.budget, "" if pool else run.settings or known.get(run.budget, "")))
    budgets, named = [budget for budget, _ in parts], {}
    for (budget, settings), part in sorted(parts.items(), key=lambda item: item[0][0] or 0):
        steps = f" steps={budget}" if budget and len(set(budgets)) > 1 else ""
        named[steps + (f" (settings {settings})" if budgets.count(budget) > 1 else "")] = part
    return named


def one_per_seed(runs: list[Run], notes: list[str]) -> list[Run]:
    """One seed gives one result, so counting it twice would only narrow the spread."""
    chosen = []
    for _, same in sorted(grouped(runs, lambda run: run.seed).items()):
        first, *others = sorted(same, key=lambda run: (run.status != "finished", run.folder is None))
        repeats = sorted({run.name for run in others if run.status == "finished"} - {first.name})
        notes += [f"{name} repeats the seed of {first.name}, and is left out." for name in repeats]
        chosen.append(first)
    return chosen


def summarise(runs: Sequence[Run], pool: bool = False) -> Results:
    shared = sorted(set.intersection(*(set(run.set) for run in runs)))
    notes = [f"Every run has {' '.join(shared)}."] if shared else []

    def name(run: Run) -> str:
        return " ".join([run.method, *run.ablation, *(change for change in run.set if change not in shared)])

    def order(row: Row) -> tuple[int, str]:
        method = row.runs[0].method
        return [*METHODS, method].index(method), row.label

    settings = {}
    for setting, found in sorted(grouped(runs, Setting.of).items(), key=lambda item: item[0].order()):
        rows = [
            Row(setting, label + difference, one_per_seed(part, notes))
            for label, alike in grouped(found, name).items()
            for difference, part in variants(alike, pool).items()
        ]
        settings[setting] = sorted(rows, key=order)
    everything = sorted((row for rows in settings.values() for row in rows), key=order)
    return Results(settings, list(dict.fromkeys(row.label for row in everything)), notes)
