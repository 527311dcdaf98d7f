"""One optimiser and one gradient step for every learner."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError


def finite(loss: float, name: str) -> float:
    if not math.isfinite(loss):
        raise GpilError(f"{name} became NaN or infinite; check the data, or lower the learning rate")
    return loss


def adam(parameters: Sequence[Tensor] | nn.Module, lr: float, eps: float = 1e-8) -> torch.optim.Adam:
    found = parameters.parameters() if isinstance(parameters, nn.Module) else parameters
    return torch.optim.Adam(found, lr=lr, eps=eps, fused=True)


def gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    optimizer.zero_grad()
    parameters = optimizer.param_groups[0]["params"]
    loss.backward(inputs=parameters)  # and no others, such as those of a critic that an actor climbs
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optimizer.step()
