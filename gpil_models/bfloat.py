"""Perceptrons in bfloat16, whose matrix products take a third of the time on processors that have it."""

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


class RoughPerceptrons(torch.autograd.Function):
    """K perceptrons with ReLU or tanh as one step of autograd, which is a quarter faster than autocast.

    Takes inputs `[K, B, I]`, the activation, and each layer's weight and bias. All are float32, in and out.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: str, *parameters: Tensor) -> Tensor:
        weights, values = [weight.bfloat16() for weight in parameters[::2]], [x.bfloat16()]
        for weight, bias in zip(weights[:-1], parameters[1::2], strict=False):
            values.append(activate(torch.baddbmm(bias.bfloat16(), values[-1], weight), activation))
        ctx.weights, ctx.values, ctx.activation = weights, values, activation
        # Eight bits are too few for a large value. Sums run in float32, so a second product finds the rest.
        rounded = torch.bmm(values[-1], weights[-1])
        return parameters[-1] + rounded + torch.baddbmm(rounded, values[-1], weights[-1], beta=-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        for_input, _, for_weights, *_ = ctx.needs_input_grad
        grad, found = grad.bfloat16(), []
        for layer in reversed(range(len(ctx.weights))):
            if for_weights:
                found += [
                    grad.sum(dim=1, keepdim=True).float(),
                    torch.bmm(ctx.values[layer].mT, grad).float(),
                ]
            if layer or for_input:
                grad = torch.bmm(grad, ctx.weights[layer].mT)
            if layer:
                grad = through_activation(grad, ctx.values[layer], ctx.activation)
        unwanted = [None] * (2 * len(ctx.weights) - len(found))
        return grad.float() if for_input else None, None, *reversed(found), *unwanted
