"""`gpil train`: from a request to a finished run folder."""

import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gpil_data import GpilError
from gpil_data.errors import exit_as_error
from gpil_models import save_reward
from gpil_rl.algorithms.policy import load_policy, save_policy
from gpil_rl.config import TrainConfig
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.methods.base import Method
from gpil_rl.methods.proximity import Proximity
from gpil_rl.presets import METHODS, RECIPE
from gpil_rl.runs import folder as runs
from gpil_rl.runs.metrics import draw_curve
from gpil_rl.runtime import available_cores, keep_freed_memory
from gpil_rl.workflows import video
from gpil_rl.workflows.evaluate import evaluate_run
from gpil_rl.workflows.loop import resumable, supervise
from gpil_rl.workflows.plan import Plan, make_plan
from gpil_rl.workflows.setup import RULE, fitting_demos, make_setup


@exit_as_error()
def train(config: TrainConfig, began: float | None = None) -> dict[str, Any]:
    """Returns the content of result.json, and the run's `folder`.

    `began` is when the run's wall time starts, on the `perf_counter` clock; by default now.
    """
    began = time.perf_counter() if began is None else began
    keep_freed_memory()
    if config.resume and config.out is None:
        raise GpilError("--resume needs --out, the folder of the run to continue")
    if config.out is not None and not config.resume:
        runs.require_empty(config.out)
    plan = make_plan(config)
    if config.out is not None and (config.out / runs.CONFIG).exists():
        plan = resumed(plan, config.out)
        if (config.out / runs.RESULT).exists():
            return {**runs.read_json(config.out / runs.RESULT), "folder": str(config.out)}

    config, recipe = plan.config, plan.recipe
    family, threads = METHODS[config.method][0], config.threads or available_cores()
    count = {"bc": 1, "sqil": recipe.off_policy.envs, "goal_gail": recipe.off_policy.envs}.get(
        family, recipe.td3.envs if recipe.learner == "td3" else recipe.ppo.envs
    )
    options: dict[str, Any] = {"success_signal": plan.success_signal, "reduced": recipe.reduced_physics}
    demos = fitting_demos(plan)
    with ExitStack() as stack:
        env = make_env(plan.task, count, threads=physics_threads(plan, threads), **options)
        stack.callback(env.close)
        setup = make_setup(plan, demos, env, threads)
        torch.manual_seed(config.seed)
        method: Method = import_module(f"gpil_rl.methods.{family}").build(setup)
        name = re.sub(
            r"[^\w.-]+",
            "-",
            "-".join([plan.task.name, config.method, *config.ablation, f"seed{config.seed}"]),
        )
        folder = config.out or runs.new_folder(name)
        with runs.locked(folder), resumable(folder):
            if not (config.resume and (folder / runs.CONFIG).exists()):
                runs.require_empty(folder)
                goal = setup.data.profile.goal
                described = {**runs.describe(recipe, plan.dataset), "inferred_goal": goal and str(goal)}
                described["goal_rule"] = RULE.dump_python(goal, mode="json")
                described |= {"fitted_to_simulator": plan.fitted, "archive": config.archive}
                runs.write_json(folder / runs.CONFIG, plan.identity() | described)
            total, unit = (recipe.bc.epochs, "epoch") if family == "bc" else (recipe.steps, "env_steps")
            with archiving(setup.simulator, folder) if config.archive else nullcontext():
                began = supervise(
                    method, setup.simulator, folder, total, unit, config.checkpoint_seconds, began
                )
            stack.close()  # so that the evaluation's copies have the memory
            return finish(plan, method, folder, setup.simulator.steps, threads, began)


def physics_threads(plan: Plan, threads: int) -> int:
    """Light physics that runs beside the learner leaves it a core."""
    light = plan.task.light_physics and plan.recipe.reduced_physics
    return max(1, threads - 1) if light and plan.recipe.ppo.overlap else threads


@contextmanager
def archiving(simulator: Simulator, folder: Path) -> Iterator[None]:
    from gpil_models.data.archive import ARCHIVE, ArchiveWriter

    if (folder / ARCHIVE).exists() and not (folder / runs.CHECKPOINT).exists():
        shutil.rmtree(folder / ARCHIVE)  # this run died before its first checkpoint, and starts again
    simulator.archive = writer = ArchiveWriter(folder / ARCHIVE, simulator.layout)
    yield
    writer.flush()


def resumed(plan: Plan, folder: Path) -> Plan:
    """The plan with the folder's own recipe, once it is clear that both are the same run."""
    stored = {"archive": False, "env_kwargs": {}} | runs.read_json(folder / runs.CONFIG)
    recipe = RECIPE.validate_python(runs.stored_recipe(stored))
    asked = plan.identity() | {"steps": plan.config.steps or recipe.steps, "archive": plan.config.archive}
    for name, value in asked.items():
        if value != (was := recipe.steps if name == "steps" else stored.get(name)):
            raise GpilError(f"{folder} holds another run: its {name} is {was}, not {value}")
    if runs.other_demos(stored, plan.dataset.id):
        raise GpilError(f"{folder} holds another run: {plan.dataset.id} has changed since it began")
    return replace(plan, recipe=recipe, begun=stored)


def finish(
    plan: Plan, method: Method, folder: Path, steps: int, threads: int, began: float
) -> dict[str, Any]:
    """Save the models, evaluate the saved policy, and write the result, which marks the run as finished."""
    config = plan.config
    save_policy(method.policy, folder)
    if isinstance(method, Proximity):
        save_reward(method.model, folder)
    scores = evaluate_run(folder, threads=threads, task=plan.task)
    mode = f"success signal {'on' if plan.success_signal else 'off'}"
    draw_curve(
        folder,
        f"{' '.join([config.method, *config.ablation])} on {plan.task.name}, {mode}",
        scores["success_rate"],
    )
    result = plan.identity() | scores | {"env_steps": steps, "wall_seconds": time.perf_counter() - began}
    runs.write_json(folder / runs.RESULT, result)
    (folder / runs.CHECKPOINT).unlink(missing_ok=True)
    if config.video:
        usual_steps = plan.dataset.steps / plan.dataset.episodes
        trouble = video.record(load_policy(folder), plan.task, usual_steps, folder / "video.gif")
        if trouble:
            print(trouble, file=sys.stderr)
    return {**runs.read_json(folder / runs.RESULT), "folder": str(folder)}
