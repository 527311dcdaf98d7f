"""The paper's six tasks. A task's module, and MuJoCo with it, loads only when the task is used."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from gpil_data.errors import GpilError
from gpil_data.tasks.base import SingleTask, Task

TASKS = {
    "navigation": ("navigation", "Navigation", 100),
    "maze2d": ("maze2d", "Maze2D", 400),
    "ant-reach": ("ant", "AntReach", 50),
    "fetch-pick": ("fetch", "FetchPick", 50),
    "fetch-push": ("fetch", "FetchPush", 60),
    "hand-rotate": ("hand", "HandRotate", 50),
}
"""Each built-in task's module, class and horizon. Its Gymnasium id is `gpil/CLASS-v0`."""
GYM_IDS = {f"gpil/{title}-v0": name for name, (_, title, _) in TASKS.items()}


def task_class(name: str) -> type[Task]:
    if name not in TASKS:
        raise GpilError(f"unknown task {name!r}; choose from {', '.join(TASKS)}")
    module, title, _ = TASKS[name]
    found: Any = load_env_creator(f"gpil_data.tasks.{module}:{title}")
    return found


def make_task(task: str, num_envs: int = 1, **options: Any) -> Task:
    """A batch of one of the six tasks. `Task` documents the options."""
    return task_class(task)(num_envs, **{"max_episode_steps": TASKS[task][2], **options})


def make_single(task: str, **options: Any) -> SingleTask:
    return SingleTask(make_task(task, autoreset_mode="Disabled", **options))


make_single.metadata = Task.metadata  # type: ignore[attr-defined]  # where gym.make looks for render modes

for gym_id, name in GYM_IDS.items():
    gym.register(
        gym_id,
        entry_point="gpil_data.tasks:make_single",
        vector_entry_point="gpil_data.tasks:make_task",
        max_episode_steps=TASKS[name][2],
        kwargs={"task": name},
    )
