"""What is done to a demo's frames before the backbone sees them."""

import numpy as np
import torch
from torch import nn

from gpil_data.checks import SHORTEST_TAIL, SMALLEST_TAIL
from gpil_models.vision.backbone import BLOCK, as_pictures

SHIFT, WARP = 0.08, 0.04  # of a frame's side
LIGHT, TINT = 0.25, 0.06  # the most by which the logarithm of the brightness, and of one colour, changes
STILL = 0.15  # of a clip's largest change


def reshot(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each frame as if the camera had been set up again, in other light."""

    def block(frames: np.ndarray) -> np.ndarray:
        pictures = as_pictures(frames).float()

        def uniform(*shape: int) -> torch.Tensor:
            return torch.from_numpy(rng.uniform(-1, 1, (len(pictures), *shape))).float()

        move = torch.eye(2, 3) + torch.cat([WARP * uniform(2, 2), 2 * SHIFT * uniform(2, 1)], dim=2)
        grid = nn.functional.affine_grid(move, list(pictures.shape), align_corners=False)
        moved = torch.empty_like(pictures)
        # Interpolation blurs, and a model that has seen only blurred shifts takes a sharp one for a fault.
        for half, mode in (slice(0, None, 2), "nearest"), (slice(1, None, 2), "bilinear"):
            moved[half] = nn.functional.grid_sample(pictures[half], grid[half], mode, "border", False)
        lit = moved * (LIGHT * uniform(1, 1, 1) + TINT * uniform(pictures.shape[1], 1, 1)).exp()
        return lit.round().clamp(max=255).byte().numpy()

    return np.concatenate([block(frames[at : at + BLOCK]) for at in range(0, len(frames), BLOCK)])


def active_span(frames: np.ndarray) -> tuple[int, int]:
    """The first and the last frame of a clip without the pauses at its ends."""
    blocks = (as_pictures(frames[at : at + BLOCK]).float() for at in range(0, len(frames), BLOCK))
    small = torch.cat([nn.functional.adaptive_avg_pool2d(block, 16).flatten(1) for block in blocks])
    small = small / small.mean(dim=1, keepdim=True).clamp(min=1)  # a change of exposure is no motion

    def pause(pictures: torch.Tensor) -> int:
        change = (pictures - pictures[0]).abs().amax(dim=1)
        steps = int((change > STILL * change.max()).int().argmax()) - 1
        return steps if steps >= max(SHORTEST_TAIL, SMALLEST_TAIL * len(frames)) else 0

    start, stop = pause(small), len(frames) - 1 - pause(small.flip(0))
    return (start, stop) if start < stop else (0, len(frames) - 1)
