"""`gpil eval`: a run's policy on any task, level or seed, written down episode by episode."""

import csv
import sys
from pathlib import Path
from statistics import median
from typing import Any

from gpil_data.errors import GpilError
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.algorithms.policy import POLICY_FILE, load_policy
from gpil_rl.envs.filming import observing
from gpil_rl.presets import merged
from gpil_rl.runs import folder as runs
from gpil_rl.workflows import video
from gpil_rl.workflows.evaluate import Row, config_of, evaluate_run, task_of


def chosen_task(
    folder: Path, name: str | None, noise: float | None, env_kwargs: dict[str, Any], limit: int | None
) -> TaskSpec:
    """The run's task with these changes. Another task takes over none of the run's options."""
    config = config_of(folder)
    if "task" not in config and not (folder / POLICY_FILE).exists():
        raise GpilError(f"{folder} holds no policy to evaluate; `gpil score` judges a reward")
    if "task" not in config and name is None:
        raise GpilError(f"{folder} is no run folder, so it names no task; give one with --task")
    if limit is not None and limit < 1:
        raise GpilError(f"a time limit is at least one step; got {limit}")
    other = name is not None and resolve_task(name).name != config.get("task")
    base = resolve_task(name) if name and other else task_of(config)
    noise = base.noise if noise is None else noise
    return resolve_task(
        base.name, noise, merged(base.env_kwargs, env_kwargs), limit or base.max_episode_steps
    )


def write_evaluation(
    folder: Path, task: TaskSpec, episodes: int | None, seed: int | None, out: Path | None, film: bool
) -> dict[str, Any]:
    """Returns the content of eval.json, and the `folder` that holds it."""
    if out:
        runs.require_empty(out)
    seed = config_of(folder)["seed"] if seed is None else seed
    rows: list[Row] = []
    scores = evaluate_run(folder, episodes, seed, task=task, rows=rows)
    asked = {"noise": task.noise, "env_kwargs": task.env_kwargs, "max_episode_steps": task.max_episode_steps}
    scores |= {**asked, "seed": seed, "run": str(folder)}
    level = "" if task.noise is None else f"-noise{task.noise:g}"
    out = out or runs.new_folder(f"{task.name}{level}-seed{seed}", folder / "evals")
    with runs.claimed(out):
        with (out / "episodes.csv").open("w", newline="", encoding="ascii") as file:
            table = csv.DictWriter(file, ["episode", *rows[0]], lineterminator="\n")
            table.writeheader()
            table.writerows({"episode": index, **row} for index, row in enumerate(rows))
        runs.write_json(out / "eval.json", scores)
    if film:
        policy, usual_steps = (
            load_policy(folder),
            median(row["steps_to_success"] or row["length"] for row in rows),
        )
        task = observing(task, policy.policy.spec.layout)
        if trouble := video.record(policy, task, usual_steps, out / "video.gif", seed):
            print(trouble, file=sys.stderr)
    return scores | {"folder": str(out)}
