"""Train on demos that run on past their goal, with every column shuffled and in other units.

python benchmarks/rescaled.py fetch-pick|fetch-push|maze2d SEED [default|untrained|cloning]
"""

import sys
from unittest.mock import patch

import numpy as np

from gpil_data import build_dataset, import_arrays, load_demos
from gpil_data.build import standard_id
from gpil_data.store import exists
from gpil_data.tasks.recording import DemoStyle
from gpil_data.tasks.resolve import resolve_task
from gpil_rl import TrainConfig, train

RUN_ON = (3, 15)
VARIANTS = {
    "default": {},
    "untrained": {"ablation": ("untrained",)},
    "cloning": {"steps": 26_000, "set": ("ppo.epochs=0",)},
}


def run(name, seed, variant="default", **options):
    task = resolve_task(name)
    coverage, noise = (0.25, None) if name == "maze2d" else (None, 2.0)
    source = standard_id(task, coverage, style=DemoStyle(run_on=RUN_ON))
    if not exists(source):
        build_dataset(name, coverage=coverage, run_on=RUN_ON)
    demos, rng = load_demos(source), np.random.default_rng(seed)
    order, units = rng.permutation(demos.layout.size), 10 ** rng.uniform(-2, 2, demos.layout.size)

    def changed(rows):
        return (rows[:, order] * units).astype(np.float32)

    dataset = f"rescaled/{name}-seed{seed}-v0"
    if not exists(dataset):
        import_arrays(dataset, np.split(changed(demos.rows), np.cumsum(demos.lengths + 1)[:-1]))
    observe = task.kind._observe
    with patch.object(task.kind, "_observe", lambda env: changed(observe(env))):
        options |= {"noise": noise, "seed": seed, "success_signal": False, "video": False} | VARIANTS[variant]
        return train(TrainConfig(task=name, dataset=dataset, **options))


if __name__ == "__main__":
    print(run(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])["success_rate"])
