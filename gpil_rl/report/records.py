"""What a report knows of one run, and how it finds that in folders."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from gpil_data.errors import GpilError
from gpil_models.config import Share
from gpil_rl.presets import explain
from gpil_rl.runs.folder import CONFIG, RESULT, SWEEP, listed_cells, read_json
from gpil_rl.runs.metrics import METRICS, read_metrics

CURVE_POINTS = 40
APART = ("max_episode_steps", "from_reward", "from_policy", "plugins")


class Run(BaseModel):
    """A finished run, or a place for one that is missing."""

    model_config = ConfigDict(frozen=True)

    name: str
    status: Literal["finished", "unfinished", "failed", "not run"]
    task: str
    coverage: float | None = None
    noise: float | None = None
    method: str
    ablation: tuple[str, ...] = ()
    set: tuple[str, ...] = ()
    success_signal: bool | None = None
    signals: tuple[str, ...] = ()
    seed: int
    success_rate: Share | None = None
    mean_return: float | None = None
    eval_episodes: int | None = None
    env_steps: int | None = None
    budget: int | None = None
    wall_seconds: float | None = None
    dataset_id: str
    settings: str = ""  # a digest of the recipe and the dataset's content; empty until the run starts
    curve: tuple[tuple[int, float], ...] = ()  # steps, and training episodes' success or else return
    folder: Path | None = None
    error: str | None = None

    @field_validator("mean_return")
    @classmethod
    def finite_or_none(cls, value: float | None) -> float | None:
        """Early runs wrote a NaN as it came."""
        return value if value is not None and np.isfinite(value) else None

    @property
    def score(self) -> float | None:
        """Success in percent, or the return of a task that has no success flag."""
        return self.mean_return if self.success_rate is None else 100 * self.success_rate


def checked(fields: dict[str, Any], source: Path) -> Run:
    # Runs that differ in these, or in their environments' arguments, are not seeds of one row.
    arguments = fields.get("env_kwargs") or {}
    arguments = arguments | {name: fields[name] for name in APART if fields.get(name)}
    try:
        run = Run.model_validate(fields)
    except ValidationError as error:
        raise GpilError(f"{source} is damaged: {explain(error)[:200]}") from error
    if run.status == "finished" and run.score is None and not run.eval_episodes:
        raise GpilError(f"{source} is damaged: a finished run has neither success_rate nor mean_return")
    changes = (f"{name}={json.dumps(value)}" for name, value in arguments.items())
    return run.model_copy(update={"set": (*run.set, *changes)})


def thinned_curve(folder: Path, metric: str) -> list[tuple[int, float]]:
    rows = [row for row in read_metrics(folder) if metric in row and "env_steps" in row]
    kept = np.linspace(0, len(rows) - 1, min(len(rows), CURVE_POINTS)).round().astype(int)
    return [(int(rows[at]["env_steps"]), float(f"{rows[at][metric]:.4g}")) for at in kept]


def read_run(folder: Path, name: str, error: str | None) -> Run:
    config = read_json(folder / CONFIG)
    recipe = config.get("recipe")
    if not isinstance(recipe, dict):
        raise GpilError(f"{folder / CONFIG} is damaged: it holds no recipe")
    digest = hashlib.sha256(json.dumps([recipe, config.get("dataset_hash")], sort_keys=True).encode())
    fields = config | {"budget": recipe.get("steps"), "settings": digest.hexdigest()[:6]}
    if (folder / RESULT).exists():
        fields |= read_json(folder / RESULT) | {"status": "finished"}
        if (folder / METRICS).exists():
            metric = "return" if fields.get("success_rate") is None else "success"
            fields["curve"] = thinned_curve(folder, metric)
    else:
        fields |= {"status": "failed" if error else "unfinished", "error": error}
    return checked(fields | {"name": name, "folder": folder}, folder)


def find_runs(top: Path) -> Iterator[Run]:
    """The runs at or under `top`, named from `top` on, and the cells that sweeps there have yet to start."""
    errors: dict[Path, str | None] = {}
    visited = set()
    for parent, children, files in os.walk(top, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in visited:
            children.clear()
            continue
        visited.add(folder.resolve())
        children[:] = sorted(child for child in children if not child.startswith("."))
        name = Path(top.resolve().name, folder.relative_to(top)).as_posix()
        name = name.encode(errors="replace").decode()
        if CONFIG in files and (METRICS in files or RESULT in files):
            yield read_run(folder, name, errors.get(folder))
        if SWEEP in files:
            for cell, listed in listed_cells(folder).items():
                errors[folder / cell] = error = listed.get("error")
                if not any((folder / cell / file).exists() for file in (METRICS, RESULT)):
                    status = "failed" if error else "not run"
                    yield checked(listed | {"name": f"{name}/{cell}", "status": status}, folder / SWEEP)
