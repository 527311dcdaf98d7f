"""What the parts of the benchmark share."""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from gpil_data import make_task
from gpil_data.tasks.physics import Physics
from gpil_rl import TrainConfig, train
from gpil_rl.runs.metrics import MetricsLog


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def seconds(job: Callable[[], object], at_least: float = 0.0) -> float:
    """The mean wall time of as many calls as fill `at_least` seconds."""
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < at_least:
        job()
        calls += 1
    return (time.perf_counter() - began) / calls


class PhysicsClock:
    """Adds up the wall time that the built-in tasks spend inside MuJoCo's steps, resets included."""

    def __enter__(self) -> "PhysicsClock":
        self.seconds, advance = 0.0, Physics.advance

        def timed(*arguments: Any) -> None:
            self.seconds += seconds(lambda: advance(*arguments))

        self.patch = patch.object(Physics, "advance", timed)
        self.patch.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.patch.stop()


def step_rates(task: str, count: int, reduced: bool = False) -> tuple[float, float]:
    """Steps per second of a vector environment under random actions, and of its physics alone."""
    env = make_task(task, count, reduced=reduced, autoreset_mode="SameStep")
    env.reset(seed=0)
    actions, steps = [env.action_space.sample() for _ in range(16)], []
    with PhysicsClock() as physics:
        each = seconds(lambda: steps.append(len(env.step(actions[len(steps) % 16])[0])), at_least=1)
    return count / each, sum(steps) / physics.seconds if physics.seconds else np.inf


@dataclass(frozen=True)
class Timing:
    result: dict[str, Any]
    rate: float  # steps, or for bc epochs, per second over all rounds but the first and the last
    physics_share: float  # of the same stretch


def timed_run(task: str, **options: Any) -> Timing:
    marks, write = [], MetricsLog.write

    def mark(log: MetricsLog, metrics: dict[str, float]) -> None:
        marks.append((metrics.get("env_steps") or metrics["epoch"], time.perf_counter(), physics.seconds))
        write(log, metrics)

    with (
        tempfile.TemporaryDirectory() as out,
        PhysicsClock() as physics,
        patch.object(MetricsLog, "write", mark),
    ):
        result = train(TrainConfig(task=task, out=Path(out), video=False, **options))
    # With overlap, the last round collects nothing, and would flatter the rate.
    work, wall, in_physics = np.subtract(marks[-2], marks[0])
    return Timing(result, work / wall, in_physics / wall)
