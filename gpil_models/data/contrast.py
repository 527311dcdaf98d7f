"""The batches on which the support reward is fitted with no learner: demos, against failures."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from gpil_data import Demos, Episode, GpilError
from gpil_data.layout import Layout
from gpil_models.data.demos import Batch, DemoProfile, Stream, tensors
from gpil_models.vision.footage import AT_END, Footage, episode_rows

FAILED_PART = 0.25  # of a failure, at its end. Until then it may look like any success.
MOST_FAILED = 32  # states of one failure
SPOILT = 2.0, 6.0  # the least and the most that is added to a distance, in deviations of the demos' ends
STAGE = 0.01  # the most by which the progress of two frames at one stage differs
EPOCH = 100  # batches


def failed_rows(episodes: Iterable[Episode], layout: Layout) -> list[np.ndarray]:
    """The last states of each failure."""
    found = []
    for episode in episodes:
        kept = min(MOST_FAILED, int(FAILED_PART * episode.steps))
        found.append(
            np.concatenate(list(episode_rows(episode.between(episode.steps - kept, episode.steps), layout)))
        )
        if not np.isfinite(found[-1]).all():
            raise GpilError(
                f"failure {len(found) - 1} holds NaN or infinity; `gpil data check` finds such episodes"
            )
    return found


class ContrastDataModule(pl.LightningDataModule):
    """Serves demo states `obs` `[B, D]` with their `steps_left` `[B]`, and negatives `agent_obs` `[B, D]`.

    Where cameras are read as features, a negative is also made from each demo frame, by raising its worst
    patch's distance. That is how a near miss looks: at the same stage, with one thing out of place.

    Args:
        demos: From `load_demos`, or from `read_footage`.
        failures: From `failed_rows`.
    """

    def __init__(
        self,
        demos: Demos | Footage,
        failures: list[np.ndarray] | None = None,
        seed: int = 0,
        batch_size: int = 128,
    ) -> None:
        super().__init__()
        self.demos = plain = demos.demos if isinstance(demos, Footage) else demos
        self.failures, self.seed, self.batch_size = failures or [], seed, batch_size
        self.profile = DemoProfile(plain.layout, None, float(plain.lengths.mean()), int(plain.lengths.max()))
        self.rows, states = plain.rows[:], np.repeat(plain.lengths + 1, plain.lengths + 1)
        self.progress = 1 - plain.steps_left / (states - 1)
        # Each demo counts alike, and its end far more than its other states.
        weights = AT_END * (self.progress == 1) + (1 - AT_END) / states
        self.chances = weights / weights.sum()
        if isinstance(demos, Footage) and len(demos.views):
            self.rows = np.concatenate([self.rows, demos.views])
            self.progress = np.append(self.progress, demos.progress)
            self.chances = np.append(self.chances, np.full(len(demos.views), 1 / len(demos.views))) / 2
        self.in_order = np.argsort(self.progress, kind="stable")
        parts = zip(plain.layout.parts, plain.layout.columns, strict=True)
        self.distances = np.array(
            [at.stop - 1 for part, (_, at) in parts if plain.layout.sight and part.kind == "image"], int
        )
        ends = self.rows[self.progress == 1][:, self.distances]
        self.spread = np.maximum(ends.std(axis=0), 0.03 * ends.mean(axis=0))

    def calibration_rows(self) -> torch.Tensor:
        return torch.from_numpy(self.rows[:: ceil(self.rows.size / 2**22)])

    def _same_stage(self, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of these rows, a random one whose progress is about the same."""
        stages, own = self.progress[self.in_order], self.progress[index]
        first, stop = stages.searchsorted(own - STAGE), stages.searchsorted(own + STAGE, "right")
        return self.in_order[rng.integers(first, stop)]

    def sample(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        count = self.batch_size
        index = rng.choice(len(self.rows), count, p=self.chances)
        steps_left, obs = (1 - self.progress[index]) * self.profile.mean_length, self.rows[index]
        batch, negatives = {"obs": obs, "steps_left": steps_left.astype(np.float32)}, obs.copy()
        if len(self.distances):
            # The model is to learn the usual distance of each stage, and not each frame's own by heart.
            obs[:, self.distances] = self.rows[self._same_stage(index, rng)][:, self.distances]
            camera, negatives = rng.integers(len(self.distances), size=count), obs.copy()
            added = self.spread[camera] * rng.uniform(*SPOILT, count)
            negatives[np.arange(count), self.distances[camera]] += added
        if self.failures:
            real = count // 2 if len(self.distances) else count
            chosen = (self.failures[at] for at in rng.integers(len(self.failures), size=real))
            # Later states are the surer to have failed.
            negatives[:real] = [
                rows[-1 - int(len(rows) * late)]
                for rows, late in zip(chosen, rng.random(real) ** 2, strict=True)
            ]
        return batch | {"agent_obs": negatives} if self.failures or len(self.distances) else batch

    def train_dataloader(self) -> Stream:
        def batches() -> Iterator[Batch]:
            place = (self.trainer.current_epoch, self.trainer.global_rank) if self.trainer else (0, 0)
            rng = np.random.default_rng([self.seed, *place])
            return (tensors(self.sample(rng)) for _ in range(EPOCH))

        return Stream(EPOCH, batches)

    def val_dataloader(self) -> Any:
        return []
