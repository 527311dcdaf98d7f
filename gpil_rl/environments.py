"""Make a vector environment for a built-in task or any Gymnasium id."""

import os
import pickle
import sys
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from gpil_data.episodes import SUCCESS_NAMES
from gpil_data.errors import GpilError
from gpil_data.robotics import register_robotics
from gpil_data.tasks import TASKS, make_task, task_class
from gpil_rl.conventions import blamed

WORTH_A_PROCESS = 1e-3  # seconds of stepping per batch; several times what a message to a worker costs


def available_cores() -> int:
    """The cores that this process may use, up to 8; batches are too small to keep more busy."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def find_spec(task: str) -> EnvSpec:
    """Look up `Id` or `module:Id`. The module may lie in the working folder."""
    module, _, name = task.rpartition(":")
    if module:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        with blamed(f"importing {module}"):
            try:
                import_module(module)
            except ImportError as error:
                raise GpilError(f"cannot import {module!r} for the task {task}: {error}") from error
    if name not in gym.registry:
        register_robotics()
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        raise GpilError(
            f"unknown task {task!r}: use {', '.join(TASKS)} or a Gymnasium id. {error}"
        ) from error


def prepared(spec: EnvSpec) -> EnvSpec:
    """Import an environment's code, and mend gymnasium-robotics if it builds on that."""
    stock = str(spec.entry_point).startswith("gymnasium_robotics")
    for entry_point in (spec.entry_point, spec.vector_entry_point):
        if isinstance(entry_point, str) and not stock:
            load_env_creator(entry_point)
    if stock or "gymnasium_robotics" in sys.modules:
        register_robotics()
    return spec


class FlagOnly(gym.Wrapper):
    """Keeps only the success flag of each info. Batching the rest takes time, and fails if it is ragged."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**arguments)[0], {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        flag = {name: bool(info[name]) for name in SUCCESS_NAMES if name in info}
        return obs, reward, terminated, truncated, flag


def make_batch(spec: EnvSpec, count: int) -> VectorEnv:
    """Single environments in this process. The caller resets them, so it can end an episode on success."""
    prepared(spec)
    return SyncVectorEnv([lambda: FlagOnly(gym.make(spec))] * count, autoreset_mode=AutoresetMode.DISABLED)


def step_seconds(spec: EnvSpec) -> float:
    """How long one step of one environment takes."""
    times = []
    with gym.make(prepared(spec)) as env:
        env.reset(seed=0)
        for _ in range(9):
            action, began = env.action_space.sample(), time.perf_counter()
            ended = any(env.step(action)[2:4])
            times.append(time.perf_counter() - began)
            if ended:
                env.reset()
    return float(np.median(times))


def make_own(spec: EnvSpec, count: int, threads: int) -> VectorEnv:
    """A user's environment. How it is spread changes no step, so the choice can rest on a timing."""
    if spec.vector_entry_point is not None:
        return gym.make_vec(prepared(spec), count)
    most = min(threads, count) if os.name == "posix" else 1
    processes = min(most, int(count * step_seconds(spec) / WORTH_A_PROCESS)) if most > 1 else 1
    if processes > 1:
        from gpil_rl.workers import Spread

        with suppress(pickle.PicklingError):  # its arguments hold something that cannot leave this process
            return Spread(partial(make_batch, spec), count, processes)
    return make_batch(spec, count)


def make_env(
    task: str,
    count: int,
    *,
    noise: float | None = None,
    success_signal: bool = False,
    reduced: bool = False,
    threads: int = 1,
) -> VectorEnv:
    """`count` environments on the full start and goal distribution, spread over up to `threads` cores."""
    if task in TASKS:
        ends = success_signal and task_class(task).ends_on_success
        options = {"noise": noise, "end_on_success": ends, "reduced": reduced, "threads": threads}
        return make_task(task, count, autoreset_mode=AutoresetMode.SAME_STEP, **options)
    if noise is not None:
        raise GpilError(f"--noise applies to the built-in tasks, not to {task}")
    spec = find_spec(task)
    with blamed():
        return make_own(spec, count, threads)
