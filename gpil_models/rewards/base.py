"""What every reward model does under Lightning. Online, one epoch is a round of acting and learning."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from gpil_models.data.demos import Batch, Stream
from gpil_models.data.rollouts import Rollout, RolloutSource, Shortcuts
from gpil_models.nets.optim import finite

BLOCK_VALUES = 2**17  # input values per forward pass when scoring, which keeps activations in the cache


class RewardModel(pl.LightningModule):
    """Takes gradient steps on `loss`, and in the online phase ends each round by scoring its rollout.

    It keeps its optimiser, so that Adam's state carries over from pretraining to fine-tuning.
    """

    STATE = ("optimizer", "last_loss")
    optimizer: torch.optim.Optimizer
    last_loss: float | None = None
    logs = True  # a fit with no logger and no callback that reads metrics saves time without them

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def score(self, rollout: Rollout) -> np.ndarray:
        """The `[T, N]` rewards of a rollout."""
        raise NotImplementedError

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_fit_start(self) -> None:
        self.train()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if not batch:  # a loss that reaches no parameter, so that the optimiser changes nothing
            return torch.zeros((), requires_grad=True)
        loss = self.loss(batch)
        self.last_loss = finite(loss.item(), "the reward model's loss")
        # Logging costs a third of a step, so only the steps that a logger will write are logged.
        due = self.trainer.is_last_batch or (self.global_step + 1) % self.trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        if due and self.logs:
            self.log("train_loss", self.last_loss, prog_bar=True)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, RoundDataModule) and self.trainer.is_last_batch:
            data.finish_round(self)
            if self.last_loss is not None:
                data.metrics["reward_loss"] = self.last_loss
            if self.logs:
                self.log_dict(data.metrics, on_step=False, on_epoch=True, batch_size=1)
            self.trainer.should_stop |= data.source.finished

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Lightning's own searches the batch for collections, which costs a tenth of a small step."""
        return {name: column.to(device) for name, column in batch.items()}

    @torch.inference_mode()
    def in_blocks(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
        """`function` of arrays with a shared first axis, in evaluation mode and a block at a time."""
        was_training, size = self.training, int(np.clip(BLOCK_VALUES // arrays[0].shape[1], 32, 512))
        if was_training:
            self.eval()
        blocks = zip(*(torch.from_numpy(array).split(size) for array in arrays), strict=True)
        results = torch.cat([function(*(part.to(self.device) for part in block)) for block in blocks])
        if was_training:
            self.train()
        return results.cpu().numpy()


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

    def shortcuts(self, model: Any) -> Shortcuts | None:
        return None

    def train_dataloader(self) -> Stream:
        def batches() -> Iterator[Batch]:
            self.rollout = self.source.collect()
            drawn = self.draw(self.rollout)
            pieces = {
                name: torch.from_numpy(array).tensor_split(self.updates) for name, array in drawn.items()
            }
            for index in range(max(1, self.updates)):
                yield {name: piece[index] for name, piece in pieces.items()}

        return Stream(max(1, self.updates), batches)

    def finish_round(self, model: RewardModel) -> None:
        rewards = model.score(self.rollout)
        learned = self.source.learn(self.rollout, rewards, self.shortcuts(model))
        self.metrics = {"reward": float(rewards.mean()), **learned}
