"""Perceptrons in bfloat16, whose matrix products take a third of the time on processors that have it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

SUPPORTED = torch.cpu._is_avx512_bf16_supported()


def mixed_precision() -> torch.autocast:
    return torch.autocast("cpu", enabled=SUPPORTED, cache_enabled=False)


def activate(x: Tensor, activation: str) -> Tensor:
    if activation == "tanh":
        return torch.from_numpy(np.tanh(x.float().numpy())).bfloat16()
    x.view(torch.int16).clamp_(min=0)  # a float and its bits have one sign, and integers are quicker
    return x


def through_activation(grad: Tensor, output: Tensor, activation: str) -> Tensor:
    if activation == "tanh":
        return torch.ops.aten.tanh_backward(grad, output)
    grad.view(torch.int16).mul_(output.view(torch.int16).clamp(max=1))
    return grad


class RoughPass:
    """A pass through K perceptrons with ReLU or tanh, which keeps what their gradients need.

    `parameters` are each layer's weight and bias. All tensors are float32, in and out.
    """

    def __init__(self, activation: str, parameters: Sequence[Tensor]) -> None:
        self.activation, self.biases = activation, parameters[1::2]
        self.weights = [weight.bfloat16() for weight in parameters[::2]]
        self.values: list[Tensor] = []  # each layer's input

    def forward(self, x: Tensor) -> Tensor:
        """`[K, B, I]` to `[K, B, O]`."""
        weights, values = self.weights, [x.bfloat16()]
        for weight, bias in zip(weights[:-1], self.biases, strict=False):
            values.append(activate(torch.baddbmm(bias.bfloat16(), values[-1], weight), self.activation))
        self.values = values
        # Eight bits are too few for a large value. Sums run in float32, so a second product finds the rest.
        rounded = torch.bmm(values[-1], weights[-1])
        return self.biases[-1] + rounded + torch.baddbmm(rounded, values[-1], weights[-1], beta=-1)

    def backward(
        self, grad: Tensor, for_input: bool = False, for_parameters: bool = True
    ) -> tuple[Tensor | None, list[Tensor]]:
        """The gradients by the input and by the parameters, as far as they are asked for."""
        grad, found = grad.bfloat16(), []
        for layer in reversed(range(len(self.weights))):
            if for_parameters:
                found += [
                    grad.sum(dim=1, keepdim=True).float(),
                    torch.bmm(self.values[layer].mT, grad).float(),
                ]
            if layer or for_input:
                grad = torch.bmm(grad, self.weights[layer].mT)
            if layer:
                grad = through_activation(grad, self.values[layer], self.activation)
        return grad.float() if for_input else None, found[::-1]


class RoughPerceptrons(torch.autograd.Function):
    """A `RoughPass` as one step of autograd, which is a quarter faster than autocast."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: str, *parameters: Tensor) -> Tensor:
        ctx.rough = RoughPass(activation, parameters)
        return ctx.rough.forward(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        for_input, _, *for_parameters = ctx.needs_input_grad
        by_input, by_parameters = ctx.rough.backward(grad, for_input, for_parameters[0])
        return by_input, None, *(by_parameters or [None] * len(for_parameters))
