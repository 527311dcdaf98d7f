"""Shortest paths on batches of walled grids."""

import numpy as np

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def distances(walls: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Moves from every cell to the goal: `[N, H, W]` walls and `[N, 2]` goals give `[N, H, W]`."""
    steps = np.full(walls.shape, np.inf)
    steps[np.arange(len(goals)), *goals.T] = 0
    while True:
        nearest = np.min([np.roll(steps, move, axis=(1, 2)) for move in MOVES], axis=0)
        relaxed = np.where(walls, np.inf, np.minimum(steps, nearest + 1))
        if np.array_equal(relaxed, steps):
            return steps
        steps = relaxed


def best_moves(steps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For `[N, 2]` cells, the index in `MOVES` that leads towards each grid's goal."""
    around = cells[:, None] + MOVES
    return steps[np.arange(len(cells))[:, None], around[..., 0], around[..., 1]].argmin(axis=1)
