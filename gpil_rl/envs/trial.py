"""Try two copies of an environment, to learn what one costs and whether it heeds its seed."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import psutil
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gpil_data.episodes import leaves
from gpil_data.errors import GpilError, blamed
from gpil_data.tasks.spec import TaskSpec
from gpil_rl.envs.batch import make_batch
from gpil_rl.envs.gym_api import as_numpy, scattered

FEW, MANY = 2, 24  # episodes that are compared at first, and before two seeds are called the same
STEPS = 3  # of each of those
SLOW = 3e-4  # seconds per step, above which a simulator costs more than a learner does


@dataclass(frozen=True)
class Trial:
    step_seconds: float = 0.0
    copy_bytes: int = 0
    reseed: bool = False  # whether it needs the `Reseeded` wrapper

    @property
    def slow(self) -> bool:
        return self.step_seconds > SLOW


def resident_bytes() -> int:
    """Of this process and its children, since a simulator may run in a process of its own."""
    process = psutil.Process()
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))


def openings(env: VectorEnv, seed: int, episodes: int, seconds: list[float]) -> list[bytes]:
    """What the first steps of some episodes show, under the same actions. It adds their times to a list."""
    space = batch_space(env.single_action_space, 1)
    space.seed(0)
    action, seen = space.sample(), []
    for episode in range(episodes):
        shown = contents(env.reset(seed=None if episode else seed)[0])
        for _ in range(STEPS):
            began = time.perf_counter()
            obs, _, terminated, truncated, _ = env.step(deepcopy(action))
            seconds.append(time.perf_counter() - began)
            shown += contents(obs)
            if terminated.any() or truncated.any():
                break
        seen.append(shown)
    return seen


def contents(obs: object) -> bytes:
    return b"".join(np.asarray(array).tobytes() for array in leaves(as_numpy(obs)))


def compare(make: Callable[[], VectorEnv], episodes: int) -> tuple[list[list[bytes]], float, int]:
    """The openings of two copies with different seeds, a step's time, and the second copy's memory."""
    seen, sizes, seconds = [], [], list[float]()
    with ExitStack() as copies:
        for seed in map(scattered, (0, 1)):  # the later checks take the first too
            seen.append(openings(copies.enter_context(closing(make())), seed, episodes, seconds))
            sizes.append(resident_bytes())
    # The lowest time, since other work on the machine can only add to it.
    return seen, min(seconds), max(0, sizes[1] - sizes[0])


@lru_cache(maxsize=8)
def try_out(task: TaskSpec) -> Trial:
    if not task.needs_trial:
        return Trial()

    def ignores_seed(reseed: bool) -> bool:
        (first, second), _, _ = compare(lambda: make_batch(task, reseed, 1), MANY)
        return first == second and len(set(first)) > 1  # or else it has one start, whatever the seed

    with blamed():
        (first, second), seconds, size = compare(lambda: make_batch(task, False, 1), FEW)
        reseed = first == second and ignores_seed(reseed=False)
        if reseed and (task.batched or ignores_seed(reseed=True)):
            raise GpilError(
                f"{task.name} plays the same episodes whatever its seed, so its copies and its evaluation "
                "would repeat each other; make reset(seed=...) seed it"
            )
    if reseed:
        print(f"{task.name} ignores reset(seed=...), so each copy is seeded in another way", file=sys.stderr)
    return Trial(seconds, size, reseed)
