"""Play an expert, and cut its episodes into demos."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Episode, flatten, nest
from gpil_data.errors import GpilError
from gpil_data.tasks.base import Task


@dataclass(frozen=True)
class DemoStyle:
    """How far the demos stray from a clean run that stops at its goal, as people's do."""

    action_noise: float = 0.0  # the standard deviation that is added to continuous actions
    run_on: tuple[int, int] = (0, 0)  # the fewest and the most steps that follow the goal

    def __post_init__(self) -> None:
        if not (0 <= self.action_noise < np.inf and 0 <= self.run_on[0] <= self.run_on[1]):
            raise GpilError("--action-noise is a number from 0, and --run-on the fewest and the most steps")

    def disturbed(self, actions: np.ndarray, space: gym.Space, rng: np.random.Generator) -> np.ndarray:
        if not self.action_noise:
            return actions.astype(space.dtype)
        if not isinstance(space, gym.spaces.Box):
            raise GpilError("--action-noise needs continuous actions")
        noisy = actions + rng.normal(0, self.action_noise, actions.shape)
        return noisy.clip(space.low, space.high).astype(space.dtype)

    def extra_steps(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.run_on[0], self.run_on[1] + 1, count)


CLEAN = DemoStyle()


def expert_batch(env: Task, rng: np.random.Generator, style: DemoStyle = CLEAN) -> list[Episode | None]:
    """One expert episode per environment of a built-in task; None where it failed."""
    obs = [env.reset(seed=int(rng.integers(2**63)))[0]]
    expert, extra = env.expert(rng), style.extra_steps(env.num_envs, rng)
    actions: list[np.ndarray] = []
    lengths = np.zeros(env.num_envs, dtype=int)
    while len(actions) < env.horizon and not env.idle.all():
        actions.append(style.disturbed(expert(obs[-1]), env.single_action_space, rng))
        next_obs, _, _, _, info = env.step(actions[-1])
        obs.append(next_obs)
        arrived = (lengths == 0) & env.demo_finished(next_obs, info["is_success"])
        lengths[arrived] = len(actions) + extra[arrived]
        env.idle[:] = (lengths > 0) & (lengths <= len(actions))
    all_obs, all_actions = np.stack(obs, axis=1), np.stack(actions, axis=1)
    return [Episode(all_obs[i, : n + 1], all_actions[i, :n]) if n else None for i, n in enumerate(lengths)]


def expert_episode(env: gym.Env, rng: np.random.Generator, style: DemoStyle) -> Episode | None:
    """The next episode of a suite's environment, which has an `expert(obs)`; None if it failed."""
    source: Any = env.unwrapped
    obs, actions, length, late = [env.reset()[0]], [], None, False
    while not late and len(obs) - 1 != length:
        actions.append(style.disturbed(source.expert(obs[-1]), env.action_space, rng))
        next_obs, _, _, late, info = env.step(actions[-1])
        obs.append(next_obs)
        if length is None and info["is_success"]:
            length = len(actions) + style.extra_steps(1, rng)[0]
    stacked = nest({key: np.stack([flatten(each)[key] for each in obs]) for key in flatten(obs[0])})
    return None if length is None else Episode(stacked, np.stack(actions))
