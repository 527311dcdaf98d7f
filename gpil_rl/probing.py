"""Try a user's environment for one episode before training, to find what would spoil the run later."""

from contextlib import closing

import gymnasium as gym
import numpy as np

from gpil_data.episodes import flatten
from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo
from gpil_rl.conventions import check_observations
from gpil_rl.environments import find_spec, make_env
from gpil_rl.simulator import Simulator

LONGEST_UNREGISTERED = 2000  # steps within which an environment with no registered time limit must truncate


def check_time_limit(task: str, steps: float) -> None:
    """Refuse an environment that has gone `steps` steps without a truncation, if that is too many."""
    registered = find_spec(task).max_episode_steps
    if registered is None and steps >= LONGEST_UNREGISTERED:
        raise GpilError(
            f"{task} has no registered time limit and truncated no episode in {steps:.0f} steps, so its "
            "evaluation might never end; register it with max_episode_steps"
        )
    if registered is not None and steps > registered:
        raise GpilError(f"{task} does not truncate its episodes after its max_episode_steps of {registered}")


def check_dataset(space: gym.Space, task: str, dataset: DatasetInfo) -> Layout:
    layout = Layout.of(dataset.observation_space)
    check_observations(space, task, layout, dataset.id)
    ours, theirs = flatten(space), flatten(dataset.observation_space)
    for name in ("/".join(part.path) for part in layout.parts if part.kind == "image"):
        if (ours[name].dtype == np.uint8) != (theirs[name].dtype == np.uint8):
            raise GpilError(
                f"{task}'s images are {ours[name].dtype}, but {dataset.id}'s are {theirs[name].dtype}"
            )
    return layout


def reports_success(task: str, dataset: DatasetInfo) -> bool:
    """Whether an environment has a success flag, once it is found to fit the dataset and have a time limit.

    The flag may come as late as an episode's last step.
    """
    registered, rng = find_spec(task).max_episode_steps is not None, np.random.default_rng(0)
    with closing(make_env(task, 1)) as env:
        simulator = Simulator(env, check_dataset(env.single_observation_space, task, dataset), seed=0)
        while True:
            step = simulator.collect(lambda _: simulator.actions.random(1, rng), 1)
            # A termination shows no limit: a trained policy may never meet it.
            if step.truncated.any() or (registered and (step.done.any() or simulator.monitor.has_flag)):
                return simulator.monitor.has_flag
            check_time_limit(task, simulator.steps)
