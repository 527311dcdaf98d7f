"""Whether cleaning pays: clone a mixed pile, its cleaned copy, and a random cut with as many episodes.

python benchmarks/labelling/cloning.py fetch-pick metaworld/pick-place
"""

import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import tyro
from piles import pile, pool, stored

from gpil_data import read_episodes
from gpil_rl import TrainConfig, label_dataset, train, write_cleaned

EPOCHS = 150


def cloned(task, episodes, seed, trials):
    with stored(episodes) as dataset_id, tempfile.TemporaryDirectory() as out:
        config = TrainConfig(
            task=task,
            method="bc",
            dataset=dataset_id,
            seed=seed,
            out=Path(out),
            video=False,
            set=(f"eval_episodes={trials}", f"bc.epochs={EPOCHS}", "bc.validation=0"),
        )
        with redirect_stdout(None):
            return 100 * train(config)["success_rate"]


def main(tasks: tuple[str, ...], /, seeds: tuple[int, ...] = (0, 1, 2), trials: int = 50) -> None:
    for task in tasks:
        for seed in seeds:
            rng = np.random.default_rng(seed)
            episodes, _ = pile(pool(task, seed), 0.3, 100, rng)
            with stored(episodes) as dataset_id, tempfile.TemporaryDirectory() as out:
                label_dataset(dataset_id, out, seed=seed)
                cleaned = list(read_episodes(write_cleaned(out, f"{dataset_id}-cleaned-v0").id))
            cut = [episodes[at] for at in rng.permutation(len(episodes))[: len(cleaned)]]
            piles = {"all": episodes, "random cut": cut, "cleaned": cleaned}
            rates = (f"{name} {cloned(task, each, seed, trials):.0f}%" for name, each in piles.items())
            print(f"{task}, seed {seed}, kept {len(cleaned)} of {len(episodes)}:", *rates, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
