"""Fetch Pick and Fetch Push: carry or push a block across the table to a goal."""

from typing import Any, ClassVar

import gymnasium as gym
import mujoco
import numpy as np

from gpil_data.tasks.base import Expert, Task, unbounded, unit_box
from gpil_data.tasks.physics import Physics, place_site, read_model

CONTROL_PERIOD = 0.04
POINTING_DOWN = np.array([1.0, 0.0, 1.0, 0.0])
FINGERS = ("robot0:r_gripper_finger_joint", "robot0:l_gripper_finger_joint")
GRIPPER, BLOCK, GOAL = slice(0, 3), slice(3, 6), slice(13, 16)
UP = np.array([0.0, 0.0, 1.0])


def compile_model(spec: mujoco.MjSpec) -> mujoco.MjModel:
    model = spec.compile()
    model.eq_data[0, :7] = [0, 0, 0, 0, 0, 0, 1]  # the weld holds the gripper exactly at the mocap body
    model.geom_rgba[model.geom_bodyid == model.body("robot0:mocap").id, 3] = 0
    return model


def starting_pose(model: mujoco.MjModel, lift: float) -> mujoco.MjData:
    """Move the gripper over the table and let it settle, as the stock environment does."""
    data = mujoco.MjData(model)
    data.joint("robot0:slide0").qpos, data.joint("robot0:slide1").qpos = 0.405, 0.48
    data.joint("object0:joint").qpos[:3] = [1.25, 0.53, 0.4]
    mujoco.mj_forward(model, data)
    data.mocap_pos[0] = data.site("robot0:grip").xpos + np.array([-0.498, 0.005, lift - 0.431])
    data.mocap_quat[0] = POINTING_DOWN
    mujoco.mj_step(model, data, 200)
    return data


def reduce_model(spec: mujoco.MjSpec, pose: mujoco.MjData, timestep: float) -> None:
    """Take longer substeps, fix the base, and drop the head and every mesh but the gripper's."""
    spec.option.timestep, spec.option.tolerance = timestep, 1e-4
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND.value
    for geom in list(spec.geoms):
        if geom.name.endswith("_link") and "gripper" not in geom.name:
            spec.delete(geom)
    spec.body("robot0:base_link").pos = pose.body("robot0:base_link").xpos
    for name in ("slide0", "slide1", "slide2"):
        spec.delete(spec.joint(f"robot0:{name}"))
    for name in ("head_pan_link", "estop_link", "laser_link", "gripper_camera_link"):
        spec.delete(spec.body(f"robot0:{name}"))


class Fetch(Task):
    """Observation: gripper, block, block - gripper, right and left finger, block roll and pitch, goal."""

    ends_on_success = True
    reducible = True
    noises = (1.0, 1.25, 1.75, 2.0)
    demo_episodes = 1000
    goal_slices = (BLOCK, GOAL)
    goal_radius = 0.05
    model_file: ClassVar[str]
    grasps: ClassVar[bool]
    reduced_timestep: ClassVar[float]

    def _build(self) -> tuple[gym.Space, gym.Space]:
        spec = read_model("gymnasium_robotics", f"envs/assets/fetch/{self.model_file}")
        model = compile_model(spec)
        pose = starting_pose(model, lift=0.2 if self.grasps else 0.0)
        if self.reduced:
            reduce_model(spec, pose, self.reduced_timestep)
            model = compile_model(spec)
        joints = [pose.joint(model.joint(index).name) for index in range(model.njnt)]
        self.start_qpos = np.concatenate([joint.qpos for joint in joints])
        self.start_qvel = np.concatenate([joint.qvel for joint in joints])
        self.origin = np.append(pose.site("robot0:grip").xpos[:2], pose.site("object0").xpos[2])
        self.substeps = round(CONTROL_PERIOD / model.opt.timestep)
        self.fingers = [model.joint(name).qposadr[0] for name in FINGERS]

        self.physics = Physics(model, self.num_envs, self.threads, ([1.3, 0.75, 0.5], 0.95, 160, -22))
        self.state = self.physics.state
        wrist, block = self.physics.body("robot0:gripper_link"), self.physics.site("object0")
        self.sensed = [wrist.xpos, wrist.xquat, self.physics.site("robot0:grip").xpos, block.xpos, block.xmat]
        # Copies of `sensed`, which lags the state by a substep and so cannot be recomputed from it.
        self.readings = np.zeros((self.num_envs, 22))
        self.wrist, self.wrist_quat, self.gripper, self.block, self.block_frame = np.split(
            self.readings, [3, 7, 10, 13], axis=1
        )
        self.goal = np.zeros((self.num_envs, 3))
        return unbounded(16), unit_box(4 if self.grasps else 3)

    def _reset(self, ids: np.ndarray) -> None:
        spread = self.np_random.uniform([-0.05, 0], [0.05, 0.04], (2, len(ids), 2)) * self.noise
        block, goal = spread + np.array([0, 0.1])
        self.physics.restart(ids)
        self.physics.qpos[ids], self.physics.qvel[ids] = self.start_qpos, self.start_qvel
        self.physics.joint("object0:joint").qpos[ids, :2] = self.origin[:2] + block
        self.goal[ids] = self.origin + UP * (0.15 if self.grasps else 0.0)
        self.goal[ids, :2] += goal * [1, -1]
        self.physics.forward(ids, mujoco.mjtStage.mjSTAGE_POS.value)
        self._sense(ids)

    def _advance(self, actions: np.ndarray) -> None:
        physics = self.physics
        if self.grasps:  # the actuators come left, then right
            physics.ctrl[:] = physics.qpos[:, self.fingers[::-1]] + actions[:, 3:]
        physics.mocap_pos[:, 0] = self.wrist + 0.05 * actions[:, :3]
        physics.mocap_quat[:, 0] = self.wrist_quat + POINTING_DOWN
        physics.advance(self.substeps)
        if not self.grasps:
            physics.qpos[:, self.fingers] = 0
            physics.forward(None, mujoco.mjtStage.mjSTAGE_POS.value)
        self._sense(slice(None))

    def _sense(self, ids: np.ndarray | slice) -> None:
        self.readings[ids] = np.concatenate(self.sensed, axis=1)[ids]

    def _observe(self) -> np.ndarray:
        _, _, xz, _, _, yz, _, _, zz = self.block_frame.T
        tilt = np.stack([-np.arctan2(yz, zz), np.arctan2(xz, np.hypot(yz, zz))], axis=1)
        fingers = self.physics.qpos[:, self.fingers]
        parts = [self.gripper, self.block, self.block - self.gripper, fingers, tilt, self.goal]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _success(self) -> np.ndarray:
        return np.linalg.norm(self.block - self.goal, axis=1) < self.goal_radius

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        return self.physics.draw(index, size, place_site("target0", self.goal[index]))

    def close_extras(self, **kwargs: Any) -> None:
        self.physics.close()

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return obs[:, BLOCK][:, :2], obs[:, GOAL][:, :2]


def follow(errors: list[np.ndarray], phase: np.ndarray, tolerance: float) -> np.ndarray:
    """Steer by the current phase's position error, and move `phase` on where that error is small."""
    rows, stacked = np.arange(len(phase)), np.stack(errors)
    phase += (np.linalg.norm(stacked[phase, rows], axis=1) < tolerance) & (phase < len(errors) - 1)
    return np.clip(6 * stacked[phase, rows], -1, 1)


class FetchPick(Fetch):
    """Action: gripper displacement (3) and finger opening."""

    model_file = "pick_and_place.xml"
    grasps = True
    reduced_timestep = 0.008

    def expert(self, rng: np.random.Generator) -> Expert:
        """Hover over the block with open fingers, descend while closing them, carry it to the goal."""
        phase = np.zeros(self.num_envs, dtype=int)

        def act(obs: np.ndarray) -> np.ndarray:
            reach = obs[:, BLOCK] - obs[:, GRIPPER]
            move = follow([reach + 0.03 * UP, reach, obs[:, GOAL] - obs[:, BLOCK]], phase, 0.005)
            return np.column_stack([move, np.where(phase == 0, 0.05, -0.005)])

        return act


class FetchPush(Fetch):
    """Action: gripper displacement (3). The fingers stay shut."""

    model_file = "push.xml"
    grasps = False
    reduced_timestep = 0.005  # any longer, and a pushed block slides differently

    def expert(self, rng: np.random.Generator) -> Expert:
        """Rise, pass over the block, descend behind it, and steer it along the line to the goal."""
        phase = np.zeros(self.num_envs, dtype=int)
        above_start = self.gripper + 0.07 * UP

        def act(obs: np.ndarray) -> np.ndarray:
            gripper, block = obs[:, GRIPPER], obs[:, BLOCK]
            line = (obs[:, GOAL] - block) * [1, 1, 0]
            line /= np.linalg.norm(line, axis=1, keepdims=True) + 1e-9
            behind = block - 0.06 * line - gripper
            aside = behind - line * (behind * line).sum(axis=1, keepdims=True)
            errors = [above_start - gripper, behind + 0.07 * UP, behind, 0.15 * line + 2 * aside]
            return follow(errors, phase, 0.025)

        return act
