"""Locally weighted regression. A frame's features follow the arm linearly only over short distances."""

import torch
from torch import Tensor

NEIGHBOURS = 400
RIDGE = 5e-3  # of the neighbours' total variance
BLOCK = 256  # queries at a time


def local_fit(
    known: tuple[Tensor, Tensor], targets: Tensor, asked: tuple[Tensor, Tensor], bias: bool = True
) -> Tensor:
    """Predict `[Q, T]` targets, each by a linear map that is fitted to the samples around its place.

    Args:
        known: The `[N, D]` places of the samples, and their `[N, I]` inputs.
        targets: Those of the samples, `[N, T]`.
        asked: The `[Q, D]` places and `[Q, I]` inputs to predict for.
        bias: Without it, an input of zero gives zero.
    """

    def block(places: Tensor, inputs: Tensor) -> Tensor:
        gaps, near = torch.cdist(places, known[0]).topk(min(NEIGHBOURS, len(targets)), largest=False)
        weights = (1 - (0.99 * gaps / (gaps[:, -1:] + 1e-9)).square()).square()[..., None]
        weights, x, y = weights / weights.sum(dim=1, keepdim=True), known[1][near], targets[near]
        x_mean, y_mean = (bias * (weights * each).sum(dim=1, keepdim=True) for each in (x, y))
        weighted = (weights * (x - x_mean)).mT
        gram = weighted @ (x - x_mean)
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += RIDGE * diagonal.sum(dim=1, keepdim=True) + 1e-9
        return ((inputs[:, None] - x_mean) @ torch.linalg.solve(gram, weighted @ (y - y_mean)) + y_mean)[:, 0]

    return torch.cat(list(map(block, asked[0].split(BLOCK), asked[1].split(BLOCK))))
