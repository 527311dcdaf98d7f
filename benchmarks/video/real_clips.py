"""Fit a reward to NAME/train-v0, and see how it orders the frames of each clip in NAME/test-v0.

python benchmarks/video/real_clips.py can [--seeds 0 1 2] [--backbone NAME]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro

from gpil_data import read_episodes
from gpil_models import load_reward
from gpil_models.rewards.metrics import trace, value_order_correlation
from gpil_rl.pretraining import pretrain_folder


def main(
    name: str, /, seeds: tuple[int, ...] = (0, 1, 2), backbone: str | None = None, set: tuple[str, ...] = ()
) -> None:
    """A reward sees one frame at a time, so a reversed clip ends as its first frame scores."""
    for seed in seeds:
        with TemporaryDirectory() as out:
            pretrain_folder(f"{name}/train-v0", Path(out), backbone=backbone, seed=seed, changes=set)
            reward = load_reward(out)
        curves = [trace(reward, episode).proximity for episode in read_episodes(f"{name}/test-v0")]
        orders = np.array([value_order_correlation(curve) for curve in curves])
        print(
            f"seed {seed}: correlation {orders.mean():.3f}, lowest {orders.min():.3f}; each {orders.round(2)}"
        )
        ends, halfway, starts = np.array([curve[[-1, len(curve) // 2, 0]] for curve in curves]).T
        print(f"  clips end at {ends.mean():.2f}, lowest {ends.min():.2f}")
        for change, values in ("frozen halfway", halfway), ("played backwards", starts):
            print(f"  {change}: {values.mean():.2f}, lower in {(values < ends).sum()} of {len(ends)}")


if __name__ == "__main__":
    tyro.cli(main)
