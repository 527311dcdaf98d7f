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
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.config import Recipe, TrainConfig
from gpil_rl.presets import METHODS, Table, explain, parse_kwargs, recipe_of, resolve

FORMAT_VERSION = 1
MOST_CELLS = 10_000
TABLES = ("set", "env_kwargs")
IDENTITY = ("task", "coverage", "noise", "method", "ablation", "set", "success_signal", "seed")
KEYS = (*IDENTITY, "dataset", "max_episode_steps", "steps", "threads", "device", "checkpoint_seconds")


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    config: TrainConfig

    @property
    def task(self) -> TaskSpec:
        return resolve_task(self.config.task, env_kwargs=parse_kwargs(self.config.env_kwargs))

    @property
    def dataset_id(self) -> str:
        return self.config.dataset or standard_id(self.task, self.config.coverage)

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.config, self.config.task, {})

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
        if config.max_episode_steps:
            words.append(f"limit{config.max_episode_steps}")
        if config.set or config.dataset or config.env_kwargs:
            rest = json.dumps([config.task, config.dataset, config.set, *config.env_kwargs])
            words.append(hashlib.sha256(rest.encode()).hexdigest()[:8])
        return "_".join([*filter(None, words), f"seed{config.seed}"])

    def identity(self) -> dict[str, Any]:
        """What a report needs to know of a cell that has not started."""
        named = {name: getattr(self.config, name) for name in (*IDENTITY, "max_episode_steps")}
        named["env_kwargs"] = self.task.env_kwargs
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
    in_table = key.partition(".")[0] in TABLES
    if value == [] and key != "ablation":
        raise GpilError(f"{key} is an empty list, which leaves no cell to run")
    for option in value if isinstance(value, list) and value else [value]:
        if isinstance(option, dict):
            yield from expand(option, f"{key}." if in_table else "")
        elif key in TABLES:
            raise GpilError(f"{key} is a table, written as in set.ppo.lr = [1e-3, 3e-4]")
        elif in_table or key in KEYS:
            yield {key: option}
        else:
            raise GpilError(f"there is no key {key!r}; a sweep takes {', '.join([*KEYS, 'env_kwargs'])}")


def make_cell(flat: Table) -> Cell:
    options = {key: value for key, value in flat.items() if key in KEYS}
    if "task" not in options:
        raise GpilError("every cell needs a task")
    if isinstance(options.get("ablation"), str):
        options["ablation"] = options["ablation"].split()
    for table in TABLES:
        options[table] = sorted(
            f"{key.removeprefix(f'{table}.')}={json.dumps(value, separators=(',', ':'), default=str)}"
            for key, value in flat.items()
            if key.startswith(f"{table}.")
        )
    try:
        config = TrainConfig(**{"threads": 1, "keep_checkpoint": False, **options})
    except ValidationError as error:
        raise GpilError(explain(error)) from error
    return Cell(spelled_out(config))


def spelled_out(config: TrainConfig) -> TrainConfig:
    """With the task's defaults filled in, so that one run has one name."""
    task = Cell(config).task
    resolve(task.name, config.method, config.ablation, config.set)
    task.check_level(config.coverage, config.noise)
    if config.dataset is None and task.demo_episodes is None:
        raise GpilError(f"{task.name!r} is no task with a built-in expert, so it needs a dataset")
    defaults: dict[str, Any] = {"success_signal": task.default_signal, **task.levels}
    if config.dataset is not None:
        defaults.pop("coverage", None)
    if task.default_signal is not None and "goal_structure" in METHODS[config.method][1]:
        defaults["success_signal"] = True
    missing = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return replace(config, task=task.name, **missing)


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
