"""A simulator whose `render()` is its observation, so that it can learn from videos."""

import os
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gpil_data.errors import GpilError, blamed
from gpil_data.importers.images import resized
from gpil_data.layout import Layout
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.adapters import Plain
from gpil_rl.envs.gym_api import as_numpy

PIXELS, STATE = "pixels", "state"  # the keys of a filmed observation that keeps the simulator's own
STRETCH = 0.05  # by which the shapes of the frames and of the demos may differ


def headless() -> dict[str, str]:
    """The environment variables with which MuJoCo renders where there is no display."""
    return {"MUJOCO_GL": "egl"} if sys.platform == "linux" and "DISPLAY" not in os.environ else {}


class Filmed(gym.ObservationWrapper):
    """Observes its frames at the size `shape`, and with `states` also what it observed before."""

    def __init__(self, env: gym.Env, shape: tuple[int, ...], states: bool = False) -> None:
        super().__init__(env)
        self.shape, self.states = shape, states
        pixels = gym.spaces.Box(0, 255, shape, np.uint8)
        both = gym.spaces.Dict({PIXELS: pixels, STATE: env.observation_space})
        self.observation_space = both if states else pixels

    def observation(self, obs: Any) -> Any:
        if (drawn := as_numpy(self.render())) is None:
            raise GpilError("the demos are videos, and the environment draws nothing to compare with them")
        frame = np.asarray(drawn, np.uint8).reshape(np.shape(drawn)[-3:])[..., :3]
        (high, wide), (height, width) = frame.shape[:2], self.shape[:2]
        if abs(np.log(high * width / (wide * height))) > STRETCH:
            raise GpilError(
                f"the environment draws frames {high} high and {wide} wide, and the videos are {height} by "
                f"{width}; give it the videos' camera with --env-kwargs"
            )
        frame = resized(frame, (height, width))
        return {PIXELS: frame, STATE: obs} if self.states else frame

    def own_viewer(self) -> Any:
        """Gymnasium's MuJoCo environments draw in whichever copy's OpenGL context was made last."""
        viewer = getattr(getattr(self.unwrapped, "mujoco_renderer", None), "viewer", None)
        if viewer is not None:
            viewer.make_context_current()
        return viewer

    def render(self) -> Any:
        self.own_viewer()
        return self.env.render()

    def close(self) -> None:
        if viewer := self.own_viewer():
            viewer.con.free()  # or else the garbage collector frees it in another copy's context
        super().close()


@dataclass(frozen=True, eq=False, kw_only=True)
class FilmedTask(TaskSpec):
    """The task `plain`, one `Filmed` environment at a time."""

    plain: TaskSpec
    shape: tuple[int, ...]
    states: bool
    batched = False

    @cached_property
    def env_spec(self) -> EnvSpec:
        return self.plain.env_spec if self.plain.needs_trial else EnvSpec(self.name, self.plain.make)

    @property
    def horizon(self) -> int | None:
        return self.plain.horizon

    @property
    def levels(self) -> dict[str, float]:
        return self.plain.levels

    def check_level(self, coverage: float | None, noise: float | None) -> None:
        self.plain.check_level(coverage, noise)

    def make(self, **kwargs: Any) -> gym.Env:
        env = Plain(self.plain.make(**kwargs | {"render_mode": "rgb_array"}))
        return Filmed(env, self.shape, self.states)


def unfilmed(task: TaskSpec) -> TaskSpec:
    return task.plain if isinstance(task, FilmedTask) else task


def observing(task: TaskSpec, layout: Layout, states: bool = False) -> TaskSpec:
    """The task as it gives the observations of a dataset or a policy: filmed, if they are a bare video.

    With `states`, a filmed task also gives its own observations.
    """
    first, *others = layout.parts
    if others or first.path or not first.is_camera or first.shape[2:] != (3,):
        return unfilmed(task).observing(layout)
    if isinstance(task, FilmedTask):
        same = (task.shape, task.states) == (first.shape, states)
        return task if same else replace(task, shape=first.shape, states=states)
    if task.needs_trial and task.env_spec.entry_point is None:  # a vector environment draws only as a whole
        return task
    for name, value in headless().items():
        os.environ.setdefault(name, value)
    with blamed(), closing(Plain(task.make())) as env:
        own = Layout.of(env.observation_space)
    if not own.is_vector:
        return task
    known = task.name, task.noise, task.env_kwargs, task.max_episode_steps
    return FilmedTask(*known, plain=task, shape=first.shape, states=states)
