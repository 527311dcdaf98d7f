"""Layers that run K independent networks as one computation."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn

from gpil_models.config import Activation
from gpil_models.nets.precision import HAS_BFLOAT16, mixed_precision


def tanh(x: Tensor) -> Tensor:
    """On AMD processors torch's tanh is ten times slower than its sigmoid, and costs more than its layer."""
    if x.numel() <= 4096 or not x.is_cpu:
        return x.tanh()
    return (2 * (2 * x.float()).sigmoid() - 1).to(x.dtype)


RESOLUTION = 2e-6  # of a column's size: several times the rounding of float32
STRAYED, FADED = 20, 30  # a column that strays 20 times as far as usual is scaled to a thirtieth
WORTH_AUTOCAST = 2**23  # multiplications per pass
ACTIVATIONS = {"tanh": tanh, "relu": torch.relu, "silu": nn.functional.silu}


class MemberLinear(nn.Module):
    """K linear layers, each initialised like `nn.Linear`."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor, member: int | None = None, precise: bool = False) -> Tensor:
        """`[B, I]` or `[K, B, I]` to `[K, B, O]`; with `member`, `[B, I]` to that member's `[B, O]`.

        With `precise`, the outputs keep the digits of float32 under autocast.
        """
        if member is None:
            product, weight, bias = torch.baddbmm, self.weight, self.bias
            x = x if x.ndim == 3 else x.expand(len(weight), -1, -1)
        else:
            product, weight, bias = torch.addmm, self.weight[member], self.bias[member]  # type: ignore[assignment]
        if not precise:
            return product(bias, x, weight)
        # Products are summed in float32 and then rounded, so a second product finds what the first lost.
        short = weight.to(x.dtype)
        rounded = x.detach() @ short.detach()
        return bias + rounded + product(rounded, x, short, beta=-1)


class MemberMlp(nn.Module):
    """K perceptrons with linear outputs. `sizes` runs from the input's width to the output's."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Activation, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layers = [MemberLinear(members, *pair) for pair in pairwise(sizes)]
        for index, layer in enumerate(self.layers):
            self.add_module(f"layer{index}", layer)
        self.activation, self.members, self.layer_norm = activation, members, layer_norm
        self.products = sum(inputs * outputs for inputs, outputs in pairwise(sizes))  # per row and member

    def forward(self, x: Tensor, member: int | None = None, autocast: bool = False) -> Tensor:
        """Shaped as in `MemberLinear`. `autocast` allows bfloat16 where it pays, and errors of about 0.5%."""
        work = x.shape[-2] * self.products * (self.members if member is None else 1)
        autocast = autocast and HAS_BFLOAT16 and x.is_cpu and work >= WORTH_AUTOCAST
        with mixed_precision() if autocast else nullcontext():
            for layer in self.layers[:-1]:
                x = layer(x, member)
                x = ACTIVATIONS[self.activation](
                    nn.functional.layer_norm(x, x.shape[-1:]) if self.layer_norm else x
                )
            return self.layers[-1](x, member, precise=autocast)


@torch.no_grad()
def initialise_orthogonally(network: nn.Module) -> None:
    """Orthogonal weights with gain √2 and no bias, in every convolution and member layer."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | MemberLinear):
            for weight in layer.weight if isinstance(layer, MemberLinear) else [layer.weight]:
                nn.init.orthogonal_(weight, math.sqrt(2))
            assert layer.bias is not None
            layer.bias.zero_()


class Standardiser(nn.Module):
    """Centres and scales columns by the statistics of all that `update` has seen, and clips to ±10.

    The usual floor of 1e-4 on a column's spread depends on its units. With `floored`, the floor is instead
    what float32 can resolve of that column, so no output depends on any column's units.
    """

    mean: Tensor
    variance: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, size: int, floored: bool = False) -> None:
        super().__init__()
        self.floored = floored
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        self.count += len(x)
        share = len(x) / self.count
        mean = x.mean(dim=0)
        shift = mean - self.mean
        self.variance.lerp_((x - mean).square().mean(dim=0), share).add_(share * (1 - share) * shift**2)
        self.mean += share * shift
        floor = (RESOLUTION * self.mean).square() + 1e-30 if self.floored else 1e-8
        self.std.copy_((self.variance + floor).sqrt() if self.variance.any() else torch.ones_like(self.std))

    @torch.no_grad()
    def fade(self, x: Tensor, usual: Tensor) -> None:
        """Turn down the columns in which `x` strays far further than their `usual` deviation."""
        spread = (x - self.mean).square().mean(dim=0).sqrt()
        self.std.copy_(self.std.maximum(FADED * spread * (spread > STRAYED * usual)))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clamp(-10, 10)
