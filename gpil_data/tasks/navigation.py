"""Navigation: walk to a goal cell through four rooms whose doors move every episode."""

import gymnasium as gym
import numpy as np

from gpil_data.tasks.base import Expert, Task, covered
from gpil_data.tasks.paths import MOVES, best_moves, distances

SIZE = 19
MIDDLE = SIZE // 2
EMPTY, WALL, GOAL, PLAYER = range(4)
COLOURS = np.array([[245, 245, 245], [90, 90, 100], [40, 170, 70], [220, 50, 50]], dtype=np.uint8)

CLOSED_ROOMS = np.zeros((SIZE, SIZE), dtype=bool)
CLOSED_ROOMS[[0, MIDDLE, -1], :] = CLOSED_ROOMS[:, [0, MIDDLE, -1]] = True
ROOM_CELLS = np.argwhere(~CLOSED_ROOMS)


class Navigation(Task):
    """Observation: one-hot `[channel, x, y]` of empty, wall, goal and player. Actions: +x, +y, -x, -y."""

    ends_on_success = True
    coverages = (1.0, 0.75, 0.5, 0.25)
    demo_episodes = 250
    metadata = {**Task.metadata, "render_fps": 8}

    def _build(self) -> tuple[gym.Space, gym.Space]:
        self.cells = covered(ROOM_CELLS, self.coverage, np.random.RandomState(42))
        self.walls = np.zeros((self.num_envs, SIZE, SIZE), dtype=bool)
        self.player = np.zeros((self.num_envs, 2), dtype=np.int64)
        self.goal = np.zeros((self.num_envs, 2), dtype=np.int64)
        return gym.spaces.Box(0, 1, (4, SIZE, SIZE), np.uint8), gym.spaces.Discrete(4)

    def _reset(self, ids: np.ndarray) -> None:
        self.walls[ids] = CLOSED_ROOMS
        doors = self.np_random.integers(1, MIDDLE, (4, len(ids)))
        for half in (0, 1):
            self.walls[ids, MIDDLE, doors[half] + half * MIDDLE] = False
            self.walls[ids, doors[2 + half] + half * MIDDLE, MIDDLE] = False
        count = len(self.cells)
        start = self.np_random.integers(count, size=len(ids))
        self.player[ids] = self.cells[start]
        self.goal[ids] = self.cells[(start + self.np_random.integers(1, count, len(ids))) % count]

    def _advance(self, actions: np.ndarray) -> None:
        target = self.player + MOVES[actions]
        free = ~self.walls[np.arange(self.num_envs), *target.T]
        self.player[free] = target[free]

    def _observe(self) -> np.ndarray:
        obs = np.zeros((self.num_envs, 4, SIZE, SIZE), dtype=np.uint8)
        obs[:, EMPTY], obs[:, WALL] = ~self.walls, self.walls
        rows = np.arange(self.num_envs)
        for channel, cells in ((GOAL, self.goal), (PLAYER, self.player)):  # the player hides the goal
            obs[rows, :, cells[:, 0], cells[:, 1]] = np.arange(4) == channel
        return obs

    def _success(self) -> np.ndarray:
        return (self.player == self.goal).all(axis=1)

    def expert(self, rng: np.random.Generator) -> Expert:
        steps = distances(self.walls, self.goal)
        return lambda obs: best_moves(steps, self.player)

    def draw(self, index: int, size: int = 256) -> np.ndarray:
        cells = self._observe()[index].argmax(axis=0).T
        pixels = np.arange(size) * SIZE // size
        return COLOURS[cells[np.ix_(pixels, pixels)]]

    @staticmethod
    def start_and_goal(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.argwhere(obs[:, PLAYER])[:, 1:], np.argwhere(obs[:, GOAL])[:, 1:]
