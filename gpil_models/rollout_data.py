"""The online phase as Lightning data: one epoch is one round of collecting, fitting and learning."""

from collections.abc import Callable, Iterator

import numpy as np
import pytorch_lightning as pl
import torch

from gpil_models.config import OnlineConfig
from gpil_models.demo_data import Batch, DemoDataModule, Stream
from gpil_models.experience import Experience
from gpil_models.rollouts import Rollout, RolloutSource


class RoundDataModule(pl.LightningDataModule):
    """Collects a rollout at the start of each epoch and serves `updates` batches that are drawn after it.

    The model calls `finish_round` after the last of them. An empty batch means that there is nothing to fit.
    """

    rollout: Rollout

    def __init__(self, source: RolloutSource, updates: int, seed: int) -> None:
        super().__init__()
        self.source, self.updates = source, updates
        self.rng = np.random.default_rng(seed)
        self.metrics: dict[str, float] = {}

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        """All the samples of this round's batches, or nothing."""
        raise NotImplementedError

    def train_dataloader(self) -> Stream:
        def batches() -> Iterator[Batch]:
            self.rollout = self.source.collect()
            drawn = self.draw(self.rollout) if self.updates else {}
            pieces = {
                name: torch.from_numpy(array).tensor_split(self.updates) for name, array in drawn.items()
            }
            for index in range(max(1, self.updates)):
                yield {name: piece[index] for name, piece in pieces.items()}

        return Stream(max(1, self.updates), batches)

    def finish_round(self, score: Callable[[Rollout], np.ndarray]) -> None:
        rewards = score(self.rollout)
        self.metrics = {"reward": float(rewards.mean()), **self.source.learn(self.rollout, rewards)}


class RolloutDataModule(RoundDataModule):
    """Streams batches of demo states and the learner's states to a `ProximityEnsemble`.

    Fit with `max_epochs=-1`; the fit ends when `source` has spent its steps.
    """

    STATE = ("rng", "experience")

    def __init__(
        self, source: RolloutSource, demos: DemoDataModule, config: OnlineConfig | None = None, seed: int = 0
    ) -> None:
        self.config = config = config or OnlineConfig()
        super().__init__(source, config.updates, seed)
        self.demos = demos
        self.experience = Experience(config.buffer, demos.demos.rows[0], demos.profile.goal)

    def calibration_rows(self) -> torch.Tensor:
        return self.demos.calibration_rows()

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        config, experience = self.config, self.experience
        experience.add(rollout)
        count = config.updates * config.batch_size
        if len(experience) < min(count, experience.capacity):
            return {}
        if config.labels == "zero":
            agent = experience.zero_labelled(count, self.rng)
        else:
            lookahead = max(1, round(config.lookahead * self.demos.profile.mean_length))
            agent = experience.bootstrapped(count, self.rng, lookahead, config.hindsight)
        return {**self.demos.sample(count, self.rng), **agent}
