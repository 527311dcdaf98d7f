"""From a task's name to its `TaskSpec`. Built-in tasks, suites and users' environments differ only here."""

from importlib import import_module
from typing import Any

from gpil_data.suites import SUITES
from gpil_data.tasks import GYM_IDS, TASKS
from gpil_data.tasks.builtin import BuiltIn
from gpil_data.tasks.spec import TaskSpec


def resolve_task(
    name: str,
    noise: float | None = None,
    env_kwargs: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
) -> TaskSpec:
    """`name` is a built-in task, `SUITE/NAME`, a Gymnasium id, or `module:Id`."""
    name, suite = GYM_IDS.get(name, name), name.partition("/")[0]
    kind = BuiltIn if name in TASKS else TaskSpec
    if suite in SUITES:
        kind = getattr(import_module(f"gpil_data.suites.{suite}"), SUITES[suite])
    return kind(name, noise, env_kwargs or {}, max_episode_steps)


def listing_order(name: str) -> tuple[int, str]:
    """The paper's tasks in its order, and then the rest by name."""
    return [*TASKS, name].index(name), name
