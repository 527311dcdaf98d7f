"""Any Gymnasium vector environment as a source of true transitions, without its reward."""

import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gpil_data.errors import GpilError, blamed
from gpil_data.layout import Layout
from gpil_models.data.rollouts import Rollout
from gpil_rl.envs.gym_api import (
    as_numpy,
    autoreset_mode,
    keep_final_observations,
    reached_observations,
    scattered,
    success_flags,
)
from gpil_rl.envs.spaces import Actions, check_observations

if TYPE_CHECKING:
    from gpil_models.data.archive import ArchiveWriter

COINCIDENCES = 20  # timeouts at which an episode may happen to jump to the next one's first state


def check_actions(learned: Actions, offered: Actions, name: str) -> None:
    """Refuse a policy that has `learned` other actions than those which the environment `name` takes."""

    def described(actions: Actions) -> str:
        centre, reach = actions.centre_and_reach()
        low, high = (", ".join(f"{x:.4g}" for x in ends) for ends in (centre - reach, centre + reach))
        return f"one of {actions.size} choices" if actions.discrete else f"({low}) to ({high})"

    if described(learned) != described(offered):
        raise GpilError(
            f"{name}'s actions are {described(offered)}, but the policy's are {described(learned)}"
        )


class Monitor:
    """Scores episodes by the task's own reward and success test. It reports to people, never to a method."""

    STATE = ("returns", "lengths", "succeeded", "has_flag", "flags_failures", "episodes")

    def __init__(self, count: int, judged_at_last_step: bool) -> None:
        self.judged_at_last_step = judged_at_last_step
        self.returns, self.lengths = np.zeros(count), np.zeros(count)
        self.succeeded = np.zeros(count, dtype=bool)
        self.has_flag = False
        self.flags_failures = False  # some environments give the flag only when it is true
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
            self.flags_failures = self.flags_failures or not flags.any()
            self.succeeded = (flags & valid) | (self.succeeded & (not self.judged_at_last_step))
        if done.any():
            table = np.column_stack([np.arange(len(done)), self.succeeded, self.returns, self.lengths])
            self.episodes.extend(table[done].tolist())
            self.returns[done] = self.lengths[done] = self.succeeded[done] = 0

    def summary(self) -> dict[str, float]:
        if not self.episodes:
            return {}
        _, success, total, length = np.mean(self.episodes, axis=0).tolist()
        earned = {"return": total} if np.isfinite(total) else {}
        return {**earned, "length": length, **({"success": success} if self.has_flag else {})}


class Simulator:
    """Steps `env` in any autoreset mode.

    Args:
        reveal_success: the success signal. If true, rollouts carry the flag, and success ends an episode
            unless `env.end_on_success` is false. If false, not even an ending may tell of success. With
            None, as in evaluation, episodes end as the environment ends them and the flag stays hidden.
    """

    def __init__(self, env: VectorEnv, layout: Layout, seed: int, reveal_success: bool | None = None) -> None:
        check_observations(env.single_observation_space, "the environment", layout, "the dataset")
        keep_final_observations(env)
        self.env, self.layout, self.reveal_success = env, layout, reveal_success
        self.count, self.actions = env.num_envs, Actions.of(env.single_action_space)
        self.mode, task = autoreset_mode(env), env.unwrapped
        self.ends_on_success = bool(reveal_success) and getattr(task, "end_on_success", True)
        self.monitor = Monitor(self.count, getattr(task, "judged_at_last_step", False))
        self.archive: ArchiveWriter | None = None
        self.steps = 0
        self.waiting_since: float | None = None  # on the monotonic clock, while the environment is at work
        self.coincidences: int | None = 0 if self.mode is AutoresetMode.SAME_STEP else None
        self.resetting = np.zeros(self.count, dtype=bool)
        # An environment that resets by itself cannot be stopped on success. It plays on, unseen, to its end.
        self.playing_on = np.zeros(self.count, dtype=bool)
        self.obs = self._reset(seed=scattered(seed))
        # A simulator that cannot be saved resumes with new episodes.
        saved = ("env", "obs", "resetting", "monitor") if hasattr(env, "load_state_dict") else ()
        self.STATE = ("steps", "archive", *saved)

    def restart(self, shortest: int = 1) -> None:
        """Begin new episodes. The running ones count as finished if they have lasted `shortest` steps."""
        monitor = self.monitor
        monitor.record(np.zeros(self.count), None, monitor.lengths >= shortest, np.zeros(self.count, bool))
        monitor.returns[:] = monitor.lengths[:] = monitor.succeeded[:] = 0
        self.obs = self._reset()
        self.resetting, self.playing_on = np.zeros((2, self.count), dtype=bool)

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
        return self.layout.pack(self._call(self.env.reset, **arguments)[0])

    def _call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        self.waiting_since = time.monotonic()
        with blamed():
            answer = as_numpy(method(*arguments, **named))
        self.waiting_since = None
        return answer

    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        obs, valid, taken = self.obs, ~(self.resetting | self.playing_on), self.actions.for_env(actions)
        raw, rewards, terminated, truncated, info = self._call(self.env.step, taken)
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
        if self.coincidences is not None and truncated.any():
            self._check_final(*(rows[truncated & ~terminated] for rows in (obs, next_obs, self.obs)))
        if self.mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
        if self.mode is not AutoresetMode.DISABLED:
            self.playing_on = (self.playing_on | done) & ~ended
        elif done.any():
            self.obs = self._reset(options={"reset_mask": done})
        if next_obs.dtype != np.uint8 and not (np.isfinite(next_obs).all() and np.isfinite(obs).all()):
            raise GpilError("the environment returned an observation that holds NaN or infinity")

        self.monitor.record(np.asarray(rewards, float), flags, done & valid, valid)
        if self.reveal_success is False and terminated.any():
            terminated, truncated = self._without_signal(terminated, truncated, success)
        return obs, actions, next_obs, terminated, truncated, valid, success

    def _check_final(self, before: np.ndarray, final: np.ndarray, first: np.ndarray) -> None:
        """Watch the timeouts until one shows a final observation that its reset has not overwritten."""
        if self.coincidences is None or (final != first).any():
            self.coincidences = None
            return
        self.coincidences += int((before != final).any(axis=1).sum())
        if self.coincidences >= COINCIDENCES:
            raise GpilError(
                "info['final_obs'] always shows the next episode's start; the environment's reset "
                "overwrites the array that its last step returned, so return a copy"
            )

    def _without_signal(
        self, terminated: np.ndarray, truncated: np.ndarray, success: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The endings as a learner without the success signal may see them: only known failures terminate."""
        if self.monitor.flags_failures and (terminated & success & ~truncated).any():
            raise GpilError(
                "the environment ends its episodes on success, which would give a run without the success "
                "signal that signal; turn the signal on, or let episodes run to their time limit"
            )
        # Unless failures are flagged, no ending is told from a success. A timeout is worth what would follow.
        failed = terminated & ~truncated & self.monitor.flags_failures
        return failed, (terminated | truncated) & ~failed
