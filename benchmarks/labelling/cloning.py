"""Whether cleaning pays: clone a mixed pile, its cleaned copy, and a random cut with as many episodes.

    python benchmarks/labelling/cloning.py metaworld/assembly --policy flow

The trainers stand for a user's own. `flow` samples chunks of actions, and `mean` regresses the next action.
"""

import tempfile
from typing import Literal

import numpy as np
import torch
import tyro
from piles import pile, pool, stored
from torch import nn

from gpil_data import read_episodes
from gpil_data.tasks.resolve import resolve_task
from gpil_models.nets.flow import Flow
from gpil_rl import label_dataset, write_cleaned

UPDATES, BATCH, CHUNK = 3000, 128, 8


def fit(network, rate, loss, rows, targets):
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, UPDATES)
    for index in torch.randint(len(rows), (UPDATES, BATCH)):
        optimizer.zero_grad()
        loss(rows[index], targets[index]).backward()
        optimizer.step()
        schedule.step()
    network.requires_grad_(False)


def regressed(rows, targets):
    layers = nn.Linear(rows.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    network = nn.Sequential(*layers, nn.Linear(128, targets.shape[1]))
    fit(network, 2e-3, lambda x, y: nn.functional.mse_loss(network(x), y), rows, targets)
    return network


def flowing(rows, targets):
    network = Flow(rows.shape[1], targets.shape[1], 96)
    fit(network, 4e-3, network.loss, rows, targets)
    return lambda x: network.sample(x, torch.randn(len(x), targets.shape[1]))


def cloned(episodes, policy, seed):
    """A function from an observation to the `[steps, A]` actions that follow it."""
    torch.manual_seed(seed)
    train, steps = (flowing, CHUNK) if policy == "flow" else (regressed, 1)
    rows = torch.tensor(np.concatenate([each.observations[:-1] for each in episodes])).float()
    chunks = [
        each.actions.take(np.arange(each.steps)[:, None] + np.arange(steps), axis=0, mode="clip")
        for each in episodes
    ]
    targets = torch.tensor(np.concatenate(chunks)).flatten(1)
    mean, spread, size = rows.mean(dim=0), rows.std(dim=0), targets.std(dim=0)
    spread = spread.clamp(min=0.2 * spread.mean())
    predict = train((rows - mean) / spread, targets / size)

    def plan(obs):
        chunk = size * predict((torch.tensor(obs[None]).float() - mean) / spread)
        return chunk.clamp(-1, 1).view(steps, -1).numpy()

    return plan


def success_rate(env, plan, seed, trials):
    """In percent. Policies of one seed meet the same starts, which are not the demos'."""
    solved = 0
    for trial in range(trials):
        obs, actions, over = env.reset(seed=None if trial else 10_000 + seed)[0], [], False
        while not over:
            actions = actions or list(plan(obs))
            obs, _, ended, late, info = env.step(actions.pop(0))
            solved, over = solved + info["is_success"], info["is_success"] or ended or late
    return 100 * solved / trials


def main(
    tasks: tuple[str, ...],
    /,
    policy: Literal["flow", "mean"] = "flow",
    seeds: tuple[int, ...] = (0, 1, 2),
    trials: int = 50,
) -> None:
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
                name: success_rate(env, cloned(each, policy, seed), seed, trials)
                for name, each in piles.items()
            }
            print(f"{task}, seed {seed}, kept {len(cleaned)} of {len(episodes)}: {rates}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
