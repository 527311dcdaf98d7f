"""How well `gpil label` ranks unmarked piles, beside two baselines. Episodes are recorded once, and kept.

python benchmarks/labelling/ranking.py states fetch-pick
python benchmarks/labelling/ranking.py datasets --successes ID... --failures ID...
"""

import tempfile
from dataclasses import replace

import numpy as np
import torch
import tyro
from piles import pile, pool, stored

from gpil_data import read_episodes
from gpil_models.rewards.metrics import auroc
from gpil_rl import label_dataset

SHARES = (0, 0.1, 0.3)


def by_length(episodes, good):
    """Shorter or longer is better, whichever does better."""
    steps = np.array([episode.steps for episode in episodes])
    return max(auroc(sign * steps[good], sign * steps[~good]) for sign in (1, -1))


def by_neighbours(episodes, good):
    """Mean distance to the nearest other last observations, with the best count and scaling for this pile."""
    ends = torch.tensor(np.array([episode.observations[-1].ravel() for episode in episodes])).double()
    found = []
    for rows in (ends, ends / (ends.std(dim=0) + 1e-6)):
        gaps = torch.cdist(rows, rows).sort().values[:, 1:]
        for count in (1, 8, len(rows) // 4):
            score = -gaps[:, :count].mean(dim=1).numpy()
            found.append(auroc(score[good], score[~good]))
    return max(found)


def report(name, kinds, seed, size):
    for share in SHARES:
        episodes, good = pile(kinds, share, size, np.random.default_rng(seed))
        with stored(episodes) as dataset_id, tempfile.TemporaryDirectory() as out:
            rows = label_dataset(dataset_id, out, seed=seed).episodes
        scores, called = np.array([(row["score"], row["verdict"] == "failure") for row in rows]).T
        line = f"{name}, seed {seed}, {share:.0%}: called {called[good].sum():.0f} of {good.sum()} successes"
        if share:
            line += (
                f" and {called[~good].sum():.0f} of {(~good).sum()} near misses failures; "
                f"AUROC {auroc(scores[good], scores[~good]):.3f}, length {by_length(episodes, good):.2f}, "
                f"neighbours {by_neighbours(episodes, good):.2f}"
            )
        print(line, flush=True)


def states(tasks: tuple[str, ...], /, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Piles of 100 episodes of a simulated task."""
    for task in tasks:
        for seed in seeds:
            report(task, pool(task, seed), seed, 100)


def datasets(
    successes: tuple[str, ...], failures: tuple[str, ...], seeds: tuple[int, ...] = (0, 1, 2)
) -> None:
    """Piles that are drawn from stored episodes, such as videos."""
    kinds = {
        kind: [replace(episode, success=None) for each in ids for episode in read_episodes(each)]
        for kind, ids in (("ok", successes), ("failed", failures))
    }
    for seed in seeds:
        report(successes[0], kinds, seed, 1000)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"states": states, "datasets": datasets})
