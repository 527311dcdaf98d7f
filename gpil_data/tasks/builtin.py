"""The paper's six tasks as a `TaskSpec`."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.tasks import TASKS, make_single, make_task, task_class
from gpil_data.tasks.base import Task
from gpil_data.tasks.recording import DemoStyle, expert_batch
from gpil_data.tasks.spec import GoalStructure, TaskSpec

BATCH = 250  # environments that record or evaluate at once


class BuiltIn(TaskSpec):
    needs_trial = False
    batched = True
    eval_envs = BATCH

    @property
    def kind(self) -> type[Task]:
        return task_class(self.name)

    @property
    def horizon(self) -> int:
        return self.max_episode_steps or TASKS[self.name][2]

    def make(self, **kwargs: Any) -> gym.Env:
        env = make_single(self.name, noise=self.noise, end_on_success=False, **kwargs)
        return gym.wrappers.TimeLimit(env, self.horizon)

    def make_batch(self, count: int, success_signal: bool, reduced: bool, threads: int) -> VectorEnv:
        return make_task(
            self.name,
            count,
            max_episode_steps=self.horizon,
            noise=self.noise,
            end_on_success=success_signal and self.kind.ends_on_success,
            reduced=reduced,
            threads=threads,
            autoreset_mode=AutoresetMode.SAME_STEP,
        )

    @property
    def default_signal(self) -> bool:
        return self.kind.ends_on_success

    @property
    def has_reduced_physics(self) -> bool:
        return self.kind.reducible

    @property
    def light_physics(self) -> bool:
        return not self.kind.heavy

    def goal_structure(self, layout: Layout) -> GoalStructure:
        if self.kind.goal_radius is None:
            raise GpilError(f"this method relabels goals, and {self.name} has no goal coordinates")
        return GoalStructure(self.kind.goal_reached, self.kind.aimed_at)

    @property
    def levels(self) -> dict[str, float]:
        kind = self.kind
        return {"coverage": kind.coverages[0]} if kind.coverages else {"noise": kind.noises[0]}

    def check_level(self, coverage: float | None, noise: float | None) -> None:
        if self.env_kwargs:
            raise GpilError(f"{self.name} takes no --env-kwargs; --coverage or --noise sets its level")
        if coverage is not None or noise is not None:
            self.kind.check_level(coverage, noise)

    @property
    def demo_episodes(self) -> int:
        return self.kind.demo_episodes

    def record(
        self, count: int, coverage: float | None, style: DemoStyle, seed: int, threads: int
    ) -> tuple[Iterator[Episode], gym.Space, gym.Space]:
        options = {"coverage": coverage, "noise": self.noise, "threads": threads}
        env = make_task(self.name, min(BATCH, count + 7), autoreset_mode="Disabled", **options)

        def demos() -> Iterator[Episode]:
            rng = np.random.default_rng(seed)
            while any(batch := expert_batch(env, rng, style)):
                yield from (episode for episode in batch if episode and env.demo_usable(episode.steps))
            raise GpilError(f"the {self.name} expert solved none of {len(batch)} episodes at this level")

        return demos(), env.single_observation_space, env.single_action_space
