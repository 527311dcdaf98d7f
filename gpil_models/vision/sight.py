"""From frames to short vectors, on which rewards and learners work as they do on states."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data.layout import Layout, Part, Sight
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.patches import smoothed, spread_out, worst_patch

GRID = 4  # cells along each side of a frame, over which its patches are averaged
COMPONENTS = 48
BANKS, BANK = 4, 256  # groups of demos, and the patches that are kept of each
BLOCK = 64  # frames whose patches are in memory at a time
PREFIX = "sight."  # of its tensors in a model's file


def pooled(patches: Tensor) -> Tensor:
    """`[B, GRID² C]`. Cells overlap, so that the result changes smoothly as an object moves across them."""
    maps = patches.permute(0, 3, 1, 2).float()
    return nn.functional.interpolate(maps, (GRID, GRID), mode="bilinear", antialias=True).flatten(1)


def principal_axes(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The mean `[D]` of `pooled` frames, and `[D, COMPONENTS]` directions in which they vary most."""
    mean = samples.mean(dim=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(samples - mean, q=min(COMPONENTS + 16, *samples.shape), niter=3)[2]
        turn = torch.linalg.qr(torch.randn(COMPONENTS, COMPONENTS)).Q
    # Mixed, so that standardising the columns does not make the weak components as loud as the strong.
    return mean, axes[:, :COMPONENTS] @ turn[: axes.shape[1]]


def end_banks(ends: Sequence[Tensor]) -> Tensor:
    """`[BANKS, BANK, C]`, from each demo's patches `[V, rows, columns, C]` of views of its last frame."""
    groups = (torch.cat(list(ends[at::BANKS])) for at in range(min(BANKS, len(ends))))
    return torch.stack([spread_out(smoothed(group).flatten(0, 1), BANK) for group in groups])


class Code(NamedTuple):
    """What was fitted to one camera's demos.

    A frame's features are the principal components of its pooled patches, which say how far the task has
    come, and then its worst patch's distance from the demos' last frames, which finds what is out of place.
    """

    mean: Tensor
    axes: Tensor
    banks: Tensor
    # The least distance that the demos have from each other. A closer match would look strange to a reward.
    floor: Tensor = torch.zeros(())

    def __call__(self, patches: Tensor, demo: int | None = None) -> Tensor:
        """`[B, COMPONENTS + 1]`. A `demo` is held against the others alone, as a new clip would be."""
        mean, axes, banks, floor = (x.to(patches.device) for x in self)
        if demo is not None and len(banks) > 1:
            banks = banks[torch.arange(len(banks)) != demo % BANKS]
        distance = worst_patch(smoothed(patches), banks.flatten(0, 1)).maximum(floor)
        return torch.column_stack([(pooled(patches) - mean) @ axes, distance]).cpu()

    def of_stored(self, patches: Any, demo: int | None = None) -> np.ndarray:
        """The same, of `cached_patches`."""
        blocks = (torch.from_numpy(patches[at : at + BLOCK]) for at in range(0, patches.shape[0], BLOCK))
        return torch.cat([self(block, demo) for block in blocks]).numpy()


@dataclass(frozen=True, eq=False, repr=False)
class Vision(Sight):
    """A `Sight` with all that it needs to compute its features."""

    network: Backbone
    codes: dict[str, Code]  # by the camera's key

    @classmethod
    def of(cls, network: Backbone, codes: dict[str, Code]) -> Self:
        digest = hashlib.sha256(network.revision.encode())
        for code in codes.values():
            for tensor in code:
                digest.update(tensor.numpy().tobytes())
        return cls(network.name, network.revision, COMPONENTS + 1, digest.hexdigest()[:32], network, codes)

    def rows(self, part: Part, frames: np.ndarray) -> np.ndarray:
        code = self.codes[part.key]
        blocks = [code(self.network(frames[at : at + BLOCK])) for at in range(0, len(frames), BLOCK)]
        return torch.cat(blocks).numpy() if blocks else np.zeros((0, self.width), np.float32)


def sight_tensors(layout: Layout) -> dict[str, Tensor]:
    """What a model's file holds of its layout, beside the description."""
    codes = layout.sight.codes if isinstance(layout.sight, Vision) else {}
    return {f"{PREFIX}{name}.{key}": x for key, code in codes.items() for name, x in code._asdict().items()}


def with_vision(layout: Layout, tensors: dict[str, Tensor], device: str = "auto") -> Layout:
    """A stored layout that can read frames again. Its `sight_tensors` are taken out of `tensors`."""
    if (sight := layout.sight) is None:
        return layout
    keys = [part.key for part in layout.parts if part.kind == "image"]
    codes = {key: Code(*(tensors.pop(f"{PREFIX}{name}.{key}") for name in Code._fields)) for key in keys}
    network = Backbone.named(sight.backbone, sight.revision, device)
    return replace(
        layout, sight=Vision(sight.backbone, sight.revision, sight.width, sight.digest, network, codes)
    )
