"""Ant Reach: run to a goal on a half circle five metres away."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from gpil_data.tasks.base import Expert, Task, unbounded, unit_box, with_columns
from gpil_data.tasks.physics import Physics, read_model
from gpil_data.tasks.trained import trained_expert

STANDING = np.array([0, 0, 0.55, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1])
MARKER = slice(15, 17)  # the goal marker's xy in qpos
GOAL, OFFSET = slice(13, 15), slice(130, 132)  # in an observation
MARKER_RADIUS = 0.3
DISTANCE = 5.0


def ant_model(reduced: bool) -> mujoco.MjModel:
    spec = read_model("gymnasium", "envs/mujoco/assets/ant.xml")
    spec.option.timestep = 0.02
    if reduced:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
        spec.option.tolerance = 1e-4
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND.value
    marker = spec.worldbody.add_body(name="marker", pos=[0, 0, MARKER_RADIUS])
    marker.add_freejoint()
    marker.add_geom(size=[MARKER_RADIUS, 0, 0], mass=0.6, rgba=[0.9, 0.1, 0.1, 1])
    for geom in spec.geoms:
        geom.solref, geom.solimp[:3] = [0.02, 1], [0.8, 0.8, 0.01]
    # MuJoCo fills in contact forces only when a sensor needs them.
    spec.body("torso").add_site(name="imu")
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu"
    )
    return spec.compile()


def expert_view(obs: np.ndarray) -> np.ndarray:
    """What the expert steers by: the ant's pose and velocity, and the direction of the goal."""
    direction = obs[..., OFFSET] / np.linalg.norm(obs[..., OFFSET], axis=-1, keepdims=True).clip(min=0.5)
    return np.concatenate([obs[..., :13], obs[..., 20:34], direction], axis=-1)


class AntReach(Task):
    """Observation: qpos without the torso's xy, qvel, clipped contact forces, goal - torso xy."""

    ends_on_success = False
    reducible = True
    noises = (0.0, 0.01, 0.03, 0.05)
    demo_episodes = 1000
    goal_radius = 0.5
    metadata = {**Task.metadata, "render_fps": 10}

    def _build(self) -> tuple[gym.Space, gym.Space]:
        self.physics = Physics(ant_model(self.reduced), self.num_envs, self.threads, ([0, 2, 0], 15, 90, -50))
        self.state, self.qpos, self.qvel = self.physics.state, self.physics.qpos, self.physics.qvel
        self.physics.bind("cfrc_ext")
        self.contacts = np.zeros((self.num_envs, 90))
        self.goal = np.zeros((self.num_envs, 2))
        return unbounded(132), unit_box(8)

    def _reset(self, ids: np.ndarray) -> None:
        rng, count = self.np_random, len(ids)
        angle = rng.uniform(0, np.pi, count)
        self.physics.restart(ids)
        self.qpos[ids, :15] = STANDING + self.noise * rng.uniform(-1, 1, (count, 15))
        self.qvel[ids, :14] = rng.uniform(-0.005, 0.005, (count, 14))
        self.qpos[ids, MARKER] = DISTANCE * np.column_stack([np.cos(angle), np.sin(angle)])
        if self.noise:  # the marker's whole pose gets it too, and the goal is where the marker starts
            self.qpos[ids, 15:] += self.noise * rng.uniform(-1, 1, (count, 7))
        self.goal[ids] = self.qpos[ids, MARKER]
        self.contacts[ids] = 0

    def _advance(self, actions: np.ndarray) -> None:
        self.physics.ctrl[:] = actions
        self.physics.advance(5, np.flatnonzero(~self.idle))
        np.clip(self.physics.cfrc_ext.reshape(self.num_envs, -1), -1, 1, out=self.contacts)

    def _observe(self) -> np.ndarray:
        parts = [self.qpos[:, 2:], self.qvel, self.contacts, self.goal - self.qpos[:, :2]]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _distance(self) -> np.ndarray:
        return np.linalg.norm(self.goal - self.qpos[:, :2], axis=1)

    def _success(self) -> np.ndarray:
        return self._distance() < self.goal_radius

    def _reward(self, actions: np.ndarray, success: np.ndarray) -> np.ndarray:
        effort = 0.005 * (actions**2).sum(axis=1) + 0.0005 * (self.contacts**2).sum(axis=1)
        return 1 - self._distance() / DISTANCE - effort

    @classmethod
    def goal_reached(cls, obs: np.ndarray) -> np.ndarray:
        return np.linalg.norm(obs[:, OFFSET], axis=1) < cls.goal_radius

    @classmethod
    def aimed_at(cls, obs: np.ndarray, others: np.ndarray) -> np.ndarray:
        torso, goal = cls.start_and_goal(obs)[0], cls.start_and_goal(others)[0]
        return with_columns(with_columns(obs, GOAL, goal), OFFSET, goal - torso)

    def expert(self, rng: np.random.Generator) -> Expert:
        act = trained_expert("ant-reach")
        return lambda obs: 0.85 * act(expert_view(obs))  # at full strength it runs past more goals

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        return self.physics.draw(index, size, lambda model, data: None)

    def close_extras(self, **kwargs: Any) -> None:
        self.physics.close()

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return obs[:, GOAL] - obs[:, OFFSET], obs[:, GOAL]
