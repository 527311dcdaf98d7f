"""What every reward model does under Lightning. Online, one epoch is a round of acting and learning."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from gpil_data.errors import GpilError
from gpil_models.data.demos import Batch
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.optim import finite
from gpil_models.rewards.rounds import OnlineCheckpoints, RoundDataModule

BLOCK_VALUES = 2**17  # input values per forward pass when scoring, which keeps activations in the cache
IN_PROGRESS_BAR = ("env_steps", "success")


@cache
def warn_of_other_lightning() -> None:
    """That package's Trainer says only that the model is no LightningModule, and calls no hook before."""
    logging.getLogger(__name__).warning(
        "gpil's models are built on pytorch_lightning, so a Trainer from lightning.pytorch refuses them; "
        "take the Trainer, callbacks and loggers from `import pytorch_lightning as pl`, with the same API"
    )


class RewardModel(pl.LightningModule):
    """Takes gradient steps on `loss`, and in the online phase ends each round by scoring its rollout.

    It keeps its optimiser, so that Adam's state carries over from pretraining to fine-tuning.
    """

    STATE = ("optimizer", "last_loss")
    optimizer: torch.optim.Optimizer
    last_loss: float | None = None
    logs = True  # a fit with no logger and no callback that reads metrics saves time without them

    def __init__(self) -> None:
        super().__init__()
        if "lightning.pytorch" in sys.modules:
            warn_of_other_lightning()

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def score(self, rollout: Rollout) -> np.ndarray:
        """The `[T, N]` rewards of a rollout."""
        raise NotImplementedError

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for fused Adam under mixed precision, though bfloat16 scales nothing."""
        if self.trainer.precision != "bf16-mixed" or not gradient_clip_val:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        else:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def configure_callbacks(self) -> list[pl.Callback]:
        return [OnlineCheckpoints()] if self.rounds else []

    @property
    def rounds(self) -> RoundDataModule | None:
        """The Trainer's data module, in the online phase."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, RoundDataModule) else None

    def setup(self, stage: str) -> None:
        precision = self.trainer.precision
        if precision != "32-true" and not precision.endswith("-mixed"):
            raise GpilError(
                f"rewards are scored in float32, and precision={precision!r} would change the weights' type; "
                "pass precision='32-true' or 'bf16-mixed'"
            )

    def on_fit_start(self) -> None:
        self.train()

    def on_train_start(self) -> None:
        # Lightning leaves restored step counts on the CPU, but fused Adam needs them beside the weights.
        self.optimizer.load_state_dict(self.optimizer.state_dict())
        if (data := self.rounds) and self.trainer.ckpt_path:
            if data.all_served:  # callbacks save after a batch, before the model ends its round
                data.finish_round(self)
            self.trainer.should_stop |= data.finished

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
        if not ((data := self.rounds) and data.all_served):
            return
        data.finish_round(self)
        if self.last_loss is not None:
            data.metrics["reward_loss"] = self.last_loss
        for name, value in data.metrics.items() if self.logs else ():
            shown = name in IN_PROGRESS_BAR
            self.log(name, float(value), prog_bar=shown, on_step=False, on_epoch=True, batch_size=1)
        self.trainer.should_stop |= data.finished

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lightning's own searches the batch for collections, which costs a tenth of a small step."""
        if self.trainer.predicting:
            return batch  # it may hold raw observations, which are packed on the CPU
        return {name: column.to(device) for name, column in batch.items()}

    @torch.inference_mode()
    def in_blocks(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
        """`function` of arrays with a shared first axis, in evaluation mode and a block at a time."""
        was_training, size = self.training, int(np.clip(BLOCK_VALUES // arrays[0].shape[1], 32, 512))
        if was_training:
            self.eval()
        blocks = zip(*(torch.from_numpy(array).split(size) for array in arrays), strict=True)
        with torch.autocast(self.device.type, enabled=False):  # which a Trainer's `predict` may have set
            results = torch.cat([function(*(part.to(self.device) for part in block)) for block in blocks])
        if was_training:
            self.train()
        return results.cpu().numpy()
