"""Gymnasium wrappers that give a proximity reward to any RL library."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gpil_data.episodes import map_leaves
from gpil_data.errors import GpilError
from gpil_data.layout import Observations
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.saving import load_reward
from gpil_rl.envs.gym_api import autoreset_mode, keep_final_observations, reached_observations
from gpil_rl.envs.spaces import check_observations


def model_for(space: gym.Space, reward: ProximityEnsemble | str | Path) -> ProximityEnsemble:
    model = reward if isinstance(reward, ProximityEnsemble) else load_reward(reward)
    check_observations(space, "the environment", model.profile.layout, "the reward")
    return model


def batch_of_one(obs: Observations) -> Observations:
    """A copy, since an environment may write its next observation into the same array."""
    return map_leaves(lambda array: np.array([array]), obs)


class ProximityReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces an environment's reward, which moves to `info["task_reward"]`. Endings stay as they are.

    Args:
        env: it must give the observations that the demos hold, so normalise outside this wrapper.
        reward: a model, or the folder of one.
    """

    def __init__(self, env: gym.Env, reward: ProximityEnsemble | str | Path) -> None:
        if isinstance(env, VectorEnv):
            raise GpilError("this is a vector environment, so wrap it in VectorProximityReward")
        recorded = reward if isinstance(reward, ProximityEnsemble) else str(reward)
        gym.utils.RecordConstructorArgs.__init__(self, reward=recorded, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self.model = model_for(env.observation_space, reward)
        self.before: Observations = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.before = batch_of_one(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        obs, task_reward, terminated, truncated, info = self.env.step(action)
        before, self.before = self.before, batch_of_one(obs)
        reward = float(self.model.reward(before, self.before)[0])
        return obs, reward, terminated, truncated, {**info, "task_reward": task_reward}


class VectorProximityReward(VectorWrapper):
    """`ProximityReward` for a vector environment in any autoreset mode, with one model call per step.

    An episode's last step is scored on its final observation, and a step spent on resetting earns 0.
    """

    def __init__(self, env: VectorEnv, reward: ProximityEnsemble | str | Path) -> None:
        if not isinstance(env, VectorEnv):
            raise GpilError("this is no Gymnasium vector environment; wrap single ones in ProximityReward")
        super().__init__(env)
        keep_final_observations(env)
        self.model, self.mode = model_for(env.single_observation_space, reward), autoreset_mode(env)
        self.before: Observations = None
        self.resetting = np.zeros(env.num_envs, dtype=bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        self.resetting[(options or {}).get("reset_mask", slice(None))] = False
        obs, info = self.env.reset(seed=seed, options=options)
        self.before = deepcopy(obs)
        return obs, info

    def step(self, actions: Any) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Step all N environments, and return the learned `[N]` rewards in place of theirs."""
        obs, task_rewards, terminated, truncated, info = self.env.step(actions)
        done = np.logical_or(terminated, truncated)
        rewards = self.model.reward(self.before, reached_observations(obs, info, done, self.mode))
        rewards = np.where(self.resetting, 0.0, rewards.astype(np.float64))
        self.before, self.resetting = deepcopy(obs), done & (self.mode is AutoresetMode.NEXT_STEP)
        info = {**info, "task_reward": task_rewards, "_task_reward": np.ones_like(done)}
        return obs, rewards, terminated, truncated, info
