"""Proximity as progress times support, which needs no goal test.

Progress alone pays for states that no demo holds, such as the arm at the goal without the object. Support,
the probability that a state is a demo's and not the learner's, tells such a near miss from success.
"""

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_models.config import ProximityConfig
from gpil_models.data.demos import Batch, DemoProfile
from gpil_models.nets.whitening import Whitener
from gpil_models.rewards.proximity import ProximityEnsemble

JITTER = 0.05
STRAYS = 0.25  # the share of negatives that lie where nobody has been


class SupportEnsemble(ProximityEnsemble):
    """Each member has two outputs: progress along a demo, from 0 to 1, and the logit of support."""

    outputs = 2

    def __init__(
        self, profile: DemoProfile, config: ProximityConfig, encoder: nn.Module | None = None
    ) -> None:
        super().__init__(profile, config, encoder)
        if not isinstance(self.encoder.parts[0][0], Whitener):
            raise GpilError("the support reward needs vector observations, and proximity.scaling=whitened")

    def forward(self, rows: Tensor, autocast: bool = False) -> Tensor:
        progress, support = self.members(self.encoder(rows)).unbind(dim=2)
        return progress.clamp(0, 1) ** 3 * support.sigmoid()

    def arrival(self, rows: np.ndarray) -> np.ndarray:
        """Support counts for less than in the reward: it is fitted against the learner's successes too."""

        def score(block: Tensor) -> Tensor:
            progress, support = self.members(self.encoder(block)).unbind(dim=2)
            return (progress.clamp(0, 1) ** 3 * support.sigmoid() ** (1 / 3)).mean(dim=0)

        return self.in_blocks(score, rows)

    def loss(self, batch: Batch) -> Tensor:
        """Squared error on progress, and cross-entropy on blends of demo states with others (mixup)."""
        whitener: Whitener = self.encoder.parts[0][0]
        demo, other = whitener.standard(batch["obs"]), whitener.standard(batch.get("agent_obs", batch["obs"]))
        # A demo state, moved by the difference of two others. Offline, these are the only negatives.
        stray = demo.roll(1, dims=0) + other - other.roll(2, dims=0)
        chance = torch.rand_like(demo[:, :1])
        other = torch.where(chance < STRAYS, stray, other) if "agent_obs" in batch else stray
        share = (3 * torch.rand_like(chance) - 1).clamp(0, 1)  # of the demo state: a third 0, and a third 1

        outputs = self.members(whitener.features(torch.cat([demo, other.lerp(demo, share)]), JITTER))
        progress, support = outputs[:, : len(demo), 0], outputs[:, len(demo) :, 1]
        labels = (1 - batch["steps_left"] / self.profile.mean_length).clamp(min=0)
        support_loss = nn.functional.binary_cross_entropy_with_logits(support, share.T.expand_as(support))
        return 4 * (progress - labels).square().mean() + support_loss
