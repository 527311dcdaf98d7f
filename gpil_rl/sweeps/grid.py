"""Read a sweep file into cells, and refuse its mistakes before anything runs."""

import hashlib
import itertools
import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpil_data.build import standard_id
from gpil_data.errors import GpilError
from gpil_data.tasks import GYM_IDS, TASKS, task_class
from gpil_rl.config import Recipe, TrainConfig
from gpil_rl.presets import METHODS, Table, explain, resolve

FORMAT_VERSION = 1
MOST_CELLS = 10_000
IDENTITY = ("task", "coverage", "noise", "method", "ablation", "set", "success_signal", "seed")
KEYS = (*IDENTITY, "dataset", "steps", "threads", "device", "checkpoint_seconds")


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    config: TrainConfig

    @property
    def dataset_id(self) -> str:
        return self.config.dataset or standard_id(self.config.task, self.config.coverage)

    @property
    def recipe(self) -> Recipe:
        config = self.config
        recipe = resolve(config.task, config.method, config.ablation, config.set)
        return replace(recipe, steps=config.steps or recipe.steps)

    @cached_property
    def name(self) -> str:
        """The cell's folder. It depends on this cell alone, so a sweep file can grow between runs."""
        config = self.config
        levels = {"coverage": config.coverage, "noise": config.noise}
        words = [
            re.sub(r"[^\w-]+", "-", config.task, flags=re.ASCII)[-60:],
            *(f"{name}{level:g}" for name, level in levels.items() if level is not None),
            config.method,
            *config.ablation,
            {True: "signal", False: "nosignal", None: ""}[config.success_signal],
            f"steps{config.steps}" if config.steps else "",
        ]
        if config.set or config.dataset:
            rest = json.dumps([config.task, config.dataset, config.set])
            words.append(hashlib.sha256(rest.encode()).hexdigest()[:8])
        return "_".join([*filter(None, words), f"seed{config.seed}"])

    def identity(self) -> dict[str, Any]:
        """What a report needs to know of a cell that has not started."""
        named = {name: getattr(self.config, name) for name in IDENTITY}
        return {**named, "dataset_id": self.dataset_id, "budget": self.recipe.steps}


def expand(table: Table, prefix: str = "") -> list[Table]:
    """Every combination of the table's lists, as flat tables. Settings under `set` become `set.NAME`."""
    # Tables come last, so that what they say wins over the plain keys beside them.
    ordered = sorted(table.items(), key=lambda item: isinstance(item[1], list) and dict in map(type, item[1]))
    axes = [list(choices(prefix + key, value)) for key, value in ordered]
    combinations = list(itertools.islice(itertools.product(*axes), MOST_CELLS + 1))
    if len(combinations) > MOST_CELLS:
        raise GpilError(f"the grid has more than {MOST_CELLS:,} cells; split it into several files")
    return [{key: value for part in parts for key, value in part.items()} for parts in combinations]


def choices(key: str, value: Any) -> Iterator[Table]:
    in_set = key.partition(".")[0] == "set"
    if value == [] and key != "ablation":
        raise GpilError(f"{key} is an empty list, which leaves no cell to run")
    for option in value if isinstance(value, list) and value else [value]:
        if isinstance(option, dict):
            yield from expand(option, f"{key}." if in_set else "")
        elif key == "set":
            raise GpilError("set is a table, such as set.ppo.lr = [1e-3, 3e-4]")
        elif in_set or key in KEYS:
            yield {key: option}
        else:
            raise GpilError(f"there is no key {key!r}; a sweep takes {', '.join(KEYS)}")


def make_cell(flat: Table) -> Cell:
    options = {key: value for key, value in flat.items() if key in KEYS}
    if "task" not in options:
        raise GpilError("every cell needs a task")
    if isinstance(options.get("ablation"), str):
        options["ablation"] = options["ablation"].split()
    changes = sorted(
        f"{key.removeprefix('set.')}={json.dumps(value, separators=(',', ':'), default=str)}"
        for key, value in flat.items()
        if key not in KEYS
    )
    try:
        config = TrainConfig(**{"threads": 1, **options, "set": tuple(changes)})
    except ValidationError as error:
        raise GpilError(explain(error)) from error
    config = replace(config, task=GYM_IDS.get(config.task, config.task))
    resolve(config.task, config.method, config.ablation, config.set)
    if config.task in TASKS:
        return Cell(spelled_out(config))
    if config.dataset is None:
        raise GpilError(f"{config.task!r} is none of {', '.join(TASKS)}, so it needs a dataset")
    return Cell(config)


def spelled_out(config: TrainConfig) -> TrainConfig:
    """With a built-in task's defaults filled in, so that one run has one name."""
    kind = task_class(config.task)
    kind.check_level(config.coverage, config.noise)
    if kind.coverages and config.coverage is None and config.dataset is None:
        config = replace(config, coverage=kind.coverages[0])
    if kind.noises and config.noise is None:
        config = replace(config, noise=kind.noises[0])
    if config.success_signal is None:
        needs_it = "goal_structure" in METHODS[config.method][1]
        config = replace(config, success_signal=needs_it or kind.ends_on_success)
    return config


def read_cells(file: Path) -> list[Cell]:
    """The distinct cells, seed by seed, so that a sweep cut short has something for every row."""
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if table.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise GpilError(f"this gpil reads sweep files of format_version {FORMAT_VERSION}")
        cells = {cell.name: cell for cell in map(make_cell, expand(table))}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise GpilError(f"{file} is not TOML: {error}") from error
    except GpilError as error:
        raise GpilError(f"{file}: {error}") from error
    return sorted(cells.values(), key=lambda cell: cell.config.seed)
