"""The goal proximity ensemble. Equation numbers are those of Lee, Szot, Sun and Lim (2021)."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_data.layout import Observations
from gpil_models.config import ProximityConfig
from gpil_models.data.demos import Batch, DemoProfile
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam
from gpil_models.rewards.base import RewardModel

PROFILE, CONFIG = TypeAdapter(DemoProfile), TypeAdapter(ProximityConfig)
NOISE_FLOOR = 0.02  # proximities below this say little, so their ratios should not count


def proximity_reward(
    before: np.ndarray, after: np.ndarray, uncertainty: np.ndarray, config: ProximityConfig
) -> np.ndarray:
    """Equation 5, or one of its ablations, from the proximity of s and s' and the uncertainty at s'."""
    if config.form == "difference":
        progress = after - before
    elif config.form == "absolute":
        progress = after
    else:
        progress = np.log(after + 1e-20) - np.log(1 - after + 1e-20)
    return progress - config.uncertainty * uncertainty - config.step_cost


class ProximityEnsemble(RewardModel):
    """K networks that predict how near a state is to its goal, from 0 to 1.

    Args:
        profile: `DemoDataModule.profile`.
        config: the defaults are those of `gpil-plus`.
        encoder: a module from observations to `[B, F]` features that all members share, in place of the
            built-in encoders. It is not stored with the weights, so pass it again when loading.
    """

    calibrated: Tensor
    outputs = 1  # of each member

    def __init__(
        self,
        profile: DemoProfile | dict[str, Any],
        config: ProximityConfig | dict[str, Any] | None = None,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.profile, self.config = PROFILE.validate_python(profile), CONFIG.validate_python(config or {})
        # As plain data, so that checkpoints load with weights_only=True.
        self.save_hyperparameters(
            {
                "profile": PROFILE.dump_python(self.profile, mode="json"),
                "config": CONFIG.dump_python(self.config, mode="json"),
            }
        )
        self._build(self.profile, self.config, encoder)

    def _build(self, profile: DemoProfile, config: ProximityConfig, encoder: nn.Module | None) -> None:
        self.delta = config.delta or math.exp(-1 / profile.mean_length)
        self.doorstep = config.doorstep if profile.goal else 1.0
        self.slope = config.slope or 1 / profile.longest
        self.encoder = Encoder(profile.layout, config.scaling, profile.goal, config.members, encoder)
        self.members = MemberMlp(
            config.members, [self.encoder.size, *config.hidden, self.outputs], config.activation
        )
        self.register_buffer("calibrated", torch.tensor(False))
        self.optimizer = adam(self, config.lr)

    def on_fit_start(self) -> None:
        """Standardise inputs by the first demos that the model is fitted on."""
        super().on_fit_start()
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        theirs = getattr(data, "profile", None) or getattr(
            getattr(data, "demos", None), "profile", self.profile
        )
        if theirs.layout.origins != self.profile.layout.origins:
            raise GpilError(
                "these demos and the model measure their columns from different origins; "
                "pass load_demos(ID).measured_as(model.profile.layout)"
            )
        if not self.calibrated and hasattr(data, "calibration_rows"):
            self.encoder.observe(data.calibration_rows().to(self.device))
            self.calibrated.fill_(True)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if batch_idx == 0 and "agent_obs" in batch:
            self.encoder.fade(batch["agent_obs"])

    def forward(self, rows: Tensor, autocast: bool = False) -> Tensor:
        """Each member's unclipped prediction, `[K, B]`. Rewards are too fine for `autocast`."""
        features = self.encoder(rows)
        return self.members(features, autocast=autocast and self.config.mixed_precision)[..., 0]

    def label(self, steps: Tensor, then: Tensor | None = None) -> Tensor:
        """`[B]` proximities of states that lie `steps` before the goal, or before proximities `then`."""
        start = self.doorstep if then is None else then
        if self.config.labels == "linear":
            return (start - self.slope * steps).clamp(min=0).masked_fill(steps == 0, 1)
        return (start * self.delta**steps).masked_fill(steps == 0, 1)

    @torch.no_grad()
    def agent_labels(self, batch: Batch) -> Tensor:
        """`[B]`: counted back from the goal where the learner arrived, and else from where it got to."""
        if "later_obs" not in batch:
            return self.label(batch["agent_steps"])
        later = self(batch["later_obs"], autocast=True).mean(dim=0).clamp(0, self.doorstep)
        return self.label(batch["agent_steps"], later.masked_fill(batch["arrives"], self.doorstep))

    def advantages(self, stretches: dict[str, np.ndarray]) -> np.ndarray:
        """`[B]`: the log of how much better each stretch of the learner's went than its start predicts."""

        def advantage(*columns: Tensor) -> Tensor:
            batch = dict(zip(stretches, columns, strict=True))
            expected = self(batch["agent_obs"], autocast=True).mean(dim=0).clamp(0, 1)
            return ((self.agent_labels(batch) + NOISE_FLOOR) / (expected + NOISE_FLOOR)).log()

        return self.in_blocks(advantage, *stretches.values())

    def loss(self, batch: Batch) -> Tensor:
        """A scalar: equation 1 on demo states, and equation 2 when the batch holds the learner's too."""
        if self.config.labels == "ranked":
            return self._ranking_loss(batch)
        demo_labels = self.label(batch["steps_left"])
        if "agent_obs" not in batch:
            return (self(batch["obs"], autocast=True) - demo_labels).square().mean()
        demo, agent = self(torch.cat([batch["obs"], batch["agent_obs"]]), autocast=True).chunk(2, dim=1)
        shortfall = self.agent_labels(batch) - agent
        weight = torch.where(shortfall > 0, 2 * self.config.expectile, 2 - 2 * self.config.expectile)
        return (demo - demo_labels).square().mean() + (weight * shortfall.square()).mean()

    def _ranking_loss(self, batch: Batch) -> Tensor:
        if "next_obs" not in batch:
            raise GpilError(
                "ranked labels need successive states: build the demos with DemoConfig(pairs=True)"
            )
        now, following = self(torch.cat([batch["obs"], batch["next_obs"]])).chunk(2, dim=1)
        return (nn.functional.softplus(now - following) * (batch["steps_left"] > 0)).mean()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.log("val_loss", self.loss(batch), prog_bar=True, batch_size=len(batch["obs"]), sync_dist=True)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """`[B]` proximities of a batch of `DemoDataModule`, or of raw observations from your own loader."""
        if isinstance(batch, dict) and "steps_left" in batch:
            return torch.from_numpy(self.estimate(batch["obs"].numpy())[:, 0])
        return torch.from_numpy(self.proximity(batch))

    def estimate(self, rows: np.ndarray) -> np.ndarray:
        """`[B, 2]`: the proximity of packed rows, and the members' sample standard deviation."""
        outputs = self.in_blocks(lambda block: self(block).T, rows).T
        mean = outputs.mean(axis=0)
        spread = np.sqrt(((outputs - mean) ** 2).sum(axis=0) / max(1, len(outputs) - 1))
        # A ranking has no scale of its own, so clipping it would flatten most states.
        return np.column_stack([mean if self.config.labels == "ranked" else mean.clip(0, 1), spread])

    def arrival(self, rows: np.ndarray) -> np.ndarray:
        """`[B]` scores of packed rows, by which a run tells the episodes that got to the demos' ends."""
        return self.estimate(rows)[:, 0]

    def form(self, before: np.ndarray, after: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
        """Rewards from the proximity of s and s' and the uncertainty at s', all `[B]` or all `[T, N]`."""
        return proximity_reward(before, after, uncertainty, self.config)

    def score(self, rollout: Rollout) -> np.ndarray:
        before, after = rollout.before_and_after(self.estimate)
        return self.form(before[..., 0], after[..., 0], after[..., 1])

    def proximity(self, obs: Observations) -> np.ndarray:
        """`[B]` proximities of a NumPy batch of raw observations."""
        return self.estimate(self.profile.layout.pack(obs))[:, 0]

    def uncertainty(self, obs: Observations) -> np.ndarray:
        """`[B]`: the members' standard deviation on a NumPy batch of raw observations."""
        return self.estimate(self.profile.layout.pack(obs))[:, 1]

    def reward(self, obs: Observations, next_obs: Observations) -> np.ndarray:
        """`[B]` rewards of a NumPy batch of transitions."""
        rows, next_rows = self.profile.layout.pack(obs), self.profile.layout.pack(next_obs)
        if len(rows) != len(next_rows):
            raise GpilError(f"got {len(rows)} observations but {len(next_rows)} next observations")
        before, after = np.split(self.estimate(np.concatenate([rows, next_rows])), 2)
        return self.form(before[:, 0], after[:, 0], after[:, 1])
