"""Policies and rewards as torch modules from raw observations to results, which an exporter can trace.

In use, NumPy packs the observations and assembles the actions. These modules do the same in tensors.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from gpil_data.layout import VIEW_RADIUS, Entities, Layout, Part
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_rl.algorithms.chunk_policy import TEMPERATURE, ChunkPolicy
from gpil_rl.algorithms.policy import Policy
from gpil_rl.envs.spaces import Actions


def packed(layout: Layout, arrays: Sequence[Tensor]) -> Tensor:
    """`Layout.pack`, from one `[B, ...]` tensor for each part to `[B, size]` floats."""
    if layout.entities:
        grids = arrays[0] if layout.parts[0].channels_first else arrays[0].permute(0, 3, 1, 2)
        return entity_rows(layout.entities, grids.float())
    origins = layout.origins or ((),) * len(arrays)
    return torch.cat([part_rows(*each) for each in zip(layout.parts, arrays, origins, strict=True)], dim=1)


def part_rows(part: Part, array: Tensor, origin: tuple[float, ...]) -> Tensor:
    if part.kind == "index":
        return (array[:, None] == part.start + torch.arange(part.size)).float()
    rows = array.reshape(-1, part.size)
    return (rows - torch.tensor(origin, dtype=torch.float64) if origin else rows).float()


def entity_rows(entities: Entities, grids: Tensor) -> Tensor:
    """`Entities.rows`, from `[B, C, H, W]`."""
    width, side = grids.shape[3], 2 * VIEW_RADIUS + 1
    objects = grids[:, list(entities.objects)].flatten(2)
    cells = objects.argmax(dim=2)
    cells = torch.where(objects.amax(dim=2) > 0, cells, cells[:, :1])
    x, y = cells // width, cells % width
    positions = torch.stack([x, y], dim=2).flatten(1).float()
    if not entities.terrain:
        return positions
    padded = nn.functional.pad(grids[:, list(entities.terrain)], [VIEW_RADIUS] * 4)
    stride, steps = padded.shape[3], torch.arange(side)
    window = (x[:, :1] * stride + y[:, :1]) + (steps[:, None] * stride + steps).flatten()
    view = padded.flatten(2).gather(2, window[:, None].expand(-1, len(entities.terrain), -1))
    return torch.cat([positions, view.flatten(1)], dim=1)


def for_env(space: Actions, actions: Tensor, name: str = "action") -> dict[str, Tensor]:
    """`Actions.for_env`, with a name for each array."""
    dtype = getattr(torch, space.dtype)
    if not space.parts:
        if space.shape is None:
            return {name: actions + space.start}
        inside = actions.clamp(torch.tensor(space.low), torch.tensor(space.high))
        return {
            name: (inside if dtype.is_floating_point else inside.round()).to(dtype).reshape(-1, *space.shape)
        }
    sizes = [part.size for part in space.parts]
    if space.discrete:
        pieces = [actions // prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]
    else:
        scores = zip(space.parts, actions.split(sizes, dim=1), strict=True)
        pieces = [piece.argmax(dim=1) if part.discrete else piece for part, piece in scores]
    taken: dict[str, Tensor] = {}
    for key, part, piece in zip(space.keys or range(len(sizes)), space.parts, pieces, strict=True):
        taken |= for_env(part, piece, f"{name}/{key}")
    if space.container == "array":
        return {name: torch.stack(list(taken.values()), dim=1).to(dtype).reshape(-1, *space.array_shape)}
    return taken


class PolicyGraph(nn.Module):
    """`FinalPolicy`. A discrete one draws its action, and also gives the logits that it drew from."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *obs: Tensor) -> dict[str, Tensor]:
        spec = self.policy.spec
        outputs = self.policy.actor(packed(spec.layout, obs), exact=True)
        if not spec.actions.discrete:
            return for_env(spec.actions, self.policy.scaled(outputs))
        gumbel = -(-torch.rand_like(outputs).log()).log()
        return for_env(spec.actions, (outputs + gumbel).argmax(dim=1)) | {"logits": outputs}


class ChunkGraph(nn.Module):
    """One draw of a `ChunkPolicy`: the `[B, executed, ...]` actions to take before the next."""

    def __init__(self, policy: ChunkPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        """From the parts of the observations, followed by standard normal noise."""
        *obs, noise = inputs
        policy, spec = self.policy, self.policy.spec
        chunks = policy.choose(packed(spec.layout, obs), TEMPERATURE * noise)
        actions = for_env(spec.actions, policy.centre + policy.scale * chunks.flatten(0, 1))
        return {name: each.unflatten(0, (-1, policy.config.executed)) for name, each in actions.items()}


class RewardGraph(nn.Module):
    """The `reward`, `proximity` and `uncertainty` of a `ProximityEnsemble`."""

    def __init__(self, model: ProximityEnsemble) -> None:
        super().__init__()
        self.model = model

    def estimate(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = self.model(packed(self.model.profile.layout, obs))
        mean = outputs.mean(dim=0)
        spread = ((outputs - mean).square().sum(dim=0) / max(1, len(outputs) - 1)).sqrt()
        return mean if self.model.config.labels == "ranked" else mean.clamp(0, 1), spread

    def forward(self, *both: Tensor) -> dict[str, Tensor]:
        """From the parts of the observations, followed by those of the next ones."""
        config, count = self.model.config, len(both) // 2
        (before, spread), (after, next_spread) = self.estimate(both[:count]), self.estimate(both[count:])
        if config.form == "log-odds":
            progress = after.clamp(min=1e-20).log() - (1 - after).clamp(min=1e-20).log()
        else:
            progress = after - before if config.form == "difference" else after
        reward = progress - config.uncertainty * next_spread - config.step_cost
        return {"reward": reward, "proximity": before, "uncertainty": spread}
