"""What the suites share."""

from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError, blamed
from gpil_data.tasks.recording import DemoStyle, expert_episode
from gpil_data.tasks.spec import TaskSpec

MOST_FAILURES = 50  # of the expert, in a row


class Suite(TaskSpec):
    """A subclass names an environment that is built as `env_class(NAME, **env_kwargs)`.

    That environment reports `info["is_success"]`. If `demo_episodes` is set, it has an `expert(obs)`.
    """

    env_class: ClassVar[type[gym.Env]]
    time_limit: ClassVar[int]
    default_signal = True

    def registration(self) -> EnvSpec:
        suite, _, name = self.name.partition("/")
        if find_spec(suite) is None:
            raise GpilError(
                f"{self.name} needs an extra: in a clone of gpil, run "
                f"`pip uninstall -y mujoco mujoco-core mujoco-studio && pip install '.[{suite}]'`"
            )
        entry_point = f"{self.env_class.__module__}:{self.env_class.__name__}"
        return EnvSpec(suite, entry_point, max_episode_steps=self.time_limit, kwargs={"name": name})

    def record(
        self, count: int, coverage: float | None, style: DemoStyle, seed: int, threads: int
    ) -> tuple[Iterator[Episode], gym.Space, gym.Space]:
        with blamed():
            env = self.make()

        def demos() -> Iterator[Episode]:
            rng, failures = np.random.default_rng(seed), 0
            with closing(env), blamed():
                env.reset(seed=int(rng.integers(2**30, 2**31)))  # above every seed of a run
                while failures < MOST_FAILURES:
                    episode = expert_episode(env, rng, style)
                    failures = 0 if episode else failures + 1
                    if episode:
                        yield episode
            raise GpilError(f"the {self.name} expert solved none of {failures} episodes in a row")

        return demos(), env.observation_space, env.action_space
