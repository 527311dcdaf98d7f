"""What the toolkit knows of a task: how to make it, and what it can do."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.tasks.base import with_columns
from gpil_data.tasks.lookup import create, find_env_spec, prepared
from gpil_data.tasks.recording import DemoStyle


@dataclass(frozen=True)
class GoalStructure:
    """A task's own account of its goals. Only methods that declare `goal_structure` get it."""

    reached: Callable[[np.ndarray], np.ndarray]
    """The true goal test of packed rows."""
    aimed_at: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """The first rows as they would be if their goal were what the second achieve."""


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """Any Gymnasium id. The built-in tasks and the suites override what they can do besides.

    Nothing is imported until an environment is asked for, so a report can name a task that is not installed.
    """

    name: str
    noise: float | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None

    def __post_init__(self) -> None:
        self.check_level(None, self.noise)

    # Making it.

    def registration(self) -> EnvSpec:
        return find_env_spec(self.name)

    @cached_property
    def env_spec(self) -> EnvSpec:
        """The registration, with the user's changes."""
        spec = self.registration()
        limit = self.max_episode_steps or spec.max_episode_steps
        return replace(spec, kwargs=spec.kwargs | self.env_kwargs, max_episode_steps=limit)

    @property
    def horizon(self) -> int | None:
        return self.env_spec.max_episode_steps

    @property
    def batched(self) -> bool:
        """Whether `make_batch` works. Gymnasium cannot wrap a vector entry point as it would a single one."""
        spec = self.env_spec
        return spec.vector_entry_point is not None and not (spec.additional_wrappers and spec.entry_point)

    def make(self, **kwargs: Any) -> gym.Env:
        """One environment."""
        spec = prepared(self.env_spec)
        creator: Any = (
            load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        )
        return gym.make(replace(spec, entry_point=partial(create, creator)), **kwargs)

    def make_batch(self, count: int, success_signal: bool, reduced: bool, threads: int) -> VectorEnv:
        """A native vector environment, on up to `threads` cores and with `reduced` physics if it has them."""
        return gym.make_vec(prepared(self.env_spec), count)

    def observing(self, layout: Layout) -> Self:
        """This task, set to give the observations of a dataset or policy if it has a choice."""
        return self

    # How it is trained on and judged.

    @property
    def needs_trial(self) -> bool:
        """Whether its cost and conventions must be found out by trying it."""
        return True

    @property
    def default_signal(self) -> bool | None:
        """Whether training has the success signal by default. With None, it does if there is a flag."""
        return None

    @property
    def has_reduced_physics(self) -> bool:
        return False

    @property
    def light_physics(self) -> bool:
        """Whether its physics, once reduced, takes less time than learning from it."""
        return False

    @property
    def eval_envs(self) -> int:
        return 20

    def goal_structure(self, layout: Layout) -> GoalStructure:
        """From the interface of gymnasium-robotics' goal environments."""
        columns = {part.path: where for part, where in layout.columns}
        with closing(
            self.make() if self.env_spec.entry_point else self.make_batch(1, False, False, 1)
        ) as made:
            env: Any = made.unwrapped
        if not ({("achieved_goal",), ("desired_goal",)} <= columns.keys() and hasattr(env, "compute_reward")):
            raise GpilError(
                f"this method relabels goals, so {self.name} needs achieved_goal, desired_goal and "
                "compute_reward"
            )
        achieved, desired = columns["achieved_goal",], columns["desired_goal",]

        def reached(rows: np.ndarray) -> np.ndarray:
            goals = rows[:, desired]
            return env.compute_reward(rows[:, achieved], goals, {}) >= env.compute_reward(goals, goals, {})

        return GoalStructure(reached, lambda rows, others: with_columns(rows, desired, others[:, achieved]))

    # Its levels and its demos.

    @property
    def levels(self) -> dict[str, float]:
        """The default `coverage` or `noise`, if it varies by one."""
        return {}

    def check_level(self, coverage: float | None, noise: float | None) -> None:
        if coverage is not None or noise is not None:
            raise GpilError(f"{self.name} has no --coverage or --noise levels; see `gpil data split`")

    @property
    def demo_episodes(self) -> int | None:
        """The size of its standard dataset, or None if it has no expert."""
        return None

    def record(
        self, count: int, coverage: float | None, style: DemoStyle, seed: int, threads: int
    ) -> tuple[Iterator[Episode], gym.Space, gym.Space]:
        """Successful episodes of its expert, of which `count` will be read, and the two spaces."""
        raise NotImplementedError
