"""Features for learning from few demos."""

import torch
from torch import Tensor, nn

LIMIT = 6.0  # of a standardised value
FADE_RATE = 0.15


def inverse_spread(first: Tensor, second: Tensor) -> Tensor:
    """One over each column's deviation in two sets of rows that count alike. A constant column gets 0."""
    means = first.mean(dim=0), second.mean(dim=0)
    within = first.var(dim=0, correction=0) + second.var(dim=0, correction=0)
    spread = (within / 2 + (means[0] - means[1]).square() / 4).sqrt()
    return torch.where(spread > 1e-6 * means[0].abs(), 1 / spread, 0)


class Whitener(nn.Module):
    """Standardised columns beside a whitened copy of them. No feature depends on a column's units.

    Whitening magnifies what the demos keep small, such as a hand's offset from its object.
    """

    mean: Tensor
    gain: Tensor
    whitening: Tensor
    demo_range: Tensor
    gate: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.size = 2 * columns
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("whitening", torch.eye(columns))
        for name in ("gain", "demo_range", "gate"):
            self.register_buffer(name, torch.ones(columns))

    def calibrate(self, demos: Tensor, play: Tensor) -> None:
        """Take the statistics of demo states, and the spread of the states that random play reaches."""
        self.mean.copy_(demos.mean(dim=0))
        self.gain.copy_(inverse_spread(demos, play))
        standard = self.standard(demos).double()
        values, vectors = torch.linalg.eigh(standard.T @ standard / len(standard))
        self.whitening.copy_(vectors * (values + 0.1).rsqrt() @ vectors.T)
        self.demo_range.copy_(standard.abs().mean(dim=0))

    def fade(self, rows: Tensor) -> None:
        """Turn down the columns in which these states of the learner stray further than the demos do."""
        strayed = self.standard(rows).abs().mean(dim=0) + 1e-9
        self.gate.lerp_((1.5 * self.demo_range / strayed).clamp(max=1).square(), FADE_RATE)

    def standard(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) * self.gain).clamp(-LIMIT, LIMIT)

    def features(self, standard: Tensor, jitter: float = 0.0) -> Tensor:
        """From standardised rows, to which noise of deviation `jitter` is added."""
        gated = (standard + jitter * torch.randn_like(standard) if jitter else standard) * self.gate
        return torch.cat([gated, (gated @ self.whitening).clamp(-LIMIT, LIMIT)], dim=-1)

    def forward(self, rows: Tensor, jitter: float = 0.0) -> Tensor:
        return self.features(self.standard(rows), jitter)
