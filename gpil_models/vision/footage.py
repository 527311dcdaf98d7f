"""A dataset with cameras, read as features. One episode's frames are in memory at a time."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from gpil_data import Demos, Episode, GpilError, dataset_info
from gpil_data.episodes import map_leaves
from gpil_data.layout import Layout
from gpil_data.loading import demo_episodes, demo_layout, not_finite
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.cache import cached_patches
from gpil_models.vision.frames import active_span, reshot
from gpil_models.vision.screening import in_step
from gpil_models.vision.sight import Code, Vision, end_banks, pooled, principal_axes

VIEWS, MOST_VIEWS = 2048, 64  # reshot frames, of all the demos and of one
AT_END = 0.25  # the share of those that show a demo's last frame
SAMPLES = 2048  # frames, and as many views, to which the principal components are fitted
FEWEST_SAMPLES = 8  # of one demo
MOST_ENDS = 128  # demos whose last frames go into the banks


def has_cameras(layout: Layout) -> bool:
    """Whether a backbone can read these observations: they hold cameras, and no other images or grids."""
    pictures = [part for part in layout.parts if part.kind in ("image", "grid")]
    return bool(pictures) and all(part.is_camera for part in pictures)


def require_cameras(layout: Layout, dataset_id: str) -> None:
    if not has_cameras(layout):
        found = ", ".join(f"{part} {part.dtype}".strip() for part in layout.parts)
        raise GpilError(
            f"a backbone reads colour or grey uint8 images, alone or beside states, "
            f"but {dataset_id} holds {found}"
        )


class Shots(NamedTuple):
    """Some observations of one demo."""

    patches: dict[str, Any]  # on disk, by the camera's key
    states: dict[str, np.ndarray]  # the rows of the other parts
    progress: np.ndarray  # from 0 to 1

    @classmethod
    def of(
        cls, obs: Any, progress: np.ndarray, layout: Layout, network: Backbone, seed: int | None = None
    ) -> "Shots":
        """With a `seed`, the frames are reshot."""
        rng, patches, states = np.random.default_rng(seed), {}, {}
        for part in layout.parts:
            if part.kind == "image":
                part.check_pixels(frames := part.array(obs))
                patches[part.key] = cached_patches(network, frames if seed is None else reshot(frames, rng))
            else:
                states[part.key] = layout.part_rows(part, obs)
        return cls(patches, states, progress)

    def spread(self, count: int) -> np.ndarray:
        """The places of up to `count` frames, evenly spread."""
        return np.linspace(0, len(self.progress) - 1, min(count, len(self.progress))).round().astype(int)

    def sample(self, key: str, count: int) -> torch.Tensor:
        return pooled(torch.from_numpy(self.patches[key].oindex[self.spread(count)]))

    def rows(self, layout: Layout, demo: int | None = None) -> np.ndarray:
        assert isinstance(layout.sight, Vision)
        seen = {key: layout.sight.codes[key].of_stored(x, demo) for key, x in self.patches.items()}
        return np.concatenate([(seen | self.states)[part.key] for part in layout.parts], axis=1)


def episode_rows(episode: Episode, layout: Layout) -> Iterator[np.ndarray]:
    """As `episode.packed(layout)`, with a backbone's features taken from the cache."""
    if isinstance(layout.sight, Vision):
        yield Shots.of(episode.observations, np.zeros(0), layout, layout.sight.network).rows(layout)
    else:
        yield from episode.packed(layout)


@dataclass(frozen=True)
class Footage:
    demos: Demos
    views: np.ndarray  # [V, D]: rows of reshot frames
    progress: np.ndarray  # [V] of those
    left_out: list[int]  # the episodes that run against the rest


class Take(NamedTuple):
    """One demo."""

    episode: int
    whole: Shots
    views: Shots | None  # of its last frame first

    def ends(self, key: str) -> torch.Tensor:
        """The patches of its last frame, and of the views of that."""
        seen = [self.views.patches[key][: int((self.views.progress == 1).sum())]] if self.views else []
        return torch.from_numpy(np.concatenate([self.whole.patches[key][-1:], *seen]))


def without_pauses(episode: Episode, layout: Layout) -> Episode:
    """A pause is known only where cameras are all that is observed, and all of them show it."""
    if not all(part.is_camera for part in layout.parts):
        return episode
    starts, stops = zip(
        *(active_span(part.array(episode.observations)) for part in layout.parts), strict=True
    )
    return episode.between(min(starts), max(stops))


def read_footage(
    dataset_id: str, reader: Backbone | Layout, *, reshoot: bool = True, most_frames: int | None = None
) -> Footage:
    """A dataset's successful episodes as rows of features.

    Args:
        dataset_id: A Minari id.
        reader: The backbone to fit new features on, or the layout of a model whose features are kept.
        reshoot: Add views of the frames from a shifted camera and in other light.
        most_frames: Above this many frames, skip evenly. That suits a reward, and not a learner's steps.
    """
    info = dataset_info(dataset_id)
    layout = reader if isinstance(reader, Layout) else demo_layout(info)
    require_cameras(layout, dataset_id)
    network = layout.sight.network if isinstance(layout.sight, Vision) else reader
    assert isinstance(network, Backbone)
    stride = ceil((info.steps + info.episodes) / most_frames) if most_frames else 1
    views = int(np.clip(VIEWS // info.episodes, 2, MOST_VIEWS)) if reshoot else 0
    episodes = tqdm(demo_episodes(info), "features", info.episodes, leave=False, disable=None)
    takes = [
        take(index, without_pauses(episode, layout), layout, network, stride, views if at < VIEWS else 0)
        for at, (index, episode) in enumerate(episodes)
    ]
    kept, codes = screened_and_fitted(takes, layout)
    layout = replace(layout, sight=layout.sight or Vision.of(network, codes))
    rows = [each.whole.rows(layout, at) for at, each in enumerate(kept)]
    for each, block in zip(kept, rows, strict=True):
        if not np.isfinite(block).all():
            raise not_finite(info, each.episode)
    lengths = np.array([len(x) - 1 for x in rows])
    reshots = {at: each.views for at, each in enumerate(kept) if each.views}
    reshot_rows = [shots.rows(layout, at) for at, shots in reshots.items()]
    if codes:
        least = torch.from_numpy(np.min([block.min(axis=0) for block in (*rows, *reshot_rows)], axis=0))
        for part, (_, at) in zip(layout.parts, layout.columns, strict=True):
            if part.key in codes:
                codes[part.key] = codes[part.key]._replace(floor=least[at][-1].clone())
        layout = replace(layout, sight=Vision.of(network, codes))
    demos = Demos(layout=layout, rows=np.concatenate(rows), lengths=lengths)
    if left_out := sorted({each.episode for each in takes} - {each.episode for each in kept}):
        listed = ", ".join(map(str, left_out))
        print(f"Left out the episodes of {dataset_id} that run against the others: {listed}", file=sys.stderr)
    return Footage(
        demos,
        np.concatenate([demos.rows[:0], *reshot_rows]),
        np.concatenate([np.zeros(0), *(shots.progress for shots in reshots.values())]),
        left_out,
    )


def take(index: int, episode: Episode, layout: Layout, network: Backbone, stride: int, views: int) -> Take:
    def shots(steps: np.ndarray, seed: int | None = None) -> Shots:
        obs = map_leaves(itemgetter(steps), episode.observations)
        return Shots.of(obs, steps / episode.steps, layout, network, seed)

    evenly = np.linspace(0, episode.steps, ceil(episode.steps / stride) + 1).round().astype(int)
    drawn = np.random.default_rng(index).integers(episode.steps, size=views)
    drawn[: ceil(AT_END * views)] = episode.steps
    return Take(index, shots(evenly), shots(drawn, seed=index) if views else None)


def screened_and_fitted(takes: list[Take], layout: Layout) -> tuple[list[Take], dict[str, Code]]:
    """The demos to learn from, and each camera's code: the layout's own, or else one that is fitted here."""
    some = takes[:: ceil(len(takes) * FEWEST_SAMPLES / SAMPLES)]
    count, keys = SAMPLES // len(some), list(takes[0].whole.patches)
    axes = (
        {key: code[:2] for key, code in layout.sight.codes.items()}
        if isinstance(layout.sight, Vision)
        else {}
    )
    for key in keys if not axes else ():
        shots = [x for each in some for x in (each.whole, each.views) if x]
        axes[key] = principal_axes(torch.cat([x.sample(key, count) for x in shots]))

    count = max(count, FEWEST_SAMPLES)
    features = [
        torch.cat([each.whole.sample(key, count) @ axes[key][1] for key in keys], 1) for each in takes
    ]
    progress = [each.whole.progress[each.whole.spread(count)] for each in takes]
    kept = [takes[at] for at in in_step([x.numpy() for x in features], progress)]
    if layout.sight:
        return kept, {}
    return kept, {key: Code(*axes[key], end_banks([x.ends(key) for x in kept[:MOST_ENDS]])) for key in keys}
