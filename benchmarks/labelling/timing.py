"""Times `gpil label` as a user types it, start-up included. The piles repeat a pool's episodes, with noise.

python benchmarks/labelling/timing.py fetch-pick
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import tyro
from piles import pile, pool, stored


def main(task: str, /, sizes: tuple[int, ...] = (100, 1000, 10_000)) -> None:
    rng = np.random.default_rng(0)
    recorded, _ = pile(pool(task, 0), 0.1, 100, rng)
    noise = 0.002 * np.concatenate([each.observations for each in recorded]).std(axis=0)
    for size in sizes:
        drawn = (recorded[at % len(recorded)] for at in range(size))
        episodes = [replace(each, observations=rng.normal(each.observations, noise)) for each in drawn]
        with stored(episodes) as dataset_id, tempfile.TemporaryDirectory() as out:
            before = os.times()
            command = [sys.executable, "-m", "gpil_rl", "label", dataset_id, "--out", out]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            _, _, user, system, wall = np.subtract(os.times(), before)
        print(f"{user + system:.1f} s of CPU, {wall:.1f} s in all. {printed.splitlines()[0]}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
