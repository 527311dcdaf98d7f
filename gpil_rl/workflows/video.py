"""A short GIF of a policy, wherever its task renders.

The environment is drawn in a process of its own: MuJoCo picks its GL backend on import, and a broken driver
can crash the interpreter, which must not cost the run. The policy stays here, so that process needs no torch.
"""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import ceil
from operator import itemgetter
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from gpil_data.episodes import map_leaves
from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_data.layout import Observations
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.batch import make_single
from gpil_rl.envs.filming import headless
from gpil_rl.envs.gym_api import as_numpy, success_flags
from gpil_rl.envs.subproc import Worker
from gpil_rl.envs.trial import try_out

EPISODES, HEIGHT = 3, 192
USUAL_FRAMES, MOST_FRAMES = 20, 100  # of an episode that is as long as a demo, and of any
Act = Callable[[Observations], np.ndarray]


class Camera:
    """One environment that renders. It takes and gives batches of one."""

    def __init__(self, task: TaskSpec, reseed: bool) -> None:
        self.vector = task.batched and task.needs_trial and task.env_spec.entry_point is None
        self.env: Any = (
            gym.make_vec(task.env_spec, render_mode="rgb_array")
            if self.vector
            else make_single(task, reseed, render_mode="rgb_array")
        )

    def fps(self) -> float:
        return self.env.metadata.get("render_fps") or 30

    def reset(self, seed: int | None) -> Observations:
        return self._batch(self.env.reset(seed=seed)[0])

    def step(self, actions: np.ndarray) -> tuple[Observations, bool]:
        """The next observation, and whether the episode is over or has succeeded."""
        taken = actions if self.vector else map_leaves(itemgetter(0), actions)
        obs, _, terminated, truncated, info = as_numpy(self.env.step(taken))
        done = np.atleast_1d(terminated | truncated)
        flags = (
            None if getattr(self.env.unwrapped, "judged_at_last_step", False) else success_flags(info, done)
        )
        return self._batch(obs), bool(done.any() or (flags is not None and flags.any()))

    def draw(self) -> np.ndarray:
        pixels = as_numpy(self.env.render())
        if pixels is None:
            raise GpilError("the environment draws nothing")
        image = Image.fromarray(np.asarray(pixels, np.uint8).reshape(np.shape(pixels)[-3:])).convert("RGB")
        return np.asarray(image.resize((max(1, image.width * HEIGHT // image.height), HEIGHT)))

    def close(self) -> None:
        self.env.close()

    def _batch(self, obs: Observations) -> Observations:
        return as_numpy(obs) if self.vector else map_leaves(lambda array: np.array([array]), obs)


def frames(camera: Worker, policy: Act, seed: int | None, stride: int) -> Iterator[np.ndarray]:
    obs = camera.call("reset", seed=seed)
    yield camera.call("draw")
    for _ in range(MOST_FRAMES):
        for _ in range(stride):
            obs, over = camera.call("step", actions=policy(obs))
            if over:
                break
        yield camera.call("draw")
        if over:
            return


def record(policy: Act, task: TaskSpec, usual_steps: float, path: Path, seed: int = 0) -> str | None:
    """Write episodes side by side. Returns why there is no video, if there is none."""
    variables = headless()
    stride = max(ceil(usual_steps / USUAL_FRAMES), ceil((task.horizon or 0) / MOST_FRAMES))
    try:
        with closing(Worker(partial(Camera, task, try_out(task).reseed), variables, quiet=True)) as camera:
            clips = [
                list(frames(camera, policy, None if index else seed, stride)) for index in range(EPISODES)
            ]
            duration = max(20, round(1000 * stride / camera.call("fps")))
    except (GpilError, pickle.PicklingError) as error:
        backend = (variables | os.environ).get("MUJOCO_GL", "")
        return (
            f"No video: the task gave no frames with render_mode='rgb_array', MUJOCO_GL={backend} ({error})"
        )
    panels = (
        np.hstack([clip[min(at, len(clip) - 1)] for clip in clips]) for at in range(max(map(len, clips)))
    )
    first, *rest = (Image.fromarray(panel).quantize(method=Image.Quantize.FASTOCTREE) for panel in panels)
    with replacing(path) as scratch:
        first.save(
            scratch, "GIF", save_all=True, append_images=rest, duration=[duration] * len(rest) + [800], loop=0
        )
    return None
