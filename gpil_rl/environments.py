"""Make a vector environment for a built-in task or any Gymnasium id."""

import sys
import time
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gpil_data.errors import GpilError
from gpil_data.robotics import register_robotics
from gpil_data.tasks import TASKS, make_task
from gpil_rl.simulator import SUCCESS_KEYS, success_flags
from gpil_rl.workers import SpreadVectorEnv

SLOW_STEP = 5e-5  # seconds; a faster environment costs more to talk to in another process than to step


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


class SuccessEnding(gym.Wrapper):
    """Ends episodes on success, or makes sure that the environment does not."""

    def __init__(self, env: gym.Env, end: bool) -> None:
        super().__init__(env)
        self.end = end

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # The rest of `info` is never read, and is slow to batch.
        flags = {"is_success": bool(info[key]) for key in SUCCESS_KEYS if key in info}
        return obs, reward, terminated or (self.end and any(flags.values())), truncated, flags


def make_single(task: str, end_on_success: bool) -> gym.Env:
    return SuccessEnding(gym.make(find_spec(task), disable_env_checker=True), end_on_success)


@dataclass(frozen=True)
class Probe:
    """What one step of a user's environment shows."""

    has_flag: bool
    step_seconds: float


def probe(task: str) -> Probe:
    env = make_env(task, 1)
    try:
        env.reset(seed=0)
        env.action_space.seed(0)
        seconds, has_flag = [], False
        for _ in range(PROBE_STEPS):
            action, began = env.action_space.sample(), time.perf_counter()
            _, _, terminated, truncated, info = env.step(action)
            seconds.append(time.perf_counter() - began)
            has_flag = success_flags(info, 1) is not None
            if (terminated | truncated).any() or (has_flag and len(seconds) > 5):
                break
        return Probe(has_flag, min(seconds))
    finally:
        env.close()


def make_env(
    task: str,
    count: int,
    *,
    noise: float | None = None,
    end_on_success: bool = False,
    reduced: bool = False,
    threads: int = 1,
) -> VectorEnv:
    """`count` environments on the full start and goal distribution, spread over `threads` cores."""
    if task in TASKS:
        options = {"noise": noise, "end_on_success": end_on_success, "reduced": reduced, "threads": threads}
        return make_task(task, count, autoreset_mode=AutoresetMode.SAME_STEP, **options)
    spec = find_spec(task)
    if spec.entry_point is None:
        return gym.make_vec(spec, count)
    return SyncVectorEnv(
        [partial(make_single, task, end_on_success)] * count, autoreset_mode=AutoresetMode.SAME_STEP
    )
