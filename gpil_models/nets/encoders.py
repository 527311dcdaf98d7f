"""Encoders turn packed rows `[B, D]` into features: `[B, F]`, or `[K, B, F]` if each member has its own."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gpil_data.layout import Layout, Part
from gpil_models.config import Scaling
from gpil_models.goals.rule import GoalRule
from gpil_models.nets.mlp import MemberLinear, Standardiser, initialise_orthogonally
from gpil_models.nets.precision import mixed_precision
from gpil_models.nets.whitening import Whitener


class VectorEncoder(nn.Module):
    """The columns themselves, and where a goal rule is known, the offset, the distance and the test."""

    def __init__(self, size: int, scaling: Scaling, goal: GoalRule | None = None, plain: int = 0) -> None:
        super().__init__()
        self.goal, self.scaling, self.scaled = goal, scaling, size - plain
        self.size = size + (goal.width + 2 if goal else 0)
        self.standardiser = Standardiser(self.size - plain, floored=scaling == "floored")

    def widen(self, rows: Tensor) -> Tensor:
        if self.goal is None:
            return rows[:, : self.scaled]
        offset = self.goal.offset(rows)
        distance = offset.norm(dim=1, keepdim=True)
        return torch.cat([rows[:, : self.scaled], offset, distance, distance <= self.goal.radius], dim=1)

    def forward(self, rows: Tensor) -> Tensor:
        features = self.widen(rows) if self.scaling == "raw" else self.standardiser(self.widen(rows))
        if self.scaled == rows.shape[1]:
            return features
        return torch.cat([features, rows[:, self.scaled :]], dim=1)


def as_planes(rows: Tensor, part: Part) -> Tensor:
    """Rows of a grid or image as floats `[B, C, H, W]`, with the channels last in memory, which is faster."""
    planes = rows.reshape(-1, *part.shape, *(1,) * (3 - len(part.shape)))
    planes = planes if part.channels_first else planes.permute(0, 3, 1, 2)
    return planes.contiguous(memory_format=torch.channels_last).float()


class GridEncoder(nn.Module):
    """The paper's network for Navigation, once per member, on the cells that differ from the usual grid.

    On the whole grid, the walls and floor drown out the few cells that matter, and most units die.
    """

    size = 64
    background: Tensor

    def __init__(self, part: Part, members: int) -> None:
        super().__init__()
        self.part, self.members = part, members
        blank = as_planes(torch.zeros(1, part.size), part)
        self.convolutions = nn.Sequential(
            nn.Conv2d(blank.shape[1], 16 * members, 2),
            nn.MaxPool2d(2),
            nn.ReLU(inplace=True),
            nn.Conv2d(16 * members, 32 * members, 2, groups=members),
            nn.ReLU(inplace=True),
            nn.Conv2d(32 * members, 64 * members, 2, groups=members),
            nn.ReLU(inplace=True),
        )
        self.linear = MemberLinear(members, self.convolutions(blank).numel() // members, self.size)
        self.register_buffer("background", torch.zeros(part.size, dtype=torch.int8))
        initialise_orthogonally(self)

    def forward(self, rows: Tensor) -> Tensor:
        planes = as_planes(rows.to(torch.int8) - self.background, self.part)
        with mixed_precision() if self.training else nullcontext():
            maps = self.convolutions(planes).unflatten(1, (self.members, -1))
            features = (
                self.linear(maps.permute(1, 0, 3, 4, 2).flatten(2)).relu().float()
            )  # from [B, K, C, H, W]
        return features[0] if self.members == 1 else features


class ImageEncoder(nn.Module):
    """A small strided network that all members share. It halves the image until it is at most 5 wide."""

    size = 128

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part
        blank = as_planes(torch.zeros(1, part.size), part)
        channels, side = blank.shape[1], max(blank.shape[2:])
        patch = max(2, side // 32)
        layers: list[nn.Module] = [
            nn.Conv2d(channels, 16, patch, stride=patch),
            nn.GroupNorm(1, 16),
            nn.ReLU(),
        ]
        channels, side = 16, side // patch
        while side > 5:
            layers += [nn.Conv2d(channels, 32, 3, stride=2, padding=1), nn.ReLU()]
            channels, side = 32, (side + 1) // 2
        self.network = nn.Sequential(*layers, nn.Flatten())
        self.network.extend([nn.Linear(self.network(blank).shape[1], self.size), nn.LayerNorm(self.size)])
        self.standardiser = Standardiser(1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(self.standardiser(as_planes(rows, self.part)))


class UserEncoder(nn.Module):
    """Hands a user's module its observations in their own shapes, as floats, and as a dict if they were."""

    def __init__(self, layout: Layout, module: nn.Module) -> None:
        super().__init__()
        self.columns, self.module = layout.columns, module
        with torch.no_grad():
            self.size: int = self(torch.zeros(2, layout.size)).shape[-1]

    def forward(self, rows: Tensor) -> Tensor:
        tree: dict[Any, Any] = {}
        for part, columns in self.columns:
            *parents, key = (None, *part.path)
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[key] = rows[:, columns].float().reshape(-1, *part.shape)
        return self.module(tree[None])


class Encoder(nn.Module):
    """A fitting encoder for each part of an observation, side by side, or the user's `module`."""

    def __init__(
        self,
        layout: Layout,
        scaling: Scaling,
        goal: GoalRule | None = None,
        members: int = 1,
        module: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.parts: list[tuple[Any, slice]]
        if module is not None:
            self.parts = [(UserEncoder(layout, module), slice(None))]
        elif layout.is_vector and scaling == "whitened":
            self.parts = [(Whitener(layout.size), slice(None))]
        elif layout.is_vector:
            terrain = layout.size - 2 * len(layout.entities.objects) if layout.entities else 0
            self.parts = [(VectorEncoder(layout.size, scaling, goal, plain=terrain), slice(None))]
        else:
            self.parts = [(fitting(part, scaling, members), columns) for part, columns in layout.columns]
        for index, (encoder, _) in enumerate(self.parts):
            self.add_module(f"part{index}", encoder)
        self.size: int = sum(encoder.size for encoder, _ in self.parts)
        self.learns = any(True for _ in self.parameters())

    def observe(self, rows: Tensor) -> None:
        """Add rows to the statistics that inputs are standardised by."""
        for encoder, columns in self.parts:
            if isinstance(encoder, VectorEncoder):
                encoder.standardiser.update(encoder.widen(rows[:, columns]))
            elif isinstance(encoder, Whitener):
                encoder.calibrate(rows, rows)
            elif isinstance(encoder, GridEncoder) and not encoder.background.any():
                encoder.background.copy_(rows[:, columns].float().mean(dim=0) > 0.5)
            elif isinstance(encoder, ImageEncoder) and encoder.standardiser.count == 0:
                encoder.standardiser.update(rows[:256, columns].float().reshape(-1, 1))

    def fade(self, played: Tensor, shown: Tensor | None = None) -> None:
        """Turn down the columns that stand all but still in the demos, and vary for the learner.

        The demos say nothing of how to heed those, and a reward would tell demos from the learner by them.
        Without `shown`, the demos are the rows that were observed.
        """
        for encoder, columns in self.parts:
            if isinstance(encoder, VectorEncoder) and encoder.scaling == "floored":
                standardiser = encoder.standardiser
                usual = standardiser.std if shown is None else encoder.widen(shown[:, columns]).std(dim=0)
                standardiser.fade(encoder.widen(played[:, columns]), usual)

    def forward(self, rows: Tensor) -> Tensor:
        if len(self.parts) == 1:
            return self.parts[0][0](rows)
        features = [encoder(rows[:, columns]) for encoder, columns in self.parts]
        leading = max((each.shape[:-1] for each in features), key=len)
        return torch.cat([each.expand(*leading, -1) for each in features], dim=-1)


def fitting(part: Part, scaling: Scaling, members: int) -> nn.Module:
    if part.kind == "grid":
        return GridEncoder(part, members)
    return ImageEncoder(part) if part.kind == "image" else VectorEncoder(part.size, scaling)
