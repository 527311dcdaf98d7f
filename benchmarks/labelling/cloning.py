"""Whether cleaning pays: clone a mixed pile, its cleaned copy, and a random cut with as many episodes.

    python benchmarks/labelling/cloning.py fetch-pick metaworld/assembly

The trainer stands for a user's own: a small network, a squared error, and equally many updates on any pile.
"""

import tempfile

import numpy as np
import torch
import tyro
from piles import pile, pool, stored
from torch import nn

from gpil_data import read_episodes
from gpil_data.tasks.resolve import resolve_task
from gpil_rl import label_dataset, write_cleaned

UPDATES, BATCH, WIDTH, RATE = 3000, 128, 128, 2e-3


def cloned(episodes, seed):
    torch.manual_seed(seed)
    rows = torch.tensor(np.concatenate([each.observations[:-1] for each in episodes])).float()
    actions = torch.tensor(np.concatenate([each.actions for each in episodes]))
    mean, spread, size = rows.mean(dim=0), rows.std(dim=0), actions.std(dim=0)
    spread = spread.clamp(min=0.2 * spread.mean())
    layers = nn.Linear(len(mean), WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    network = nn.Sequential(*layers, nn.Linear(WIDTH, len(size)))
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, UPDATES)
    for index in torch.randint(len(rows), (UPDATES, BATCH)):
        optimizer.zero_grad()
        nn.functional.mse_loss(network((rows[index] - mean) / spread), actions[index] / size).backward()
        optimizer.step()
        schedule.step()
    network.requires_grad_(False)
    return lambda obs: (size * network((torch.tensor(obs).float() - mean) / spread)).clamp(-1, 1).numpy()


def success_rate(env, act, seed, trials):
    """In percent. Policies of one seed meet the same starts, which are not the demos'."""
    solved = 0
    for trial in range(trials):
        obs, over = env.reset(seed=None if trial else 10_000 + seed)[0], False
        while not over:
            obs, _, ended, late, info = env.step(act(obs))
            solved, over = solved + info["is_success"], info["is_success"] or ended or late
    return 100 * solved / trials


def main(tasks: tuple[str, ...], /, seeds: tuple[int, ...] = (0, 1, 2), trials: int = 50) -> None:
    for task in tasks:
        env = resolve_task(task, None, {}).make()
        for seed in seeds:
            rng = np.random.default_rng(seed)
            episodes, _ = pile(pool(task, seed), 0.3, 100, rng)
            with stored(episodes) as dataset_id, tempfile.TemporaryDirectory() as out:
                label_dataset(dataset_id, out, seed=seed)
                cleaned = list(read_episodes(write_cleaned(out, f"{dataset_id}-cleaned-v0").id))
            cut = [episodes[at] for at in rng.permutation(len(episodes))[: len(cleaned)]]
            piles = {"all": episodes, "random cut": cut, "cleaned": cleaned}
            rates = {
                name: success_rate(env, cloned(each, seed), seed, trials) for name, each in piles.items()
            }
            print(f"{task}, seed {seed}, kept {len(cleaned)} of {len(episodes)}: {rates}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
