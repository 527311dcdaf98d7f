"""The paper's proximity map: what a reward makes of every place in a maze, with the goal held fixed."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gpil_data import GpilError, make_task
from gpil_data.tasks import GYM_IDS
from gpil_data.tasks.navigation import EMPTY, GOAL, PLAYER, WALL

if TYPE_CHECKING:  # a report needs torch only if it has a map to draw
    from gpil_models.rewards.proximity import ProximityEnsemble

# Three goal cells for each maze, as indices into its walls.
GOALS = {"navigation": ((4, 4), (14, 6), (12, 15)), "maze2d": ((1, 1), (3, 4), (6, 6))}
POINTS_PER_CELL = 8


def navigation_states(goal: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are free, and an observation with the player in each of those."""
    grid = make_task("navigation").reset(seed=0)[0][0]
    free = grid[WALL] == 0
    grid[EMPTY], grid[GOAL], grid[PLAYER] = free, 0, 0
    grid[:, *goal] = np.arange(4) == GOAL
    obs = np.repeat(grid[None], free.sum(), axis=0)
    x, y = np.nonzero(free)
    obs[np.arange(len(obs)), :, x, y] = np.arange(4) == PLAYER
    return free, obs


def maze2d_states(goal: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Which points of a fine grid are free, and an observation with the mass at rest on each of those."""
    from gpil_data.tasks.maze2d import CENTRE, WALLS

    free = ~WALLS.repeat(POINTS_PER_CELL, axis=0).repeat(POINTS_PER_CELL, axis=1)
    places = (np.argwhere(free) + 0.5) / POINTS_PER_CELL - 0.5 + CENTRE
    return free, np.hstack([places, np.zeros_like(places), np.broadcast_to(goal, places.shape)])


def proximity_map(reward: "ProximityEnsemble", task: str) -> Figure:
    """Proximity and uncertainty over `navigation` or `maze2d`, for three goals. Walls are grey."""
    task = GYM_IDS.get(task, task)
    if task not in GOALS:
        raise GpilError(f"proximity maps are drawn for {' and '.join(GOALS)}, not for {task}")
    states = navigation_states if task == "navigation" else maze2d_states
    pictures, stars = [], []
    for goal in GOALS[task]:
        free, obs = states(goal)
        picture = np.full((2, *free.shape), np.nan)
        picture[:, free] = reward.proximity(obs), reward.uncertainty(obs)
        if task == "navigation":  # indexed [x, y], and drawn as the task renders it
            pictures.append(picture.swapaxes(1, 2))
            stars.append(np.array(goal))
        else:
            pictures.append(picture)
            stars.append(np.argwhere(free)[np.linalg.norm(obs[:, :2] - goal, axis=1).argmin()][::-1])

    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    rows = zip(figure.subplots(2, len(stars)), np.stack(pictures, axis=1), strict=True)
    for (row, values), name, colours in zip(
        rows, ("proximity", "uncertainty"), ("viridis", "magma"), strict=True
    ):
        palette = colormaps[colours].with_extremes(bad="0.75")
        for axes, value, star in zip(row, values, stars, strict=True):
            image = axes.imshow(value, cmap=palette, vmin=np.nanmin(values), vmax=np.nanmax(values))
            axes.plot(*star, "*", color="red", markeredgecolor="white", markersize=12)
            axes.set_axis_off()
        figure.colorbar(image, ax=row, label=name)
    figure.suptitle(f"{task}: every position, for three goals (stars)", fontsize=10)
    return figure
