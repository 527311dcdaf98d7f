"""Flow matching (Lipman et al., 2023): a network that turns noise into samples, given a context."""

import torch
from torch import Tensor, nn

from gpil_models.nets.precision import mixed_precision

BLOCKS = 3
EULER_STEPS = 5


class Flow(nn.Module):
    """A residual perceptron that gives the velocity along the straight path from noise to a sample."""

    def __init__(self, context: int, size: int, width: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(context + size + 1, width), nn.Linear(width, size)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(BLOCKS)
        )

    def forward(self, context: Tensor, x: Tensor, time: Tensor) -> Tensor:
        hidden = self.first(torch.cat([2 * context, x, 4 * time - 2], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)

    def loss(self, context: Tensor, samples: Tensor) -> Tensor:
        noise, time = torch.randn_like(samples), torch.rand_like(samples[:, :1])
        with mixed_precision():
            velocity = self(context, noise.lerp(samples, time), time)
        return nn.functional.mse_loss(velocity.float(), samples - noise)

    def sample(self, context: Tensor, noise: Tensor) -> Tensor:
        x = noise
        for step in range(EULER_STEPS):
            x = x + self(context, x, torch.full_like(x[:, :1], step / EULER_STEPS)) / EULER_STEPS
        return x
