"""`gpil train`: from a request to a finished run folder."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpil_data import GpilError
from gpil_data.errors import exit_as_error
from gpil_models import save_reward
from gpil_rl.algorithms.policy import load_policy, save_policy
from gpil_rl.config import TrainConfig
from gpil_rl.envs.filming import observing
from gpil_rl.envs.simulator import Simulator
from gpil_rl.methods.base import Method, Plugins, Setup
from gpil_rl.methods.proximity import Proximity
from gpil_rl.presets import METHODS, RECIPE
from gpil_rl.runs import folder as runs
from gpil_rl.runs.metrics import draw_curve
from gpil_rl.runtime import keep_freed_memory
from gpil_rl.workflows import video
from gpil_rl.workflows.evaluate import evaluate_run
from gpil_rl.workflows.loop import resumable, supervise
from gpil_rl.workflows.plan import Plan, make_plan
from gpil_rl.workflows.setup import RULE, built
from gpil_rl.workflows.start import keep_sight
from gpil_rl.workflows.watch import Watch, judge_of

KEPT = ("env_steps", "success_rate", "mean_return", "estimated_success")  # of a result, when its run goes on


@exit_as_error()
def train(config: TrainConfig, began: float | None = None, plugins: Plugins | None = None) -> dict[str, Any]:
    """Do what `gpil train` does. Returns the content of result.json, and the run's `folder`.

    Args:
        config: the command's options.
        began: when the run's wall time starts, on the `perf_counter` clock; by default now.
        plugins: your own encoder, reward or learner.
    """
    began = time.perf_counter() if began is None else began
    keep_freed_memory()
    if config.resume and config.out is None:
        raise GpilError("--resume needs --out, the folder of the run to continue")
    if config.out is not None and not config.resume:
        runs.require_empty(config.out)
    plan = make_plan(config, plugins)
    if config.out is not None and (config.out / runs.CONFIG).exists():
        plan = resumed(plan, config.out)
        if (config.out / runs.RESULT).exists() and not plan.extends:
            return {**runs.read_json(config.out / runs.RESULT), "folder": str(config.out)}

    recipe, cloning = plan.recipe, METHODS[config.method][0] == "bc"
    total, unit = (recipe.bc.epochs, "epoch") if cloning else (recipe.steps, "env_steps")
    name = "-".join([plan.task.name, config.method, *config.ablation, f"seed{config.seed}"])
    with ExitStack() as stack:
        method, setup = stack.enter_context(built(plan))
        watch = Watch(plan, method, setup)
        folder = config.out or runs.new_folder(name)
        with runs.locked(folder), resumable(folder):
            if not (config.resume and (folder / runs.CONFIG).exists()):
                begin(plan, setup, folder)
            elif plan.extends:
                extend(folder, recipe.steps)
            plan.start.copy_to(folder)
            keep_sight(setup.data.profile.layout, folder)
            with archiving(setup.simulator, folder) if config.archive else nullcontext():
                began = supervise(
                    method, setup.simulator, folder, total, unit, config.checkpoint_seconds, began, watch
                )
            stack.close()  # so that the evaluation's copies have the memory
            return finish(plan, method, setup, folder, watch.level, began)


def begin(plan: Plan, setup: Setup, folder: Path) -> None:
    runs.require_empty(folder)
    goal = setup.data.profile.goal
    described = {
        **runs.describe(plan.recipe, plan.dataset),
        "earlier_datasets": plan.start.datasets,
        "inferred_goal": goal and str(goal),
        "goal_rule": RULE.dump_python(goal, mode="json"),
        "fitted_to_simulator": plan.fitted,
        "archive": plan.config.archive,
    }
    runs.write_json(folder / runs.CONFIG, plan.identity() | described)


def extend(folder: Path, steps: int) -> None:
    """Raise a run's budget. It is marked as unfinished first, so that a kill in between leaves it whole."""
    stored = runs.read_json(folder / runs.CONFIG)
    if (folder / runs.RESULT).exists():
        result = runs.read_json(folder / runs.RESULT)
        stored["earlier_results"] = [
            *stored.get("earlier_results", ()),
            {key: result.get(key) for key in KEPT},
        ]
        (folder / runs.RESULT).unlink()
    stored["recipe"]["steps"] = steps
    runs.write_json(folder / runs.CONFIG, stored)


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
    stored = {"archive": False, "env_kwargs": {}, "plugins": {}} | runs.read_json(folder / runs.CONFIG)
    recipe = RECIPE.validate_python(runs.stored_recipe(stored))
    for name, value in (plan.identity() | {"archive": plan.config.archive}).items():
        if value != stored.get(name):
            raise GpilError(f"{folder} holds another run: its {name} is {stored.get(name)}, not {value}")
    if runs.other_demos(stored, plan.dataset.id):
        raise GpilError(f"{folder} holds another run: {plan.dataset.id} has changed since it began")
    steps = plan.config.steps or recipe.steps
    if steps < recipe.steps:
        raise GpilError(
            f"{folder} has {recipe.steps} steps, not {steps}; --steps is its total, and can only grow"
        )
    if steps > recipe.steps and METHODS[plan.config.method][0] == "bc":
        raise GpilError("bc takes no steps in the simulator, so more of them cannot extend it")
    if steps > recipe.steps and (folder / runs.RESULT).exists() and not (folder / runs.CHECKPOINT).exists():
        raise GpilError(
            f"{folder} has kept no checkpoint to go on from; "
            f"start a new run from its models with --reward {folder} --policy {folder}"
        )
    return replace(plan, recipe=replace(recipe, steps=steps), begun=stored)


def finish(
    plan: Plan, method: Method, setup: Setup, folder: Path, level: bool, began: float
) -> dict[str, Any]:
    """Save the models, evaluate the saved policy, and write the result, which marks the run as finished."""
    config = plan.config
    save_policy(method.policy, folder)
    if isinstance(method, Proximity):
        save_reward(method.model, folder)
    scores = evaluate_run(folder, threads=setup.threads, task=plan.task, judge=judge_of(method, setup))
    mode = f"success signal {'on' if plan.success_signal else 'off'}"
    draw_curve(
        folder,
        f"{' '.join([config.method, *config.ablation])} on {plan.task.name}, {mode}",
        scores["success_rate"],
    )
    spent = {"env_steps": setup.simulator.steps, "wall_seconds": time.perf_counter() - began}
    runs.write_json(folder / runs.RESULT, plan.identity() | scores | spent | {"levelled_off": level})
    if not config.keep_checkpoint:
        (folder / runs.CHECKPOINT).unlink(missing_ok=True)
    if config.video:
        usual_steps = plan.dataset.steps / plan.dataset.episodes
        task = observing(plan.task, method.policy.spec.layout)
        trouble = video.record(load_policy(folder), task, usual_steps, folder / "video.gif")
        if trouble:
            print(trouble, file=sys.stderr)
    return {**runs.read_json(folder / runs.RESULT), "folder": str(folder)}
