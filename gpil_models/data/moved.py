"""Demos that are moved to the learner's own starts, so that ten of them cover a task.

Each state is matched with the state at the same stage of every other demo. A ridge regression of those on
their demos' first states then says how the state would differ had its demo started elsewhere.
"""

import numpy as np
import torch
from torch import Tensor, nn

from gpil_models.nets.whitening import Whitener

RIDGE = 0.05
# Matching costs the square of the demos' states. So many cover their starts without being moved.
MOST_STATES = 6000
BLOCK = 512  # samples that are moved at a time, since each takes a row of every demo


def matching_steps(demo: Tensor, others: list[Tensor]) -> Tensor:
    """`[T, K]`: for each state of `demo`, the step of each other demo that matches it, in order of time."""
    padded = nn.utils.rnn.pad_sequence(others, batch_first=True, padding_value=1e3)
    costs = torch.cdist(demo[None], padded).square().transpose(0, 1)  # [T, K, longest]
    total, choices = torch.zeros_like(costs[0]), []
    for cost in costs:
        total, best = (total + cost).cummin(dim=1)
        choices.append(best)
    path = [torch.full((len(others), 1), costs.shape[2] - 1)]
    for best in reversed(choices):
        path.append(best.gather(1, path[-1]))
    return torch.cat(path[:0:-1], dim=1).T


class MovedDemos:
    """`rows` holds the episodes one after another, and `last` each row's last row."""

    def __init__(self, episodes: list[Tensor], whitener: Whitener) -> None:
        lengths = torch.tensor([len(episode) for episode in episodes])
        self.whitener, self.rows, self.ends = whitener, torch.cat(episodes), lengths.cumsum(0) - 1
        starts = self.ends - lengths + 1
        self.first, self.last = starts.repeat_interleave(lengths), self.ends.repeat_interleave(lengths)
        self.progress = (torch.arange(len(self.rows)) - self.first) / (self.last - self.first)
        self.partners = torch.zeros((len(self.rows), 0), dtype=torch.int64)  # [S, K]: rows
        self.ridge = torch.zeros(
            (0, self.rows.shape[1])
        )  # [K, D]: from a shift of the start to a mix of demos
        if len(self.rows) <= MOST_STATES:
            standard = [whitener.standard(episode) for episode in episodes]
            # Stages are told by a state's place within its demo, and by its velocity.
            marks = [torch.cat([x - x.mean(dim=0), 6 * torch.gradient(x, dim=0)[0]], dim=1) for x in standard]
            self.partners = torch.cat([matching_steps(each, marks) for each in marks]) + starts
            centred = whitener.standard(self.rows[starts]).double()
            centred -= centred.mean(dim=0)
            self.ridge = torch.linalg.solve(
                centred @ centred.T + RIDGE * torch.eye(len(starts)), centred
            ).float()

    def draw(
        self, count: int, starts: Tensor, rng: np.random.Generator, at_end: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Random rows, a share `at_end` of them last ones, and `[B, K]` mixes that move each to a start."""
        index = torch.from_numpy(rng.integers(len(self.rows), size=count))
        index = torch.where(torch.from_numpy(rng.random(count) < at_end), self.last[index], index)
        new = starts[rng.integers(len(starts), size=count)]
        shift = self.whitener.standard(new) - self.whitener.standard(self.rows[self.first[index]])
        return index, shift @ self.ridge.T

    def moved(self, table: Tensor, index: Tensor, mix: Tensor) -> Tensor:
        """Entries of a table that has one for each row, such as the states or their actions."""
        blocks = []
        for rows, weights in zip(index.split(BLOCK), mix.split(BLOCK), strict=True):
            own, others = table[rows], nn.functional.embedding(self.partners[rows], table)  # a fast indexing
            blocks.append(own + (weights[:, None] @ (others - own[:, None]))[:, 0])
        return torch.cat(blocks)
