"""The batches on which a proximity ensemble is fine-tuned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from gpil_models.config import OnlineConfig
from gpil_models.data.demos import Batch, DemoDataModule, Stream, tensors
from gpil_models.data.experience import Experience
from gpil_models.data.rollouts import ReplayingSource, Rollout, RolloutSource, Shortcuts
from gpil_models.rewards.rounds import RoundDataModule

CANDIDATES = 4  # stretches that are compared for each shortcut that is kept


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
        budget = getattr(source, "budget", np.inf)  # of steps, if the source tells it
        self.experience = Experience(config.buffer, demos.demos.rows[0], demos.profile.goal, budget)

    def calibration_rows(self) -> torch.Tensor:
        return self.demos.calibration_rows()

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        config, experience = self.config, self.experience
        count = config.updates * config.batch_size
        if count or config.shortcuts:
            experience.add(rollout)
        if not count or len(experience) < min(count, experience.capacity):
            return {}
        if config.labels == "zero":
            # The paper's rule: no learner state is any number of steps from the goal.
            rows = experience.rows[self.rng.integers(len(experience), size=count)]
            agent = {"agent_obs": rows, "agent_steps": np.full(count, np.inf, np.float32)}
        else:
            agent = self._stretches(experience.sample(count, self.rng), config.lookahead)
        return {**self.demos.sample(count, self.rng), **agent}

    def shortcuts(self, model: Any) -> Shortcuts | None:
        config, experience = self.config, self.experience
        if not config.shortcuts or len(experience) < min(CANDIDATES * config.shortcuts, experience.capacity):
            return None
        index = experience.sample(CANDIDATES * config.shortcuts, self.rng)
        stretches = self._stretches(index, config.shortcut_lookahead)
        # An episode's last state has no action, and one at the goal has no way to go.
        usable = np.flatnonzero((experience.to_end[index] > 0) & (stretches["agent_steps"] > 0))
        count = len(usable) // CANDIDATES
        if count > 64:  # each new size of batch makes torch compile its kernels anew
            count -= count % 64
        best = usable[np.argsort(-model.advantages(stretches)[usable], kind="stable")[:count]]
        return Shortcuts(stretches["agent_obs"][best], experience.actions[index[best]]) if len(best) else None

    def _stretches(self, index: np.ndarray, lookahead: float) -> dict[str, np.ndarray]:
        steps = max(1, round(lookahead * self.demos.profile.mean_length))
        return self.experience.stretches(index, steps, self.config.hindsight, self.config.stitching, self.rng)


class ReplayDataModule(RoundDataModule):
    """Streams the samples of a learner that has a replay buffer, and lets it score that buffer again."""

    STATE = ()
    source: ReplayingSource

    def __init__(self, source: ReplayingSource, config: OnlineConfig) -> None:
        super().__init__(source, config.updates, seed=0)
        self.batch_size = config.batch_size

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        return self.source.reward_samples(self.updates * self.batch_size) if self.updates else {}

    def finish_round(self, model: Any) -> None:
        self.source.rescore(lambda rows: model.estimate(rows)[:, 0])
        super().finish_round(model)

    def pretraining(self, updates: int) -> pl.LightningDataModule:
        """Batches of what the learner holds now, for a fit in which it does not act."""

        def batches() -> Iterator[Batch]:
            return (tensors(self.source.reward_samples(self.batch_size)) for _ in range(updates))

        return Offline(Stream(updates, batches))


class Offline(pl.LightningDataModule):
    def __init__(self, batches: Stream) -> None:
        super().__init__()
        self.batches = batches

    def train_dataloader(self) -> Stream:
        return self.batches

    def val_dataloader(self) -> Any:
        return []
