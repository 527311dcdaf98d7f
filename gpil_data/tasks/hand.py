"""Hand Rotate: turn a block about the vertical on the palm of a Shadow Hand."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from gpil_data.tasks.base import Expert, Task, unbounded, unit_box
from gpil_data.tasks.physics import Physics, read_model
from gpil_data.tasks.trained import trained_expert

CONTROL_PERIOD = 0.04
JOINTS = 24
POSITION, ROTATION = slice(24, 27), slice(27, 31)  # the block's, in qpos
ON_PALM = 0.04
SETTLING_STEPS = 10
STORED_STARTS = 512


def hand_model(reduced: bool) -> mujoco.MjModel:
    spec = read_model("gymnasium_robotics", "envs/assets/hand/manipulate_block.xml")
    # The stock goal is a free body that falls for ever. It touches nothing, so it can be fixed for display.
    spec.delete(spec.joint("target:joint"))
    spec.body("target").pos = [1.15, 0.87, 0.17]
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR.value
    if reduced:
        spec.option.timestep, spec.option.tolerance = 0.008, 1e-4
        for joint in spec.joints:
            joint.frictionloss = 0
    return spec.compile()


def turned(quat: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """`[N, 4]` orientations after a turn about the world's z axis."""
    w, x, y, z = quat.T
    cos, sin = np.cos(angle / 2), np.sin(angle / 2)
    return np.column_stack([cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w])


class HandRotate(Task):
    """Observation: joint positions and velocities, block velocity and pose, three zeros, goal quaternion."""

    ends_on_success = True
    heavy = True
    reducible = True
    noises = (0.0, 0.25, 0.35, 0.5)
    demo_episodes = 10_000
    goal_slices = (slice(57, 61), slice(64, 68))
    goal_radius = 2 * np.sin(0.1 / 4)  # the distance between unit quaternions that are 0.1 rad apart

    def _build(self) -> tuple[gym.Space, gym.Space]:
        model = hand_model(self.reduced)
        self.substeps = round(CONTROL_PERIOD / model.opt.timestep)
        self.physics = Physics(model, self.num_envs, self.threads, ([1.06, 0.9, 0.16], 0.45, 70, -40))
        self.state, self.qpos, self.qvel = self.physics.state, self.physics.qpos, self.physics.qvel
        self.low, self.high = model.actuator_ctrlrange.T.copy()
        self.goal = np.zeros((self.num_envs, 4))
        # Settling costs as much as a whole demo, so reduced physics reuses starts once it has enough.
        self.starts = np.zeros((STORED_STARTS if self.reduced else 0, self.physics.nstate))
        self.starts_seen = np.zeros((), dtype=np.int64)
        return unbounded(68), unit_box(20)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.starts_seen[...] = 0
        return super().reset(seed=seed, options=options)

    def _reset(self, ids: np.ndarray) -> None:
        if self.reduced and self.starts_seen == STORED_STARTS:
            self.state[ids] = self.np_random.choice(self.starts, len(ids))
        else:
            self._settle(ids)
            kept = self.state[ids[: len(self.starts) - self.starts_seen]]
            self.starts[self.starts_seen : self.starts_seen + len(kept)] = kept
            self.starts_seen += len(kept)
        angle = self.np_random.uniform(np.pi / 3 - self.noise, np.pi / 2 + self.noise, len(ids))
        self.goal[ids] = turned(self.qpos[ids, ROTATION], angle)

    def _settle(self, ids: np.ndarray) -> None:
        """Drop the block on the palm, again wherever it falls off."""
        while len(ids):
            self.physics.restart(ids)
            yaw = self.np_random.uniform(-0.1 - self.noise, 0.1, len(ids))
            self.qpos[ids, ROTATION] = turned(self.qpos[ids, ROTATION], yaw)
            self.qpos[ids, POSITION] += self.np_random.normal(0, 0.005 * (1 + self.noise), (len(ids), 3))
            self.physics.ctrl[ids] = (self.low + self.high) / 2
            self.physics.advance(SETTLING_STEPS * self.substeps, ids)
            ids = ids[self.qpos[ids, POSITION][:, 2] <= ON_PALM]

    def _advance(self, actions: np.ndarray) -> None:
        self.physics.ctrl[:] = (self.low + self.high) / 2 + actions * (self.high - self.low) / 2
        self.physics.advance(self.substeps, np.flatnonzero(~self.idle))

    def _observe(self) -> np.ndarray:
        parts = [
            self.qpos[:, :JOINTS],
            self.qvel,
            self.qpos[:, JOINTS:],
            np.zeros((self.num_envs, 3)),
            self.goal,
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _error(self) -> np.ndarray:
        return 2 * np.arccos(np.clip((self.qpos[:, ROTATION] * self.goal).sum(axis=1), -1, 1))

    def _success(self) -> np.ndarray:
        return self._error() < 0.1

    def _reward(self, actions: np.ndarray, success: np.ndarray) -> np.ndarray:
        return -np.minimum(self._error(), 2.0)

    def expert(self, rng: np.random.Generator) -> Expert:
        return trained_expert("hand-rotate")

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        def show_goal(model: mujoco.MjModel, data: mujoco.MjData) -> None:
            model.body("target").quat = self.goal[index]

        return self.physics.draw(index, size, show_goal)

    def close_extras(self, **kwargs: Any) -> None:
        self.physics.close()

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Headings of the block and the goal, as points on the unit circle."""
        start, goal = (2 * np.arctan2(obs[:, w + 3], obs[:, w]) for w in (57, 64))
        return np.column_stack([np.cos(start), np.sin(start)]), np.column_stack([np.cos(goal), np.sin(goal)])
