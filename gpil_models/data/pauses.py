"""Demos without their pauses. A policy that cloned one would stand still there for ever."""

import torch
from torch import Tensor

from gpil_models.nets.whitening import inverse_spread

STILL = 0.015  # of the usual speed
SHORTEST = 4  # steps of a pause


def without_pauses(episodes: list[Tensor]) -> list[Tensor]:
    """Each `[T, D]` episode, less the states in which it stands still. One that never moves stays whole."""
    rows = torch.cat(episodes)
    gain = inverse_spread(rows, rows)
    speeds = [(episode.diff(dim=0) * gain).norm(dim=1) for episode in episodes]
    # Half of the distance is covered faster than this, however long the pauses are.
    ranked = torch.cat(speeds).sort().values
    usual = ranked[(ranked.cumsum(0) < ranked.sum() / 2).sum()]

    kept = []
    for episode, speed in zip(episodes, speeds, strict=True):
        still, runs = (speed < STILL * usual).unique_consecutive(return_counts=True)
        paused = (still & (runs >= SHORTEST)).repeat_interleave(runs)
        kept.append(episode if paused.all() else torch.cat([episode[:-1][~paused], episode[-1:]]))
    return kept
