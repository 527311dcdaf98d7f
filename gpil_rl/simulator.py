"""Any Gymnasium vector environment as a source of true transitions, without its reward."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.tasks.base import Task
from gpil_models.rollouts import Rollout
from gpil_rl.policy import Actions

SUCCESS_KEYS = ("is_success", "success")


def success_flags(info: dict[str, Any], count: int) -> np.ndarray | None:
    """The flags in a vector environment's `info`, or None if it holds none."""
    found = [
        np.asarray(source[key]).reshape(count).astype(bool) & source.get(f"_{key}", True)
        for source in (info, info.get("final_info", {}))
        for key in SUCCESS_KEYS
        if key in source
    ]
    return np.any(found, axis=0) if found else None


class Monitor:
    """Scores episodes by the task's own reward and success test. It reports to people, never to a method."""

    STATE = ("returns", "lengths", "succeeded", "has_flag", "episodes")

    def __init__(self, count: int, judged_at_last_step: bool) -> None:
        self.judged_at_last_step = judged_at_last_step
        self.returns, self.lengths = np.zeros(count), np.zeros(count)
        self.succeeded = np.zeros(count, dtype=bool)
        self.has_flag = False
        self.last_rewards = np.zeros(count)
        # The latest finished episodes, as [environment, success, return, length].
        self.episodes: deque[list[float]] = deque(maxlen=max(100, count))

    def record(
        self, rewards: np.ndarray, flags: np.ndarray | None, done: np.ndarray, valid: np.ndarray
    ) -> None:
        self.last_rewards = rewards
        self.returns += rewards * valid
        self.lengths += valid
        if flags is not None:
            self.has_flag = True
            self.succeeded = (flags & valid) | (self.succeeded & (not self.judged_at_last_step))
        if done.any():
            table = np.column_stack([np.arange(len(done)), self.succeeded, self.returns, self.lengths])
            self.episodes.extend(table[done].tolist())
            self.returns[done] = self.lengths[done] = self.succeeded[done] = 0

    def summary(self) -> dict[str, float]:
        if not self.episodes:
            return {}
        _, success, total, length = np.mean(self.episodes, axis=0).tolist()
        return {"return": total, "length": length, **({"success": success} if self.has_flag else {})}


class Simulator:
    """Steps `env` in any autoreset mode. Rollouts carry the success flag only if `reveal_success` is set."""

    def __init__(self, env: VectorEnv, layout: Layout, seed: int, reveal_success: bool = False) -> None:
        found = Layout.of(env.single_observation_space)
        if [str(part) for part in found.parts] != [str(part) for part in layout.parts]:
            raise GpilError(f"the environment's observations are {found}, but the dataset's are {layout}")
        self.env, self.layout, self.reveal_success = env, layout, reveal_success
        self.count, self.actions = env.num_envs, Actions.of(env.single_action_space)
        self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        task = env.unwrapped
        self.monitor = Monitor(self.count, isinstance(task, Task) and task.judged_at_last_step)
        self.steps = 0
        self.resetting = np.zeros(self.count, dtype=bool)
        # Scattered, because Gymnasium gives its environments the seeds that follow this one.
        self.obs = layout.pack(env.reset(seed=int(np.random.default_rng(seed).integers(2**30)))[0])
        # A user's simulator cannot be saved, so on resuming it starts new episodes.
        self.STATE = ("steps", "env", "obs", "resetting", "monitor") if isinstance(env, Task) else ("steps",)

    def check_budget(self, budget: int) -> None:
        if budget < 2 * self.count:
            raise GpilError(f"{budget} steps are too few for {self.count} environments")

    def steps_left(self, budget: int) -> int:
        """How many more steps each environment can take."""
        return (budget - self.steps) // self.count

    def summary(self) -> dict[str, float]:
        return {"env_steps": self.steps, **self.monitor.summary()}

    def collect(self, act: Callable[[np.ndarray], np.ndarray], steps: int) -> Rollout:
        """Take `steps` steps in each environment; `act` maps packed observations to actions."""
        columns = map(np.stack, zip(*(self._step(act(self.obs)) for _ in range(steps)), strict=True))
        obs, actions, next_obs, terminated, truncated, valid, success = columns
        if not np.isfinite(next_obs).all():
            raise GpilError("the environment returned an observation that holds NaN or infinity")
        return Rollout(
            obs=obs,
            actions=actions,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            success=success if self.reveal_success else None,
        )

    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        obs, valid = self.obs, ~self.resetting
        raw, rewards, terminated, truncated, info = self.env.step(self.actions.for_env(actions))
        terminated, truncated = np.array(terminated, dtype=bool), np.array(truncated, dtype=bool)
        done, flags = terminated | truncated, success_flags(info, self.count)
        self.obs = next_obs = self.layout.pack(raw)
        if self.mode is AutoresetMode.NEXT_STEP:
            self.resetting = done
        elif done.any() and self.mode is AutoresetMode.SAME_STEP:
            next_obs = next_obs.copy()
            next_obs[done] = self._final_rows(info["final_obs"], done)
        elif done.any():
            self.obs = self.layout.pack(self.env.reset(options={"reset_mask": done})[0])
        self.steps += int(valid.sum())
        self.monitor.record(rewards, flags, done, valid)
        success = np.zeros_like(done) if flags is None else flags & valid
        return obs, actions, next_obs, terminated, truncated, valid, success

    def _final_rows(self, final: Any, done: np.ndarray) -> np.ndarray:
        """Gymnasium's wrappers give an object array of single observations, and native environments a batch."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return self.layout.pack(final)[done]
        space = self.env.single_observation_space
        return self.layout.pack(
            concatenate(space, list(final[done]), create_empty_array(space, int(done.sum())))
        )
