"""The online phase as a Lightning data module, and its place in a Trainer's checkpoints."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from gpil_data.errors import GpilError
from gpil_models.data.demos import Batch, Stream
from gpil_models.data.rollouts import Rollout, RolloutSource, Shortcuts
from gpil_models.data.state import has_state, plain, restore, snapshot

FORMAT_VERSION = 1
KEY = "gpil"  # of a Lightning checkpoint


class RoundDataModule(pl.LightningDataModule):
    """Collects a rollout at the start of each epoch and serves `updates` batches that are drawn after it.

    The model calls `finish_round` after the last of them. An empty batch means that there is nothing to fit.
    An epoch that a Trainer cuts short leaves the rest of its round to the next one.
    """

    def __init__(self, source: RolloutSource, updates: int, seed: int) -> None:
        super().__init__()
        self.source, self.updates, self.batches = source, updates, max(1, updates)
        self.rng = np.random.default_rng(seed)
        self.metrics: dict[str, float] = {}
        # The round that is under way, if any.
        self.rollout: Rollout | None = None
        self.drawn: dict[str, np.ndarray] = {}
        self.served = 0

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        """All the samples of this round's batches, or nothing."""
        raise NotImplementedError

    def shortcuts(self, model: Any) -> Shortcuts | None:
        return None

    @property
    def all_served(self) -> bool:
        return self.served == self.batches

    @property
    def finished(self) -> bool:
        return self.rollout is None and self.source.finished

    def setup(self, stage: str) -> None:
        if stage != "fit":
            raise GpilError(f"the online phase can only be fitted; to {stage}, pass the DemoDataModule")
        if self.trainer and (processes := self.trainer.world_size) > 1:
            raise GpilError(f"the online phase runs in one process, not in {processes}; pass devices=1")

    def train_dataloader(self) -> Stream:
        def batches() -> Iterator[Batch]:
            if self.all_served:
                raise GpilError("no model ended the last round; give `fit` the data module, not its loader")
            if self.rollout is None:
                rollout = self.source.collect()
                self.drawn, self.rollout = self.draw(rollout), rollout
            pieces = {name: torch.from_numpy(x).tensor_split(self.batches) for name, x in self.drawn.items()}
            for index in range(self.served, self.batches):
                self.served = index + 1
                yield {name: piece[index] for name, piece in pieces.items()}

        return Stream(self.batches, batches)

    def finish_round(self, model: Any) -> None:
        assert self.rollout is not None
        rewards = model.score(self.rollout)
        learned = self.source.learn(self.rollout, rewards, self.shortcuts(model))
        self.metrics = {"reward": float(rewards.mean()), **learned}
        self.rollout, self.drawn, self.served = None, {}, 0


class OnlineCheckpoints(pl.Callback):
    """Adds the learner, its simulator, the buffers and the round that is under way to a checkpoint.

    A data module's `state_dict` could not leave them out of a checkpoint of weights alone, or miss them.
    """

    torch_rng: torch.Tensor | None = None

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if (data := pl_module.rounds) and has_state(data.source):
            settle(data.source)
            under_way = {"rollout": data.rollout and vars(data.rollout), "drawn": data.drawn}
            checkpoint[KEY] = {
                "format_version": FORMAT_VERSION,
                "described": described(data),
                "source": snapshot(data.source),
                "data": snapshot(data),
                "round": snapshot(under_way | {"served": data.served}),
                "torch_rng": torch.get_rng_state(),
            }

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if not (data := pl_module.rounds):
            return
        path, state = trainer.ckpt_path, checkpoint.get(KEY)
        if not has_state(data.source):
            raise GpilError(
                f"{type(data.source).__name__} cannot be resumed, since it has no STATE or state_dict"
            )
        if state is None:
            raise GpilError(
                f"{path} holds no learner to resume; to start one on its reward, "
                "take the model from load_from_checkpoint and leave out ckpt_path"
            )
        if state["format_version"] > FORMAT_VERSION:
            raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
        for name, value in described(data).items():
            if (theirs := state["described"][name]) != value:
                raise GpilError(f"{path} is of another script: its {name} is {theirs}, not {value}")
        settle(data.source)
        try:
            restore(data.source, state["source"])
            restore(data, state["data"])
        except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise GpilError(f"{path} does not fit this learner: {error!r:.200}") from error
        under_way, self.torch_rng = plain(state["round"]), state["torch_rng"]
        data.rollout = under_way["rollout"] and Rollout(**under_way["rollout"])
        data.drawn, data.served = under_way["drawn"], under_way["served"]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """As late as this, since loggers and other callbacks may draw numbers as they start."""
        if self.torch_rng is not None:
            torch.set_rng_state(self.torch_rng)
            self.torch_rng = None


def settle(source: Any) -> None:
    """A source that collects in a thread has a `wait`, after which its state stands still."""
    if hasattr(source, "wait"):
        source.wait()


def described(data: Any) -> dict[str, Any]:
    """What a saved state is bound to, besides the shapes of its networks."""
    simulator = getattr(data.source, "simulator", None)
    return {
        "learner": type(data.source).__name__,
        "number of environments": simulator and simulator.count,
        "success signal": simulator and simulator.reveal_success,
        "online.updates": data.updates,
        "online.buffer": data.experience.capacity if hasattr(data, "experience") else None,
    }
