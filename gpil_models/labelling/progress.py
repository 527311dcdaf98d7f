"""How far along its task each frame is, by networks that never trained on the frame's episode."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from gpil_models.labelling.endings import FOLDS
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam, gradient_step

MEMBERS = 2  # for each fold
HIDDEN, BATCH, RATE, JITTER = (64, 64), 96, 5e-3, 0.1
FEWEST_UPDATES, MOST_UPDATES = 150, 1200
STAGES = 20
MARGIN = 1.25


def ticks(episodes: Sequence[np.ndarray], spans: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    """For each frame, how much of a step it took to get there: 1 at a usual speed, and 0 in a pause."""
    speeds = [np.linalg.norm(np.diff(rows, axis=0, prepend=rows[:1]), axis=1) for rows in episodes]
    moving = [speed[start + 1 : stop + 1] for speed, (start, stop) in zip(speeds, spans, strict=True)]
    usual = np.concatenate(moving).mean() / 3 + 1e-9
    return [
        np.pad((speed / usual).clip(1e-6, 1), (start + 1, len(rows) - 1 - stop))
        for speed, rows, (start, stop) in zip(moving, episodes, spans, strict=True)
    ]


def with_history(rows: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """`[T + 1, 2, D]`: each frame, and its offset from the mean of the way so far.

    The second tells the end of a task from its start where the two look alike. Pauses do not change it.
    """
    weights = np.append(1.0, tick[1:])[:, None]
    way = np.cumsum(weights * rows, axis=0) / np.cumsum(weights, axis=0)
    return np.stack([rows, rows - way], axis=1).astype(np.float32)


def fit_progress(inputs: Tensor, labels: Tensor, chances: Tensor) -> MemberMlp:
    """`chances` is `[FOLDS, S]`: how much each frame counts for the members of each fold."""
    network = MemberMlp(FOLDS * MEMBERS, [inputs[0].numel(), *HIDDEN, 1], "silu")
    optimizer, updates = adam(network, RATE), int(np.clip(len(inputs) // 10, FEWEST_UPDATES, MOST_UPDATES))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    ladders = chances.double().cumsum(dim=1)
    for _ in range(updates):
        drawn = torch.searchsorted(ladders, ladders[:, -1:] * torch.rand(FOLDS, MEMBERS * BATCH))
        index = drawn.reshape(-1, BATCH)
        batch = inputs[index] + JITTER * torch.randn(BATCH, *inputs.shape[1:])
        # Half of the frames come without history, so that the networks lean on it only where they must.
        batch[:, : BATCH // 2, 1] = 0
        errors = nn.functional.smooth_l1_loss(network(batch.flatten(2))[..., 0], labels[index], beta=0.1)
        gradient_step(optimizer, errors)
        schedule.step()
    return network


def held_out_progress(
    episodes: Sequence[np.ndarray], spans: Sequence[tuple[int, int]], good: np.ndarray, folds: np.ndarray
) -> list[np.ndarray]:
    """`[T + 1, 2]` for each episode: the members' mean and deviation. Good episodes run from about 0 to 1.

    A frame's label is the share of its episode's movement that lies behind it.
    """
    tick = ticks(episodes, spans)
    inputs = [torch.from_numpy(with_history(*pair)) for pair in zip(episodes, tick, strict=True)]
    labels = np.concatenate([each.cumsum() / each.sum() for each in tick]).astype(np.float32)
    weights = [each / each.sum() * trusted for each, trusted in zip(tick, good, strict=True)]
    for weight, (start, stop), trusted in zip(weights, spans, good, strict=True):
        weight[[start, stop]] += 0.05 * trusted
    others = np.repeat(folds, [len(each) for each in tick]) != np.arange(FOLDS)[:, None]
    chances = torch.from_numpy(others * np.concatenate(weights))
    network = fit_progress(torch.cat(inputs), torch.from_numpy(labels), chances)
    with torch.no_grad():
        outputs = [
            torch.cat([network(rows.flatten(1), MEMBERS * fold + at) for at in range(MEMBERS)], dim=1).numpy()
            for rows, fold in zip(inputs, folds.tolist(), strict=True)
        ]
    first, last = np.median([each[[0, -1]].mean(axis=1) for each in compress(outputs, good)], axis=0)
    scaled = ((each - first) / max(last - first, 0.5) for each in outputs)
    return [np.column_stack([each.mean(axis=1).clip(0, 1), each.std(axis=1, ddof=1)]) for each in scaled]


def ceilings(
    progress: Sequence[np.ndarray], distances: Sequence[np.ndarray], good: np.ndarray, limit: float
) -> list[np.ndarray]:
    """For each frame, the most progress at which good episodes are still as far from the goal as it is.

    The networks saw only good episodes, and would follow an arm to the goal though it has lost its object.
    """
    done, far = (np.concatenate(list(compress(each, good))) for each in (progress, distances))
    stages = np.linspace(1, 0, STAGES + 1)
    near = (far[np.abs(done - stage) <= 0.5 / STAGES] for stage in stages)
    reach = [max(limit, MARGIN * np.quantile(each, 0.95)) if len(each) else limit for each in near]
    edge = np.maximum.accumulate([limit, *reach[1:]]) * (1 + 0.005 * np.arange(STAGES + 1))
    return [np.interp(each, edge, stages) for each in distances]
