"""Gradient descent with few calls, since small networks cost by the call."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError

Gradients = dict[Tensor, Tensor]  # by parameter


def finite(loss: float, name: str) -> float:
    if not math.isfinite(loss):
        raise GpilError(f"{name} became NaN or infinite; check the data, or lower the learning rate")
    return loss


def adam(parameters: Sequence[Tensor] | nn.Module, lr: float, eps: float = 1e-8) -> torch.optim.Adam:
    found = parameters.parameters() if isinstance(parameters, nn.Module) else parameters
    return torch.optim.Adam(found, lr=lr, eps=eps, fused=True)


def gradients(end: Tensor, parameters: Sequence[Tensor], slopes: Tensor | None = None) -> Gradients:
    """Of a loss, or of whatever has these `slopes` by `end`. Parameters that play no part are left out."""
    found = torch.autograd.grad(end, parameters, slopes, allow_unused=True)
    return {each: grad.contiguous() for each, grad in zip(parameters, found, strict=True) if grad is not None}


def descend(
    optimizer: torch.optim.Optimizer, loss: Tensor | Gradients, max_norm: float | None = None
) -> None:
    """One step of an `adam`, on a loss or on its known gradients.

    It calls the kernel itself, since `step` costs more than the kernel does.
    """
    group = optimizer.param_groups[0]
    known = loss if isinstance(loss, dict) else gradients(loss, group["params"])
    parameters, grads = list(known), list(known.values())
    states = [optimizer.state[each] for each in parameters]
    for each, state in zip(parameters, states, strict=True):
        if not state:
            state.update(
                step=each.new_zeros(()), exp_avg=torch.zeros_like(each), exp_avg_sq=torch.zeros_like(each)
            )
    steps, means, squares = ([state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq"))
    with torch.no_grad():
        if max_norm is not None:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
            torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp(max=1))
        torch._foreach_add_(steps, 1)
        beta1, beta2 = group["betas"]
        options: dict[str, Any] = {"lr": group["lr"], "eps": group["eps"], "beta1": beta1, "beta2": beta2}
        options |= {"weight_decay": 0, "amsgrad": False, "maximize": False}
        torch._fused_adam_(parameters, grads, means, squares, [], steps, **options)
