"""Maze2D: push a point mass through the medium maze and keep it at the goal."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from gpil_data.tasks.base import Expert, Task, covered, unbounded, unit_box
from gpil_data.tasks.paths import MOVES, best_moves, distances
from gpil_data.tasks.physics import Physics, place_site, read_model

LAYOUT = "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#..# ########"
WALLS = np.array([[cell == "#" for cell in row] for row in LAYOUT.split()])
FREE_CELLS = np.argwhere(~WALLS)
CENTRE = -0.2  # the middle of cell i lies at coordinate i - 0.2
ARRIVED = 0.1  # how near the expert comes to a waypoint before it takes the next


def maze_model() -> mujoco.MjModel:
    spec = read_model("gymnasium_robotics", "envs/assets/point/point.xml")
    for row, column in np.argwhere(WALLS) + CENTRE:
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=[row, column, 0.2],
            size=[0.5, 0.5, 0.2],
            contype=1,
            rgba=[0.7, 0.5, 0.3, 1],
        )
    spec.worldbody.add_site(name="goal", size=[0.2] * 3, rgba=[1, 0, 0, 0.7])
    return spec.compile()


class Maze2D(Task):
    """Observation: position, velocity and goal, each as (row, column). Action: two forces."""

    ends_on_success = False
    judged_at_last_step = True
    coverages = (1.0, 0.75, 0.5, 0.25)
    demo_episodes = 100
    goal_slices = (slice(0, 2), slice(4, 6))
    goal_radius = 0.5
    metadata = {**Task.metadata, "render_fps": 100}

    def _build(self) -> tuple[gym.Space, gym.Space]:
        shuffler = np.random.RandomState(123)
        self.start_cells = covered(FREE_CELLS, self.coverage, shuffler)
        self.goal_cells = covered(FREE_CELLS, self.coverage, shuffler)
        self.physics = Physics(maze_model(), self.num_envs, self.threads, ([3.3, 3.3, 0], 10.5, 180, -90))
        self.state = self.physics.state
        self.qpos, self.qvel, self.ctrl = self.physics.qpos, self.physics.qvel, self.physics.ctrl
        self.goal = np.zeros((self.num_envs, 2))
        return unbounded(6), unit_box(2)

    def _reset(self, ids: np.ndarray) -> None:
        rng, shape = self.np_random, (len(ids), 2)
        self.physics.restart(ids)
        self.qpos[ids] = rng.choice(self.start_cells, len(ids)) + rng.uniform(-0.1, 0.1, shape)
        self.qvel[ids] = rng.normal(0, 0.1, shape)
        self.goal[ids] = rng.choice(self.goal_cells, len(ids)) + rng.uniform(-0.1, 0.1, shape)

    def _advance(self, actions: np.ndarray) -> None:
        np.clip(self.qvel, -5, 5, out=self.qvel)
        self.ctrl[:] = actions
        self.physics.advance(1)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.qpos, self.qvel, self.goal], axis=1, dtype=np.float32)

    def _success(self) -> np.ndarray:
        return np.linalg.norm(self.qpos - self.goal, axis=1) <= self.goal_radius

    def demo_finished(self, obs: np.ndarray, success: np.ndarray) -> np.ndarray:
        return np.linalg.norm(obs[:, :2] - obs[:, 4:], axis=1) < ARRIVED

    def demo_usable(self, steps: int) -> bool:
        return steps >= 76

    def expert(self, rng: np.random.Generator) -> Expert:
        """A noisy PD controller that follows waypoints along the shortest path of cells."""
        last = np.rint(self.goal).astype(int)
        steps = distances(np.broadcast_to(WALLS, (self.num_envs, *WALLS.shape)), last)
        cell = np.rint(self.qpos).astype(int)
        waypoint = self.qpos.copy()

        def act(obs: np.ndarray) -> np.ndarray:
            position, velocity = obs[:, :2], obs[:, 2:4]
            arrived = np.linalg.norm(waypoint - position, axis=1) < ARRIVED
            onward = arrived & (cell != last).any(axis=1)
            cell[onward] += MOVES[best_moves(steps, cell)][onward]
            shifted = cell - rng.uniform(0, 0.2, cell.shape)
            waypoint[arrived] = np.where((cell == last).all(axis=1)[:, None], self.goal, shifted)[arrived]
            force = np.clip(10 * (waypoint - position) - velocity, -1, 1)
            return np.clip(force + rng.normal(0, 0.5, force.shape), -1, 1)

        return act

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        return self.physics.draw(index, size, place_site("goal", np.append(self.goal[index], 0)))

    def close_extras(self, **kwargs: Any) -> None:
        self.physics.close()

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return obs[:, :2], obs[:, 4:]
