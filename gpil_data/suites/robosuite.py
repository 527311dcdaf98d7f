"""robosuite's tasks (Zhu et al., 2020), observed and controlled as in robomimic's files."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.suites.base import Suite
from gpil_data.tasks.base import unbounded

KEYS = ("object", "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")  # robomimic's usual states
DEFAULTS = {"robots": "Panda", "control_freq": 20, "hard_reset": False, "seed": 0}
# The sparse reward is the public form of the success test.
FIXED = {"reward_shaping": False, "reward_scale": 1.0, "ignore_done": True, "use_camera_obs": False}


class RobosuiteEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(
        self, name: str, keys: tuple[str, ...] = KEYS, render_mode: str | None = None, **options: Any
    ) -> None:
        # It logs advice on import, and a line for every copy.
        logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
        import robosuite

        if name not in robosuite.ALL_ENVIRONMENTS:
            raise GpilError(f"robosuite has no task {name!r}; it has {', '.join(robosuite.ALL_ENVIRONMENTS)}")
        renders, self.render_mode = render_mode is not None, render_mode
        self.sim = robosuite.make(name, has_offscreen_renderer=renders, **FIXED, **DEFAULTS | options)
        shown = self._named(self.sim.reset())
        if missing := [key for key in keys if key not in shown]:
            raise GpilError(
                f"robosuite's {name} does not observe {', '.join(missing) or 'a plain array'}; import the "
                f"demos with --env robosuite/{name}, or with --keys from {', '.join(shown)}"
            )
        self.observation_space = gym.spaces.Dict({key: unbounded(shown[key].size) for key in keys})
        self.action_space = gym.spaces.Box(*np.array(self.sim.action_spec, np.float32))
        self.keys = keys

    def _named(self, obs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"object" if key == "object-state" else key: value for key, value in obs.items()}

    def _observe(self, obs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            key: np.ravel(x).astype(np.float32) for key, x in self._named(obs).items() if key in self.keys
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # in place, since its samplers share this generator
            self.sim.rng.bit_generator.state = self.np_random.bit_generator.state
        return self._observe(self.sim.reset()), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, _, _ = self.sim.step(action)
        return self._observe(obs), float(reward), False, False, {"is_success": bool(reward > 1 - 1e-6)}

    def expert(self, obs: dict[str, np.ndarray]) -> np.ndarray:
        """Lift: come down on the cube from above, close the fingers on it, and rise."""
        offset, opening = obs["object"][:3] - obs["robot0_eef_pos"], np.abs(obs["robot0_gripper_qpos"]).sum()
        aside, around = np.linalg.norm(offset[:2]), np.linalg.norm(offset) < 0.015
        move = (
            np.array([0, 0, 0.1])
            if around and opening < 0.065
            else offset + np.array([0, 0, min(0.08, 2 * aside)])
        )
        return np.array([*np.clip(15 * move, -1, 1), 0, 0, 0, 1 if around else -1])

    def render(self) -> Any:
        return self.sim.sim.render(256, 256, camera_name="agentview")[::-1]

    def close(self) -> None:
        self.sim.close()


@dataclass(frozen=True, eq=False)
class Robosuite(Suite):
    keys: tuple[str, ...] = KEYS
    env_class = RobosuiteEnv
    time_limit = 200

    @property
    def demo_episodes(self) -> int | None:
        return 50 if self.name == "robosuite/Lift" else None

    def observing(self, layout: Layout) -> Self:
        """Files hold whichever keys their makers chose."""
        keys = tuple("/".join(part.path) for part in layout.parts)
        return self if keys == self.keys else replace(self, keys=keys)

    def make(self, **kwargs: Any) -> gym.Env:
        return super().make(keys=self.keys, **kwargs)
