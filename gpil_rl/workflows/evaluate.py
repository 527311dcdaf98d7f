"""How a policy is measured: fresh episodes on unreduced physics."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError, exit_as_error
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec
from gpil_models.rewards.metrics import auroc
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.saving import load_reward
from gpil_rl.algorithms.policy import FinalPolicy, load_policy
from gpil_rl.envs.checks import check_time_limit
from gpil_rl.envs.make import make_env, most_copies
from gpil_rl.envs.simulator import Simulator
from gpil_rl.presets import METHODS, RECIPE
from gpil_rl.runs.folder import CONFIG, read_json, stored_recipe
from gpil_rl.runs.metrics import METRICS, read_metrics
from gpil_rl.runtime import available_cores

EVALUATION_SEEDS = 1_000_000  # added to a run's seed, so that evaluation meets no training episode


@exit_as_error()
def evaluate(
    policy: FinalPolicy,
    task: TaskSpec | str,
    episodes: int = 200,
    noise: float | None = None,
    seed: int = 0,
    threads: int = 1,
    envs: int | None = None,
    judge: ProximityEnsemble | None = None,
) -> dict[str, Any]:
    """Each environment plays a fixed number of episodes, so that short ones are not favoured.

    A `judge` also scores each episode, by the highest proximity that it reaches.
    """
    if episodes < 1 or seed < 0:
        raise GpilError(f"evaluation needs at least one episode and a seed from 0; got {episodes} and {seed}")
    layout = policy.policy.spec.layout
    task = (resolve_task(task) if isinstance(task, str) else task).observing(layout)
    task = task if noise is None else replace(task, noise=noise)
    count = min(episodes, envs or most_copies(task, task.eval_envs))
    quota, played = (episodes + np.arange(count)) // count, []
    peaks = np.zeros(count)
    with closing(make_env(task, count, threads=threads)) as env:
        simulator = Simulator(env, layout, EVALUATION_SEEDS + seed)
        monitor = simulator.monitor
        while quota.any():
            step = simulator.collect(policy.act, 1)
            if judge:
                peaks = np.maximum(peaks, judge.estimate(step.next_obs[0])[:, 0] * step.valid[0])
            check_time_limit(task, monitor.lengths.max())
            while monitor.episodes:
                index, *outcome = monitor.episodes.popleft()
                if quota[int(index)]:
                    quota[int(index)] -= 1
                    played.append([*outcome, peaks[int(index)]])
                peaks[int(index)] = 0
    success, total, _, _ = np.mean(played, axis=0).tolist()
    scores = {
        "task": task.name,
        "success_rate": success if monitor.has_flag else None,
        "mean_return": total if np.isfinite(total) else None,
        "eval_episodes": len(played),
    }
    if judge:
        won, _, _, best = np.transpose(played)
        scores["reward_auroc"] = auroc(best[won > 0], best[won == 0])
    return scores


def evaluate_run(
    folder: Path,
    episodes: int | None = None,
    noise: float | None = None,
    seed: int | None = None,
    threads: int = 0,
    task: TaskSpec | None = None,
) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    options = config["noise"], config.get("env_kwargs"), config.get("max_episode_steps")
    task = task or resolve_task(config["task"], *options)
    recipe = RECIPE.validate_python(stored_recipe(config))
    # Support tells nothing until it has been fitted to a learner's attempts.
    judges = recipe.reward == "support" and recipe.online.updates and recipe.td3.updates_per_step
    scores = evaluate(
        load_policy(folder),
        task,
        recipe.eval_episodes if episodes is None else episodes,
        noise,
        config["seed"] if seed is None else seed,
        threads or available_cores(),
        recipe.eval_envs or task.eval_envs,
        load_reward(folder) if judges and METHODS[config["method"]][0] == "proximity" else None,
    )
    # A flag that comes only on success may have shown in training alone.
    if scores["success_rate"] is None and (folder / METRICS).exists():
        scores["success_rate"] = 0.0 if any("success" in row for row in read_metrics(folder)) else None
    return scores
