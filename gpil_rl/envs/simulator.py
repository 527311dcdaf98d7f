"""Any Gymnasium vector environment as a source of true transitions, without its reward."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gpil_data.errors import GpilError, blamed
from gpil_data.layout import Layout
from gpil_models.data.rollouts import Rollout
from gpil_rl.envs.gym_api import as_numpy, autoreset_mode, reached_observations, success_flags
from gpil_rl.envs.spaces import Actions, check_observations

if TYPE_CHECKING:
    from gpil_models.data.archive import ArchiveWriter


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
        self.returns += np.where(valid, rewards, 0)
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
    """Steps `env` in any autoreset mode.

    Args:
        reveal_success: the success signal. If true, rollouts carry the flag, and success ends an episode
            unless `env.end_on_success` is false. If false, not even an ending may tell of success. With
            None, as in evaluation, episodes end as the environment ends them and the flag stays hidden.
    """

    def __init__(self, env: VectorEnv, layout: Layout, seed: int, reveal_success: bool | None = None) -> None:
        check_observations(env.single_observation_space, "the environment", layout, "the dataset")
        self.env, self.layout, self.reveal_success = env, layout, reveal_success
        self.count, self.actions = env.num_envs, Actions.of(env.single_action_space)
        self.mode, task = autoreset_mode(env), env.unwrapped
        self.ends_on_success = bool(reveal_success) and getattr(task, "end_on_success", True)
        self.monitor = Monitor(self.count, getattr(task, "judged_at_last_step", False))
        self.archive: ArchiveWriter | None = None
        self.steps = 0
        self.resetting = np.zeros(self.count, dtype=bool)
        # An environment that resets by itself cannot be stopped on success. It plays on, unseen, to its end.
        self.playing_on = np.zeros(self.count, dtype=bool)
        # Scattered, because Gymnasium gives its environments the seeds that follow this one.
        self.obs = self._reset(seed=int(np.random.default_rng(seed).integers(2**30)))
        # A simulator that cannot be saved resumes with new episodes.
        saved = ("env", "obs", "resetting", "monitor") if hasattr(env, "load_state_dict") else ()
        self.STATE = ("steps", "archive", *saved)

    def check_budget(self, budget: int) -> None:
        if budget < 2 * self.count:
            raise GpilError(f"{budget} steps are too few for {self.count} environments")

    def cut_episodes(self) -> None:
        """Count the running episodes as finished, and begin new ones."""
        self.monitor.record(np.zeros(self.count), None, self.monitor.lengths > 0, np.zeros(self.count, bool))
        self.obs = self._reset()
        self.resetting, self.playing_on = np.zeros((2, self.count), dtype=bool)

    def steps_left(self, budget: int) -> int:
        """How many more steps each environment can take."""
        return (budget - self.steps) // self.count

    def summary(self) -> dict[str, float]:
        return {"env_steps": self.steps, **self.monitor.summary()}

    def collect(self, act: Callable[[np.ndarray], np.ndarray], steps: int) -> Rollout:
        """Take `steps` steps in each environment; `act` maps packed observations to actions."""
        columns = map(np.stack, zip(*(self._step(act(self.obs)) for _ in range(steps)), strict=True))
        obs, actions, next_obs, terminated, truncated, valid, success = columns
        rollout = Rollout(
            obs=obs,
            actions=actions,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            success=success if self.reveal_success else None,
        )
        if self.archive:
            self.archive.add(rollout)
        return rollout

    def _reset(self, **arguments: Any) -> np.ndarray:
        with blamed():
            return self.layout.pack(as_numpy(self.env.reset(**arguments)[0]))

    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        obs, valid, taken = self.obs, ~(self.resetting | self.playing_on), self.actions.for_env(actions)
        with blamed():
            raw, rewards, terminated, truncated, info = as_numpy(self.env.step(taken))
        self.steps += int((~self.resetting).sum())
        terminated, truncated = np.array(terminated, dtype=bool), np.array(truncated, dtype=bool)
        ended = terminated | truncated
        flags = success_flags(info, ended)
        success = np.zeros_like(ended) if flags is None else flags & valid
        if self.ends_on_success:
            terminated |= success
        done = terminated | truncated

        reached = reached_observations(raw, info, ended, self.mode)
        next_obs = self.layout.pack(reached)
        self.obs = next_obs if reached is raw else self.layout.pack(raw)
        if self.mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
        if self.mode is not AutoresetMode.DISABLED:
            self.playing_on = (self.playing_on | done) & ~ended
        elif done.any():
            self.obs = self._reset(options={"reset_mask": done})
        if next_obs.dtype != np.uint8 and not (np.isfinite(next_obs).all() and np.isfinite(obs).all()):
            raise GpilError("the environment returned an observation that holds NaN or infinity")

        self.monitor.record(rewards, flags, done & valid, valid)
        if self.reveal_success is False and terminated.any():
            terminated, truncated = self._without_signal(terminated, truncated, success)
        return obs, actions, next_obs, terminated, truncated, valid, success

    def _without_signal(
        self, terminated: np.ndarray, truncated: np.ndarray, success: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The endings as a learner without the success signal may see them: only known failures terminate."""
        if (terminated & success & ~truncated).any():
            raise GpilError(
                "the environment ends its episodes on success, which would give a run without the success "
                "signal that signal; turn the signal on, or let episodes run to their time limit"
            )
        # With no flag, any termination may be a success. As a timeout, it is worth what would have followed.
        failed = terminated & ~truncated & self.monitor.has_flag
        return failed, (terminated | truncated) & ~failed
