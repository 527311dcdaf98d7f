"""Copies of a task in this process. Worker processes import this, so it loads no torch."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.adapters import Plain, PlayOn, Reseeded


def make_single(task: TaskSpec, reseed: bool, **kwargs: Any) -> gym.Env:
    return Plain(Reseeded(task, **kwargs) if reseed else task.make(**kwargs))


def make_batch(task: TaskSpec, reseed: bool, count: int, play_on: bool = False) -> VectorEnv:
    """Single environments are left for the caller to reset, so that it can end an episode on success."""
    if task.batched:
        return task.make_batch(count, success_signal=False, reduced=False, threads=1)

    def make() -> gym.Env:
        return PlayOn(make_single(task, reseed)) if play_on else make_single(task, reseed)

    return SyncVectorEnv([make] * count, autoreset_mode=AutoresetMode.DISABLED)
