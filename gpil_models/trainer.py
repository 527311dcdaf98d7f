"""The two Lightning fits of a run: pretraining, and the whole online phase."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from tqdm import tqdm

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_models.rewards.base import RewardModel
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.rounds import RoundDataModule


def choose_device(wish: str, layout: Layout) -> str:
    """Small perceptrons run faster on a CPU, so `auto` takes CUDA only for convolutions."""
    if wish == "cuda" and not torch.cuda.is_available():
        raise GpilError("--device cuda was asked for, but torch finds no CUDA device")
    if wish == "auto":
        return "cuda" if not layout.is_vector and torch.cuda.is_available() else "cpu"
    return wish


def silence_lightning() -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", PossibleUserWarning)
    warnings.filterwarnings("ignore", module="pytorch_lightning")


class RunCallback(pl.Callback):
    """Undoes what a run does not want of the start of a Lightning fit."""

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        silence_lightning()  # again, for DDP's fresh processes

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.on_sigterm = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Its own handler would exit in mid-round, with status 0 and nothing saved.
        if self.on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.on_sigterm)


@contextmanager
def quiet_trainer(
    device: str, processes: int = 1, callbacks: Sequence[pl.Callback] = (), **options: Any
) -> Iterator[pl.Trainer]:
    """A Trainer that leaves output, checkpoints and signals to the run."""
    if device == "cuda" and processes > torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise GpilError(f"{processes} processes need a CUDA device each, and there are {found}")
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    try:
        with warnings.catch_warnings():
            silence_lightning()
            yield pl.Trainer(
                accelerator=device,
                devices=processes,
                strategy="ddp_spawn" if processes > 1 else "auto",
                plugins=[LightningEnvironment()],  # a job of SLURM or MPI around this run is not ours to join
                callbacks=[RunCallback(), *callbacks],
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                **options,
            )
    finally:
        logger.setLevel(level)


class Progress(pl.Callback):
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        total, hidden = trainer.estimated_stepping_batches, None if trainer.is_global_zero else True
        self.bar = tqdm(total=total, desc="pretraining", unit="batch", disable=hidden, leave=False)

    def on_train_batch_end(self, *args: Any) -> None:
        self.bar.update()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.bar.close()


class Annealing(pl.Callback):
    """Lowers the learning rate evenly to zero, so that the last few batches do not decide the result."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        steps = int(trainer.estimated_stepping_batches)
        self.schedule = torch.optim.lr_scheduler.LinearLR(trainer.optimizers[0], 1, 0, steps)

    def on_train_batch_end(self, *args: Any) -> None:
        self.schedule.step()


def pretrain(
    model: ProximityEnsemble,
    data: pl.LightningDataModule,
    epochs: int,
    updates: int,
    device: str,
    processes: int = 1,
    anneal: bool = False,
) -> dict[str, float]:
    """Fit for at least so many epochs and updates. Returns the last training and validation losses."""
    epochs = max(epochs, ceil(updates / len(data.train_dataloader())))
    if epochs == 0:
        return {}
    callbacks = [Progress(), *([Annealing()] if anneal else [])]
    options = {"max_epochs": epochs, "check_val_every_n_epoch": epochs}
    with quiet_trainer(device, processes, callbacks, **options) as trainer:
        trainer.fit(model, data)
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


def fit_online(
    model: RewardModel, data: RoundDataModule, device: str, report: Callable[[dict[str, float]], None]
) -> None:
    if data.source.finished:
        return
    model.logs = False
    after_round = pl.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: report(data.metrics))
    with quiet_trainer(device, max_epochs=-1, callbacks=[after_round]) as trainer:
        trainer.fit(model, data)
