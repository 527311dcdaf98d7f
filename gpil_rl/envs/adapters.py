"""Wrappers that bring a single environment to Gymnasium's conventions."""

import inspect
import random
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from gpil_data.episodes import SUCCESS_NAMES, map_leaves
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.gym_api import as_flags, as_numpy


def without_text(space: gym.Space) -> gym.Space:
    """Leave out the keys that hold no array, such as MiniGrid's mission."""
    if not isinstance(space, gym.spaces.Dict):
        return space
    kept = {key: without_text(part) for key, part in space.items() if not isinstance(part.sample(), str)}
    return gym.spaces.Dict(kept)


def select(space: gym.Space, obs: Any) -> Any:
    if not isinstance(space, gym.spaces.Dict):
        return obs
    return {key: select(part, obs[key]) for key, part in space.items()}


class Plain(gym.Wrapper):
    """Gives NumPy observations without text, and keeps only the success flag of each info.

    Batching the rest of an info takes time, and fails if it is ragged. A single environment that is a batch
    of one, as ManiSkill's are, loses that axis.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        single = getattr(env.unwrapped, "single_observation_space", env.observation_space)
        self.batch_of_one = single != env.observation_space and getattr(env.unwrapped, "num_envs", 0) == 1
        self.observation_space = without_text(single if self.batch_of_one else env.observation_space)

    def observation(self, obs: Any) -> Any:
        obs = as_numpy(select(self.observation_space, obs))
        return map_leaves(lambda array: array[0], obs) if self.batch_of_one else obs

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation(self.env.reset(**arguments)[0]), {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        names = [name for name in SUCCESS_NAMES if name in info][:1]
        flag = {name: bool(as_flags(name, info[name])) for name in names}
        reward = as_numpy(reward).item() if self.batch_of_one else reward
        return self.observation(obs), reward, bool(terminated), bool(truncated), flag


class PlayOn(gym.Wrapper):
    """Goes on after a success, whose ending would tell of it. It wraps a `Plain`."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, flag = self.env.step(action)
        return obs, reward, terminated and not any(flag.values()), truncated, flag


class Reseeded(gym.Wrapper):
    """Seeds an environment that ignores `reset(seed=...)`, in whatever other way it offers."""

    def __init__(self, task: TaskSpec, **kwargs: Any) -> None:
        super().__init__(task.make(**kwargs))
        self.task, self.kwargs = task, kwargs
        entry_point: Any = task.env_spec.entry_point
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        self.takes_seed = "seed" in task.env_spec.kwargs or "seed" in inspect.signature(creator).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            if self.takes_seed:
                self.env.close()
                self.env = self.task.make(**self.kwargs, seed=seed)
            elif callable(method := getattr(self.unwrapped, "seed", None)):
                method(seed)
            else:
                self.unwrapped.np_random = np.random.default_rng(seed)
                random.seed(seed)
                np.random.seed(seed)  # noqa: NPY002
        return self.env.reset(seed=seed, options=options)
