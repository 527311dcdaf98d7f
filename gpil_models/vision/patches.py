"""Comparing frames patch by patch, as PatchCore does (Roth et al., 2022).

A dropped block changes a few patches and hardly the whole picture, while a camera that has shifted changes
the whole picture and hardly the set of its patches.
"""

import torch
from torch import Tensor, nn

SKETCH = 32  # random directions along which patches are compared when a bank is chosen


def smoothed(patches: Tensor) -> Tensor:
    """From `[B, rows, columns, C]` to `[B, P, C]`: the mean of each 3x3 window that lies inside the grid."""
    window = [min(3, side) for side in patches.shape[1:3]]
    means = nn.functional.avg_pool2d(torch.as_tensor(patches).permute(0, 3, 1, 2).float(), window, stride=1)
    return means.permute(0, 2, 3, 1).flatten(1, 2)


def worst_patch(patches: Tensor, bank: Tensor) -> Tensor:
    """`[B]`: how far each frame's strangest patch `[B, P, C]` lies from the nearest of a bank `[N, C]`."""
    halves = bank.square().sum(dim=1) / 2
    # A few frames at a time, so that their table of distances stays in the processor's cache.
    size = max(1, (2**18 if patches.is_cpu else 2**26) // (patches.shape[1] * len(bank)))
    nearest = [
        torch.addmm(halves, x.flatten(0, 1), bank.T, alpha=-1).amin(dim=1) for x in patches.split(size)
    ]
    squares = patches.square().sum(dim=2) + 2 * torch.cat(nearest).view(patches.shape[:2])
    return squares.amax(dim=1).clamp(min=0).sqrt()


def spread_out(patches: Tensor, count: int) -> Tensor:
    """`count` of the patches `[N, C]`, each the furthest from those before it, which keeps the rare ones."""
    directions = torch.randn(patches.shape[1], SKETCH, generator=torch.Generator().manual_seed(0))
    sketch = patches @ directions
    squares, gaps, chosen = sketch.square().sum(dim=1), torch.full((len(patches),), torch.inf), [0]
    for _ in range(count - 1):
        gaps = gaps.minimum(torch.addmv(squares + squares[chosen[-1]], sketch, sketch[chosen[-1]], alpha=-2))
        chosen.append(int(gaps.argmax()))
    return patches[chosen]
