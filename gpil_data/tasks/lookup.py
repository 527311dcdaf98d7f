"""Find a Gymnasium id's registration, importing the package that makes it."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from gpil_data.errors import GpilError, blamed
from gpil_data.robotics import register_robotics

# The packages that register ids with these beginnings. Any other namespace is tried as a package's name.
PACKAGES = {
    "MiniGrid-": "minigrid",
    "BabyAI-": "minigrid",
    "dm_control/": "shimmy",
    "Meta-World/": "metaworld",
    "ALE/": "ale_py",
}


def registering_package(env_id: str) -> str:
    namespace = env_id.partition("/")[0] if "/" in env_id else ""
    guess = namespace if namespace.isidentifier() and find_spec(namespace) else ""
    return next((package for start, package in PACKAGES.items() if env_id.startswith(start)), guess)


def find_env_spec(task: str) -> EnvSpec:
    """Look up `Id` or `module:Id`. The module may lie in the working folder."""
    module, _, env_id = task.rpartition(":")
    if module and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if module := module or ("" if env_id in gym.registry else registering_package(env_id)):
        with blamed(f"importing {module}"):
            try:
                import_module(module)
            except ImportError as error:
                raise GpilError(f"cannot import {module!r} for the task {task}: {error}") from error
    if env_id not in gym.registry:
        register_robotics()
    try:
        return gym.spec(env_id)
    except gym.error.Error as error:
        raise GpilError(f"unknown task {task!r}; `gpil train --help` lists the kinds. {error}") from error


def prepared(spec: EnvSpec) -> EnvSpec:
    """Import an environment's code, and mend gymnasium-robotics if it builds on that."""
    stock = str(spec.entry_point).startswith("gymnasium_robotics")
    for entry_point in (spec.entry_point, spec.vector_entry_point):
        if isinstance(entry_point, str) and not stock:
            load_env_creator(entry_point)
    if stock or "gymnasium_robotics" in sys.modules:
        register_robotics()
    return spec


class Foreign(gym.Env):
    """Stands for an environment that Gymnasium's wrappers cannot hold, such as robosuite's Gym wrapper."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.observation_space, self.action_space = (
            inner,
            inner.observation_space,
            inner.action_space,
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.inner.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self.inner.step(action)

    def close(self) -> None:
        self.inner.close()


def create(creator: Callable[..., Any], **kwargs: Any) -> gym.Env:
    env = creator(**kwargs)
    odd = isinstance(env, gym.Env) and (env.metadata is None or not isinstance(env.unwrapped, gym.Env))
    return Foreign(env) if odd else env
