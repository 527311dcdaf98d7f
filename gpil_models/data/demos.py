"""Batches of demonstration states, with the steps that each has left to its goal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from gpil_data import Demos, load_demos
from gpil_data.layout import Layout
from gpil_models.config import DemoConfig
from gpil_models.goals.inference import infer_goal
from gpil_models.goals.rule import GoalRule, StoredRule

Batch = dict[str, Tensor]
POOL_BYTES = 2**27  # how much of a dataset on disk is shuffled in memory at a time


@dataclass(frozen=True)
class DemoProfile:
    """What a model must know of the demos to be built."""

    layout: Layout
    goal: StoredRule
    mean_length: float
    longest: int


@dataclass(frozen=True)
class Stream:
    """Batches with a known count. Lightning reads ahead in a stream without one, and so acts too early."""

    count: int
    batches: Callable[[], Iterator[Batch]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()


def tensors(arrays: dict[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def steps_to_arrival(demos: Demos, goal: GoalRule) -> np.ndarray:
    """`[E]`: the first step of each demo that passes the test, or else its last."""
    ends = np.cumsum(demos.lengths + 1)
    arrived = goal.reached(demos.rows) | (demos.steps_left == 0)
    return np.array([each[1:].argmax() + 1 for each in np.split(arrived, ends[:-1])])


def shortened(demos: Demos, lengths: np.ndarray) -> Demos:
    """The first `lengths` steps of each demo."""
    if np.array_equal(lengths, demos.lengths):
        return demos
    left = demos.steps_left - np.repeat(demos.lengths - lengths, demos.lengths + 1)
    actions = None if demos.actions is None else demos.actions[left[demos.starts] > 0]
    return replace(demos, rows=demos.rows[left >= 0], lengths=lengths, actions=actions)


class DemoDataModule(pl.LightningDataModule):
    """Serves `obs` `[B, D]` and `steps_left` `[B]`, with whole episodes held out for validation.

    Where a goal test is found, each demo is cut at the first state that passes it. Under DDP the processes
    share out each batch, so an epoch still shows every state once.

    Args:
        goal: a test to use in place of the inferred one.
    """

    def __init__(
        self,
        dataset: str | Demos,
        config: DemoConfig | None = None,
        seed: int = 0,
        goal: GoalRule | None = None,
    ) -> None:
        super().__init__()
        self.config = config = config or DemoConfig()
        self.seed = seed
        demos = load_demos(dataset) if isinstance(dataset, str) else dataset.without_actions()
        demos = demos.with_entities() if config.entities else demos
        searchable = config.infer_goal and demos.layout.is_vector and isinstance(demos.rows, np.ndarray)
        if searchable and (goal := goal or infer_goal(demos.rows, demos.lengths)):
            demos = shortened(demos, steps_to_arrival(demos, goal))
        self.demos, lengths = demos, demos.lengths
        self.profile = DemoProfile(demos.layout, goal, float(lengths.mean()), int(lengths.max()))

        episodes = np.random.default_rng(seed).permutation(len(lengths))
        held_out = np.repeat(episodes < int(config.validation * len(lengths)), lengths + 1)
        self.train_rows, self.validation_rows = np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def train_dataloader(self) -> Stream:
        def batches() -> Iterator[Batch]:
            epoch = self.trainer.current_epoch if self.trainer else 0
            return self._batches(self.train_rows, np.random.default_rng([self.seed, epoch]))

        return Stream(self._count(self.train_rows), batches)

    def val_dataloader(self) -> Any:
        rows = self.validation_rows
        if not len(rows):
            return []
        return Stream(self._count(rows), lambda: self._batches(rows, np.random.default_rng(self.seed)))

    def predict_dataloader(self) -> Stream:
        """Every state, in the order of the episodes."""
        rows = np.arange(len(self.demos.steps_left))
        pieces, read = np.array_split(rows, self._count(rows)), self.demos.rows.__getitem__
        return Stream(len(pieces), lambda: (tensors(self._labelled(index, read)) for index in pieces))

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A batch of `[count, ...]` arrays: random states of all the demos, drawn with replacement."""
        index = rng.integers(len(self.demos.steps_left), size=count)
        return self._labelled(index, self.demos.rows.__getitem__)

    def calibration_rows(self) -> Tensor:
        """`[B, D]`: evenly spread training states, for a model's input statistics."""
        most = max(32, 2**22 // self.demos.layout.size)
        return torch.from_numpy(self.demos.rows[self.train_rows[:: ceil(len(self.train_rows) / most)]])

    def _count(self, rows: np.ndarray) -> int:
        return ceil(len(rows) / self.config.batch_size)

    def _labelled(self, index: np.ndarray, read: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        steps_left = self.demos.steps_left[index]
        pairs = {"next_obs": self.demos.rows[index + (steps_left > 0)]} if self.config.pairs else {}
        return {"obs": read(index), "steps_left": steps_left.astype(np.float32), **pairs}

    def _batches(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        rank, processes = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        stored, count = self.demos.rows, self._count(rows)
        if isinstance(stored, np.ndarray):
            pools = [np.array_split(rng.permutation(rows), count)]
        else:
            # Visit the chunks in a random order, and shuffle as many of them together as fit in a pool.
            chunk = rows // stored.chunks[0]
            ordered = rows[np.argsort(rng.permutation(chunk[-1] + 1)[chunk], kind="stable")]
            runs = np.array_split(ordered, count)
            size = max(1, POOL_BYTES * count // (len(rows) * stored.shape[1] * stored.dtype.itemsize))
            groups = [runs[at : at + size] for at in range(0, count, size)]
            pools = [np.array_split(rng.permutation(np.concatenate(group)), len(group)) for group in groups]
        for pool in pools:
            # A batch smaller than the number of processes is repeated, since each must take every step.
            shares = [batch[rank % len(batch) :: processes] for batch in pool]
            read = reader(stored, np.sort(np.concatenate(shares)))
            for index in shares:
                yield tensors(self._labelled(index, read))
            del read


def reader(stored: Any, wanted: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Reads rows by index, having fetched the sorted `wanted` ones at once if they are on disk."""
    if isinstance(stored, np.ndarray):
        return stored.__getitem__
    fetched = stored[wanted]
    return lambda index: fetched[np.searchsorted(wanted, index)]
