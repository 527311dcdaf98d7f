"""Fit a reward to NAME/train-v0, and score NAME/test-v0 against each kind of near miss.

    python benchmarks/video/near_misses.py fetch [--seeds 0 1 2] [--backbone NAME] [--failures ID]

film_fetch.py and film_metaworld.py make the datasets. Each cell is an AUROC and a gap.
"""

from itertools import cycle, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro

from gpil_data import read_episodes
from gpil_models import load_reward
from gpil_models.rewards.metrics import auroc
from gpil_rl.pretraining import pretrain_folder

FAULTS = "drop", "miss", "wrong"
SHIFT = 6  # pixels


def last_frames(dataset_id: str) -> np.ndarray:
    return np.stack([episode.observations[-1] for episode in read_episodes(dataset_id)])


def shifted(frames: np.ndarray) -> np.ndarray:
    """Along both axes, towards each corner in turn."""
    padded = np.pad(frames, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)], mode="edge")
    corners, (height, width) = cycle(product((0, 2 * SHIFT), repeat=2)), frames.shape[1:3]
    return np.stack(
        [x[y0 : y0 + height, x0 : x0 + width] for x, (y0, x0) in zip(padded, corners, strict=False)]
    )


def relit(frames: np.ndarray) -> np.ndarray:
    """A fifth darker and a fifth brighter in turn."""
    return (frames * np.resize([0.8, 1.2], (len(frames), 1, 1, 1))).clip(max=255).astype(np.uint8)


def main(
    name: str,
    /,
    seeds: tuple[int, ...] = (0, 1, 2),
    backbone: str | None = None,
    failures: str | None = None,
    set: tuple[str, ...] = (),
) -> None:
    ends = {kind: last_frames(f"{name}/{kind}-v0") for kind in ("test", *FAULTS)}
    print("clips:", {kind: len(frames) for kind, frames in ends.items()})
    for seed in seeds:
        with TemporaryDirectory() as out:
            options = {"backbone": backbone, "failures": failures, "seed": seed, "changes": set}
            pretrain_folder(f"{name}/train-v0", Path(out), **options)
            reward = load_reward(out)
        for view, change in ("as filmed", np.copy), ("shifted", shifted), ("relit", relit):
            good, *bad = (reward.proximity(change(frames)) for frames in ends.values())
            cells = (
                f"{k} {auroc(good, x):.3f} {good.mean() - x.mean():.2f}"
                for k, x in zip(FAULTS, bad, strict=True)
            )
            print(f"seed {seed}, {view:9}  successes end at {good.mean():.2f} | ", " | ".join(cells))


if __name__ == "__main__":
    tyro.cli(main)
