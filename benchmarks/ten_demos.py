"""Train on ten demos of a Meta-World task, with no actions and no success signal.

python benchmarks/ten_demos.py NAME SEED [clean|noisy] [default|untrained|cloning]
"""

import sys

from gpil_data import build_dataset
from gpil_data.store import exists
from gpil_rl import TrainConfig, train

STYLES = {"clean": {}, "noisy": {"action_noise": 0.1, "run_on": (3, 12)}}
STEPS = {"clean": 50_000, "noisy": 100_000}
VARIANTS = {
    "default": {},
    "untrained": {"ablation": ("untrained",)},
    "cloning": {"set": ("td3.updates_per_step=0",)},
}


def run(name, seed, style="clean", variant="default", **options):
    """Each seed has demos of its own."""
    task, dataset = f"metaworld/{name}", f"ten/{name}-{style}-seed{seed}-v0"
    if not exists(dataset):
        build_dataset(task, episodes=10, seed=seed, actions=False, dataset_id=dataset, **STYLES[style])
    options = {"steps": STEPS[style], "success_signal": False, "video": False} | VARIANTS[variant] | options
    options["set"] = ("eval_episodes=50", *options.get("set", ()))
    return train(TrainConfig(task=task, dataset=dataset, seed=seed, **options))


if __name__ == "__main__":
    print(run(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])["success_rate"])
