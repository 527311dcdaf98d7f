"""Meta-World's 50 tasks (Yu et al., 2019), with the goal observed and new positions in every episode."""

import warnings
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.suites.base import Suite
from gpil_data.tasks.base import unbounded, unit_box

REPEAT = 2  # simulator steps per action


@lru_cache(maxsize=16)
def drawn_layouts(key: str, seed: int) -> tuple[Any, ...]:
    """Meta-World draws 50 episodes' positions at a time, which takes it 50 resets. Checks repeat a seed."""
    import metaworld

    return tuple(metaworld.MT1(key, seed=seed).train_tasks)


class MetaWorldEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 40}

    def __init__(
        self, name: str, render_mode: str | None = None, antialias: bool = True, **options: Any
    ) -> None:
        import metaworld
        from metaworld.policies import ENV_POLICY_MAP

        self.key = name.removesuffix("-v3") + "-v3"
        if self.key not in metaworld.ALL_V3_ENVIRONMENTS:
            names = ", ".join(key.removesuffix("-v3") for key in metaworld.ALL_V3_ENVIRONMENTS)
            raise GpilError(f"Meta-World has no task {name!r}; it has {names}")
        view = {"camera_name": "corner", "width": 256, "height": 256}
        self.sim = metaworld.ALL_V3_ENVIRONMENTS[self.key](render_mode=render_mode, **view | options)
        self.sim.max_path_length = np.inf  # the time limit is a wrapper's
        # Shadows and reflections take four fifths of the time of a frame in software.
        self.sim.model.light_castshadow[:] = self.sim.model.mat_reflectance[:] = 0
        self.sim.model.vis.quality.offsamples *= antialias  # and smooth edges half of the rest
        self.policy, self.render_mode = ENV_POLICY_MAP[self.key](), render_mode
        self.observation_space, self.action_space = unbounded(39), unit_box(4)
        self.mujoco_renderer = self.sim.mujoco_renderer
        self.layouts: list[Any] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self.layouts:
            self.layouts = list(drawn_layouts(self.key, int(self.np_random.integers(2**32))))
        self.sim.set_task(self.layouts.pop())
        return self.sim.reset()[0].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, rewards, _, _, infos = zip(*(self.sim.step(action) for _ in range(REPEAT)), strict=True)
        success = any(info["success"] for info in infos)
        return obs[-1].astype(np.float32), float(sum(rewards)), False, False, {"is_success": success}

    def expert(self, obs: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # of actions that need clipping
            return self.policy.get_action(obs.astype(np.float64)).clip(-1, 1)

    def render(self) -> Any:
        return self.sim.render()[::-1, ::-1]  # its cameras hang upside down

    def close(self) -> None:
        self.sim.close()


class MetaWorld(Suite):
    env_class = MetaWorldEnv
    time_limit = 100
    demo_episodes = 50
