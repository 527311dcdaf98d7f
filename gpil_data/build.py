"""Record a task's expert as a dataset."""

import hashlib
import json
from itertools import islice
from typing import Any

from tqdm import tqdm

from gpil_data.errors import GpilError
from gpil_data.store import DatasetInfo, require_free, write_dataset
from gpil_data.tasks.recording import CLEAN, DemoStyle
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec


def standard_id(
    task: TaskSpec,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    actions: bool = True,
    style: DemoStyle = CLEAN,
) -> str:
    """The id that a dataset gets unless one is given. It names whatever differs from the defaults."""
    task.check_level(coverage, noise)
    words = [f"coverage{100 * (coverage or 1):g}" if "coverage" in task.levels else "expert"]
    if noise not in (None, task.levels.get("noise")):
        words.append(f"noise{noise:g}")
    if episodes not in (None, task.demo_episodes):
        words.append(f"{episodes}episodes")
    if style.action_noise:
        words.append(f"actionnoise{style.action_noise:g}")
    if any(style.run_on):
        words.append(f"runon{style.run_on[0]}to{style.run_on[1]}")
    if task.env_kwargs:
        words.append(hashlib.sha256(json.dumps(task.env_kwargs, sort_keys=True).encode()).hexdigest()[:8])
    if seed:
        words.append(f"seed{seed}")
    if not actions:
        words.append("noactions")
    return f"gpil/{task.name}/{'-'.join(words).replace('.', '_')}-v0"


def build_dataset(
    task: str,
    *,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    actions: bool = True,
    action_noise: float = 0.0,
    run_on: tuple[int, int] = (0, 0),
    env_kwargs: dict[str, Any] | None = None,
    dataset_id: str | None = None,
    threads: int = 0,
) -> DatasetInfo:
    """Store successful expert episodes on unreduced physics. The defaults give the task's standard dataset.

    Args:
        action_noise: the standard deviation of noise on the expert's actions.
        run_on: the fewest and the most steps for which an episode goes on past its goal.
    """
    spec, style = resolve_task(task, noise, env_kwargs), DemoStyle(action_noise, run_on)
    if spec.demo_episodes is None:
        spec.registration()  # which refuses a misspelt name
        raise GpilError(f"{task} has no built-in expert; `gpil data import` reads demos of your own")
    default_id = standard_id(spec, coverage, noise, episodes, seed, actions, style)
    require_free(dataset_id or default_id)
    count = spec.demo_episodes if episodes is None else episodes
    if count < 1 or seed < 0:
        raise GpilError(f"a dataset needs at least one episode and a seed from 0; got {count} and {seed}")
    asked = {"coverage": coverage, "noise": noise}
    split = {name: level if asked[name] is None else asked[name] for name, level in spec.levels.items()}
    changes = {"action_noise": action_noise, "run_on": any(run_on) and run_on, "env_kwargs": env_kwargs}
    details = {"task": spec.name, "split": split, "seed": seed} | {k: x for k, x in changes.items() if x}
    ending = "that run on past" if any(run_on) else "cut at"

    demos, observation_space, action_space = spec.record(count, coverage, style, seed, threads)
    return write_dataset(
        dataset_id or default_id,
        tqdm(islice(demos, count), total=count, desc="demos", unit="episode", disable=None, leave=False),
        observation_space,
        action_space if actions else None,
        description=f"Successful expert episodes of {spec.name}, {ending} the goal. Rewards are zero.",
        details=details,
    )
