"""What the six tasks share: episode bookkeeping as a native Gymnasium vector environment."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gpil_data.errors import GpilError

# Maps a batch of observations to actions. One expert serves one batch of episodes, from their first step.
Expert = Callable[[np.ndarray], np.ndarray]


class Task(VectorEnv):
    """`num_envs` copies of a goal task, stepped as one batch.

    Args:
        num_envs: the batch size.
        max_episode_steps: the horizon. `make_task` and Gymnasium's registry fill in the paper's.
        coverage: the share of cells that starts and goals are drawn from, in the two mazes.
        noise: how widely resets scatter, in the other tasks. The default is the demos' level.
        end_on_success: whether success terminates an episode. The default follows the paper.
        reduced: use cheaper physics where the task has them. Meant for training, never for evaluation.
        threads: physics threads; 0 uses every core.
    """

    ends_on_success: ClassVar[bool]
    judged_at_last_step: ClassVar[bool] = False
    reducible: ClassVar[bool] = False  # whether `reduced` changes anything
    heavy: ClassVar[bool] = False  # whether even its reduced physics takes longer than learning from it
    # Exactly one of the two holds the paper's levels, with the demos' default first.
    coverages: ClassVar[tuple[float, ...]] = ()
    noises: ClassVar[tuple[float, ...]] = ()
    demo_episodes: ClassVar[int]
    # Where the achieved and the desired goal sit in an observation, and how near counts as success.
    goal_slices: ClassVar[tuple[slice, slice]]
    goal_radius: ClassVar[float | None] = None
    thread_safe = True  # so a learner may step it in another thread
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int,
        coverage: float | None = None,
        noise: float | None = None,
        end_on_success: bool | None = None,
        reduced: bool = False,
        threads: int = 0,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
    ) -> None:
        self.closed = True  # until it is built: Gymnasium 1.2 closes whatever it collects
        self.check_level(coverage, noise)
        self.num_envs = num_envs
        self.coverage = 1.0 if coverage is None else coverage
        self.noise = next(iter(self.noises), 0.0) if noise is None else noise
        self.end_on_success = self.ends_on_success if end_on_success is None else end_on_success
        self.reduced = reduced
        self.threads = threads
        self.horizon = max_episode_steps
        self.metadata = {**self.metadata, "autoreset_mode": AutoresetMode(autoreset_mode)}
        self.render_mode = render_mode
        self.elapsed = np.zeros(num_envs, dtype=np.int64)
        self.ended = np.zeros(num_envs, dtype=bool)
        # Environments whose next steps nobody will read, so that their physics may be skipped until a reset.
        self.idle = np.zeros(num_envs, dtype=bool)
        self.single_observation_space, self.single_action_space = self._build()
        self.closed = False
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    @classmethod
    def check_level(cls, coverage: float | None, noise: float | None) -> None:
        if coverage is not None and not cls.coverages:
            raise GpilError(f"{cls.__name__} varies by noise, not by coverage; its levels are {cls.noises}")
        if noise is not None and not cls.noises:
            raise GpilError(
                f"{cls.__name__} varies by coverage, not by noise; its levels are {cls.coverages}"
            )
        if coverage is not None and not 0.1 <= coverage <= 1:
            raise GpilError(f"coverage is a share from 0.1 to 1, such as 0.25; got {coverage:g}")
        if noise is not None and not 0 <= noise <= 2 * max(cls.noises):
            raise GpilError(f"{cls.__name__} takes noise from 0 to {2 * max(cls.noises):g}; got {noise:g}")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart((options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if actions.shape != self.action_space.shape:
            raise GpilError(f"expected actions of shape {self.action_space.shape}, got {actions.shape}")
        if not np.isfinite(actions).all():
            raise GpilError("the actions hold NaN or infinity")
        if isinstance(self.single_action_space, gym.spaces.Box):
            actions = np.clip(actions.astype(np.float64), -1.0, 1.0)
        self._advance(actions)
        self.elapsed += 1
        obs, success = self._observe(), self._success()
        reward = self._reward(actions, success)
        mode = self.metadata["autoreset_mode"]
        if mode is AutoresetMode.NEXT_STEP and self.ended.any():
            reward[self.ended], success[self.ended] = 0.0, False
            self._restart(self.ended.copy())
            obs = self._observe()
        terminated = success & self.end_on_success
        truncated = self.elapsed >= self.horizon
        self.ended[:] = done = terminated | truncated
        info: dict[str, Any] = {"is_success": success, "_is_success": np.ones_like(success)}
        if mode is AutoresetMode.SAME_STEP and done.any():
            info = {
                "is_success": success & ~done,
                "_is_success": ~done,
                "final_obs": obs,
                "_final_obs": done,
                "final_info": {"is_success": success & done, "_is_success": done},
                "_final_info": done,
            }
            self._restart(done)
            obs = self._observe()
        return obs, reward, terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self.draw(index) for index in range(self.num_envs))

    def state_dict(self) -> dict[str, Any]:
        """Everything that decides the next steps."""
        arrays = {name: array.copy() for name, array in self._arrays().items()}
        return {"rng": self.np_random.bit_generator.state, **arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.np_random.bit_generator.state = state["rng"]
        for name, array in self._arrays().items():
            array[...] = np.asarray(state[name])

    def _restart(self, mask: np.ndarray) -> None:
        self._reset(np.flatnonzero(mask))
        self.elapsed[mask] = 0
        self.ended[mask] = self.idle[mask] = False

    def _arrays(self) -> dict[str, np.ndarray]:
        """The live arrays that hold the task's state."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _reward(self, actions: np.ndarray, success: np.ndarray) -> np.ndarray:
        """The task's own reward, which only expert training reads."""
        return success.astype(np.float64)

    @classmethod
    def goal_reached(cls, obs: np.ndarray) -> np.ndarray:
        achieved, desired = cls.goal_slices
        return np.linalg.norm(obs[:, achieved] - obs[:, desired], axis=1) < cls.goal_radius

    @classmethod
    def aimed_at(cls, obs: np.ndarray, others: np.ndarray) -> np.ndarray:
        """`obs` as they would be if their goal were what `others` achieve."""
        achieved, desired = cls.goal_slices
        return with_columns(obs, desired, others[:, achieved])

    def demo_finished(self, obs: np.ndarray, success: np.ndarray) -> np.ndarray:
        """Which of the expert's episodes have reached the point where a demo is cut."""
        return success

    def demo_usable(self, steps: int) -> bool:
        return True

    def expert(self, rng: np.random.Generator) -> Expert:
        raise NotImplementedError

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        """One environment as an RGB picture `[size, size, 3]`."""
        raise NotImplementedError

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where episodes with these first observations start and aim, as two `[B, 2]` arrays to plot."""
        raise NotImplementedError

    def _build(self) -> tuple[gym.Space, gym.Space]:
        """Allocate the batch's state, and return one environment's observation and action spaces."""
        raise NotImplementedError

    def _reset(self, ids: np.ndarray) -> None:
        raise NotImplementedError

    def _advance(self, actions: np.ndarray) -> None:
        raise NotImplementedError

    def _observe(self) -> np.ndarray:
        raise NotImplementedError

    def _success(self) -> np.ndarray:
        raise NotImplementedError


class SingleTask(gym.Env):
    """A task at batch size one, as an ordinary Gymnasium environment."""

    metadata = Task.metadata

    def __init__(self, batch: Task) -> None:
        self.batch = batch
        self.render_mode = batch.render_mode
        self.metadata = {**self.metadata, "render_fps": batch.metadata["render_fps"]}
        self.judged_at_last_step = batch.judged_at_last_step
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        return self.batch.reset()[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, _, info = self.batch.step(np.asarray(action)[None])
        # Gymnasium's TimeLimit truncates, so that `gym.make(..., max_episode_steps=n)` is honoured.
        return (
            obs[0],
            float(reward[0]),
            bool(terminated[0]),
            False,
            {"is_success": bool(info["is_success"][0])},
        )

    def render(self) -> Any:
        return self.batch.draw(0)

    def close(self) -> None:
        self.batch.close()


def covered(cells: np.ndarray, coverage: float, rng: np.random.RandomState) -> np.ndarray:
    """The split rule of both mazes: shuffle the cells once and keep the first share, so that splits nest."""
    return cells[rng.permutation(len(cells))[: int(len(cells) * coverage)]]


def with_columns(rows: np.ndarray, columns: slice, values: np.ndarray) -> np.ndarray:
    changed = rows.copy()
    changed[..., columns] = values
    return changed


def unbounded(size: int) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)


def unit_box(size: int) -> gym.spaces.Box:
    return gym.spaces.Box(-1.0, 1.0, (size,), np.float32)
