"""Make a vector environment for a built-in task or any Gymnasium id."""

import os
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from gpil_data.errors import GpilError
from gpil_data.robotics import register_robotics
from gpil_data.tasks import TASKS, make_task, task_class
from gpil_rl.simulator import success_flags


def available_cores() -> int:
    """The cores that this process may use, up to 8; batches are too small to keep more busy."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def find_spec(task: str) -> EnvSpec:
    """Look up `Id` or `module:Id`. The module may lie in the working folder."""
    module, _, name = task.rpartition(":")
    if module:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            import_module(module)
        except ImportError as error:
            raise GpilError(f"cannot import {module!r} for the task {task}: {error}") from error
    if name not in gym.registry or "gymnasium_robotics" in sys.modules:
        register_robotics()
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        raise GpilError(
            f"unknown task {task!r}: use {', '.join(TASKS)} or a Gymnasium id. {error}"
        ) from error


def default_success_signal(task: str) -> bool:
    """As in the paper for its tasks; otherwise on if the environment reports success."""
    if task in TASKS:
        return task_class(task).ends_on_success
    with closing(make_env(task, 1)) as env:
        env.reset(seed=0)
        return success_flags(env.step(env.action_space.sample())[4], 1) is not None


def make_env(
    task: str,
    count: int,
    *,
    noise: float | None = None,
    success_signal: bool = False,
    reduced: bool = False,
    threads: int = 1,
) -> VectorEnv:
    """`count` environments on the full start and goal distribution, spread over `threads` cores."""
    if task in TASKS:
        ends = success_signal and task_class(task).ends_on_success
        options = {"noise": noise, "end_on_success": ends, "reduced": reduced, "threads": threads}
        return make_task(task, count, autoreset_mode=AutoresetMode.SAME_STEP, **options)
    return gym.make_vec(find_spec(task), count)
