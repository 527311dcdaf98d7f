"""A task's own account of its goals. Only methods that declare `goal_structure` get it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.tasks import TASKS, task_class
from gpil_data.tasks.base import Task, with_columns
from gpil_rl.environments import find_spec, prepared


@dataclass(frozen=True)
class GoalStructure:
    reached: Callable[[np.ndarray], np.ndarray]
    """The true goal test of packed rows."""
    aimed_at: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """The first rows as they would be if their goal were what the second achieve."""


def goal_structure(task: str, layout: Layout) -> GoalStructure:
    if task in TASKS:
        kind: type[Task] = task_class(task)
        if kind.goal_radius is None:
            raise GpilError(f"this method relabels goals, and {task} has no goal coordinates")
        return GoalStructure(kind.goal_reached, kind.aimed_at)

    columns = {part.path: where for part, where in layout.columns}
    spec = prepared(find_spec(task))
    with closing(gym.make(spec) if spec.entry_point else gym.make_vec(spec)) as made:
        env: Any = made.unwrapped
    if not ({("achieved_goal",), ("desired_goal",)} <= columns.keys() and hasattr(env, "compute_reward")):
        raise GpilError(
            f"this method relabels goals, so {task} needs achieved_goal, desired_goal and compute_reward"
        )
    achieved, desired = columns["achieved_goal",], columns["desired_goal",]

    def reached(rows: np.ndarray) -> np.ndarray:
        goals = rows[:, desired]
        return env.compute_reward(rows[:, achieved], goals, {}) >= env.compute_reward(goals, goals, {})

    return GoalStructure(reached, lambda rows, others: with_columns(rows, desired, others[:, achieved]))
