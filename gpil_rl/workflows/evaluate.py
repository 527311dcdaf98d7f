"""How a policy is measured: fresh episodes on unreduced physics."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError, exit_as_error
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec
from gpil_models.rewards.judge import Judge, can_judge
from gpil_models.rewards.metrics import auroc
from gpil_models.rewards.saving import load_reward
from gpil_rl.algorithms.policy import FinalPolicy, load_policy
from gpil_rl.envs.checks import check_time_limit
from gpil_rl.envs.filming import observing, unfilmed
from gpil_rl.envs.make import make_env, most_copies
from gpil_rl.envs.simulator import Simulator, check_actions
from gpil_rl.envs.spaces import Actions, check_observations
from gpil_rl.presets import RECIPE
from gpil_rl.runs.folder import CONFIG, RESULT, read_json, stored_recipe
from gpil_rl.runs.metrics import METRICS, read_metrics
from gpil_rl.runtime import available_cores

EVALUATION_SEEDS = 1_000_000  # added to a run's seed, so that evaluation meets no training episode
Row = dict[str, Any]  # of an episode


def play(
    simulator: Simulator, policy: FinalPolicy, task: TaskSpec, episodes: int, judge: Judge | None
) -> Iterator[Row]:
    """Each environment plays a fixed number of episodes, so that short ones are not favoured."""
    count, monitor = simulator.count, simulator.monitor
    quota = (episodes + np.arange(count)) // count
    peaks, arrived, first_success = np.full(count, -np.inf), np.zeros(count, bool), np.zeros(count, int)
    while quota.any():
        step = simulator.collect(policy.act, 1)
        check_time_limit(task, monitor.lengths.max())
        first_success = np.where(monitor.succeeded & (first_success == 0), monitor.lengths, first_success)
        if judge:
            score, there = judge(step.next_obs[0])
            peaks = np.where(step.valid[0], np.maximum(peaks, score), peaks)
            arrived |= there & step.valid[0]
        while monitor.episodes:
            index, success, total, length = monitor.episodes.popleft()
            if quota[at := int(index)]:
                quota[at] -= 1
                row: Row = {"success": int(success), "return": total, "length": int(length)}
                row["steps_to_success"] = int(first_success[at] or length) if success else None
                yield row | ({"peak_score": float(peaks[at]), "arrived": int(arrived[at])} if judge else {})
            peaks[at], arrived[at], first_success[at] = -np.inf, False, 0


@exit_as_error()
def evaluate(
    policy: FinalPolicy,
    task: TaskSpec | str,
    episodes: int = 200,
    noise: float | None = None,
    seed: int = 0,
    threads: int = 1,
    envs: int | None = None,
    judge: Judge | None = None,
    rows: list[Row] | None = None,
) -> dict[str, Any]:
    """Play fresh episodes, and return `success_rate`, `mean_return` and `eval_episodes`.

    Args:
        envs: how many environments share the episodes.
        judge: adds `estimated_success`, the share of episodes that it takes to arrive, and `reward_auroc`.
        rows: a list to which a dict is added for each episode.
    """
    if episodes < 1 or seed < 0:
        raise GpilError(f"evaluation needs at least one episode and a seed from 0; got {episodes} and {seed}")
    spec = policy.policy.spec
    task = resolve_task(task) if isinstance(task, str) else task
    task = observing(task if noise is None else replace(unfilmed(task), noise=noise), spec.layout)
    count = min(episodes, envs or most_copies(task, task.eval_envs))
    with closing(make_env(task, count, threads=threads)) as env:
        check_observations(env.single_observation_space, task.name, spec.layout, "the policy")
        check_actions(spec.actions, Actions.of(env.single_action_space), task.name)
        simulator = Simulator(env, spec.layout, EVALUATION_SEEDS + seed)
        played = list(play(simulator, policy, task, episodes, judge))
    table, has_flag = (
        {name: np.array([row[name] for row in played]) for name in played[0]},
        simulator.monitor.has_flag,
    )
    total = float(table["return"].mean())
    scores: dict[str, Any] = {
        "task": task.name,
        "success_rate": float(table["success"].mean()) if has_flag else None,
        "mean_return": total if np.isfinite(total) else None,
        "eval_episodes": len(played),
    }
    if judge:
        won, peaks = table["success"] > 0, table["peak_score"]
        scores |= {
            "estimated_success": float(table["arrived"].mean()),
            "estimated_by": judge.basis,
            "arrival_score": judge.threshold,
            "reward_auroc": auroc(peaks[won], peaks[~won]),
        }
    if rows is not None:
        rows += (row if has_flag else row | {"success": None} for row in played)
    return scores


def stored_judge(folder: Path) -> Judge | None:
    """A finished run's, unless its reward needs code from a script or reads a backbone's features."""
    result = read_json(folder / RESULT) if (folder / RESULT).exists() else {}
    if "arrival_score" not in result or {"encoder", "reward"} & result["plugins"].keys():
        return None
    reward = load_reward(folder)
    return Judge(reward, result["arrival_score"]) if can_judge(reward) else None


def config_of(folder: Path) -> dict[str, Any]:
    """A pulled policy's names no task, and one that a script saved has none at all."""
    return {"seed": 0} | (read_json(folder / CONFIG) if (folder / CONFIG).exists() else {})


def task_of(config: dict[str, Any]) -> TaskSpec:
    return resolve_task(
        config["task"], config["noise"], config.get("env_kwargs"), config.get("max_episode_steps")
    )


def evaluate_run(
    folder: Path,
    episodes: int | None = None,
    seed: int | None = None,
    threads: int = 0,
    task: TaskSpec | None = None,
    judge: Judge | None = None,
    rows: list[Row] | None = None,
) -> dict[str, Any]:
    """Evaluate the policy in a run folder, by default as the run did."""
    config = config_of(folder)
    task = task or task_of(config)
    recipe = RECIPE.validate_python(stored_recipe(config) if "recipe" in config else {})
    own = task.name == config.get("task")
    scores = evaluate(
        load_policy(folder),
        task,
        recipe.eval_episodes if episodes is None else episodes,
        seed=config["seed"] if seed is None else seed,
        threads=threads or available_cores(),
        envs=(recipe.eval_envs or task.eval_envs) if own else None,
        judge=judge or stored_judge(folder),
        rows=rows,
    )
    # A flag that comes only on success may have shown in training alone.
    if scores["success_rate"] is None and own and (folder / METRICS).exists():
        scores["success_rate"] = 0.0 if any("success" in row for row in read_metrics(folder)) else None
    return scores
