"""Try a user's environment for one episode before training, to find what would spoil the run later."""

from contextlib import closing
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.spaces import Actions, check_observations

LONGEST_UNREGISTERED = 2000  # steps within which an environment with no registered time limit must truncate


def check_time_limit(task: TaskSpec, steps: float) -> None:
    """Refuse an environment that has gone `steps` steps without a truncation, if that is too many."""
    registered = task.horizon
    if registered is None and steps >= LONGEST_UNREGISTERED:
        raise GpilError(
            f"{task.name} has no registered time limit and truncated no episode in {steps:.0f} steps, so its "
            "evaluation might never end; give it one with --max-episode-steps"
        )
    if registered is not None and steps > registered:
        raise GpilError(f"{task.name} does not truncate its episodes after its {registered} steps")


def check_dataset(space: gym.Space, task: str, dataset: DatasetInfo) -> Layout:
    layout = Layout.of(dataset.observation_space)
    check_observations(space, task, layout, dataset.id)
    return layout


@dataclass(frozen=True)
class Probe:
    has_flag: bool
    horizon: int
    actions: Actions


def probe(task: TaskSpec, dataset: DatasetInfo) -> Probe:
    """Check that an environment fits the dataset and has a time limit, and look for a success flag.

    The flag may come as late as an episode's last step.
    """
    horizon, rng = task.horizon, np.random.default_rng(0)
    with closing(make_env(task, 1)) as env:
        simulator = Simulator(env, check_dataset(env.single_observation_space, task.name, dataset), seed=0)
        monitor = simulator.monitor
        while True:
            step = simulator.collect(lambda _: simulator.actions.random(1, rng), 1)
            # A termination shows no limit: a trained policy may never meet it.
            if step.truncated.any() or (horizon and (step.done.any() or monitor.has_flag)):
                return Probe(monitor.has_flag, horizon or int(monitor.episodes[-1][-1]), simulator.actions)
            check_time_limit(task, simulator.steps)
