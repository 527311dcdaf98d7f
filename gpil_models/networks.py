"""Layers that run K independent networks as one computation."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpil_models import bfloat
from gpil_models.config import Activation
from gpil_models.descent import Gradients


class NumpyTanh(torch.autograd.Function):
    """On AMD processors torch's tanh is ten times slower than NumPy's, and costs more than its layer."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.from_numpy(np.tanh(x.detach().numpy()))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grad, *ctx.saved_tensors)


def tanh(x: Tensor) -> Tensor:
    large = x.numel() > 4096 and x.is_cpu and x.dtype == torch.float32
    return NumpyTanh.apply(x) if large else x.tanh()


WORTH_ROUNDING = 2**23  # multiplications per pass
ACTIVATIONS = {"tanh": tanh, "relu": torch.relu, "silu": nn.functional.silu}


class MemberLinear(nn.Module):
    """K linear layers, each initialised like `nn.Linear`."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor, member: int | None = None) -> Tensor:
        """`[B, I]` or `[K, B, I]` to `[K, B, O]`; with `member`, `[B, I]` to that member's `[B, O]`."""
        weight = self.weight
        if member is not None:
            return torch.addmm(self.bias[member], x, weight[member])
        return torch.baddbmm(self.bias, x.expand(len(weight), -1, -1), weight)


class MemberMlp(nn.Module):
    """K perceptrons with linear outputs. `sizes` runs from the input's width to the output's."""

    def __init__(self, members: int, sizes: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.layers = [MemberLinear(members, *pair) for pair in pairwise(sizes)]
        for index, layer in enumerate(self.layers):
            self.add_module(f"layer{index}", layer)
        self.activation, self.members = activation, members
        self.products = sum(inputs * outputs for inputs, outputs in pairwise(sizes))  # per row and member

    def forward(self, x: Tensor, member: int | None = None, rough: bool = False) -> Tensor:
        """Shaped as in `MemberLinear`. `rough` allows bfloat16 where it pays, and errors of about 0.5%."""
        members = self.members if member is None else 1
        if rough and self.worth_rounding(x, members):
            parameters = self._weights_and_biases()
            if members < self.members:
                parameters = [each[member, None] for each in parameters]
            outputs = bfloat.RoughPerceptrons.apply(x.expand(members, -1, -1), self.activation, *parameters)
            return outputs if member is None else outputs[0]
        for layer in self.layers[:-1]:
            x = ACTIVATIONS[self.activation](layer.forward(x, member))
        return self.layers[-1].forward(x, member)

    def worth_rounding(self, x: Tensor, members: int) -> bool:
        large = members * x.shape[-2] * self.products >= WORTH_ROUNDING
        return large and bfloat.SUPPORTED and x.is_cpu and self.activation != "silu"

    @torch.no_grad()
    def rough_pass(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Gradients]]:
        """A rough `forward` without autograd, and the way from slopes by its outputs to the gradients."""
        parameters = self._weights_and_biases()
        rough = bfloat.RoughPass(self.activation, parameters)
        outputs = rough.forward(x.expand(self.members, -1, -1))
        return outputs, lambda slopes: dict(zip(parameters, rough.backward(slopes)[1], strict=True))

    def _weights_and_biases(self) -> list[Tensor]:
        return [each for layer in self.layers for each in (layer.weight, layer.bias)]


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

    No column is scaled up by more than the median column over `floor`, so that one which barely
    moves in the demos does not swamp the rest when the learner moves it.
    """

    mean: Tensor
    variance: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, size: int, floor: float = 0.0) -> None:
        super().__init__()
        self.floor = floor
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
        std = (self.variance + 1e-8).sqrt()
        moving = std[self.variance > 1e-8]
        self.std.copy_(std.clamp(min=self.floor * moving.median()) if len(moving) else std.fill_(1))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clamp(-10, 10)
