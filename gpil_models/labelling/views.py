"""An episode as a few numbers per frame: one view for its states, and one for each camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data.checks import moving_steps
from gpil_data.episodes import Episode
from gpil_data.layout import Layout, Part
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.cache import cached_patches

STATES = "the states"
MOST_FRAMES = 160  # of a camera in one episode. The frames between them are interpolated.
SAMPLE = 2048  # frames from which a view's principal components are found
STATE_COLUMNS, CAMERA_COLUMNS = 96, 32
PATCH_GRID, PIXEL_GRID, IDLE_GRID = 4, 16, 32  # cells along each side of a picture
STILL_STATE, STILL_PICTURE = 0.01, 0.04  # how far an idle number strays, as a share of its range


@dataclass(frozen=True)
class Recording:
    steps: int
    moving: tuple[int, int]  # the steps at which the idle start ends and the idle end starts
    views: dict[str, np.ndarray]  # `[T + 1, D]` by name; a camera's may have fewer rows, evenly spread
    ends: dict[str, Tensor]  # a camera's `[2, rows, columns, C]` patches of the first and the last frame


def evenly(first: int, last: int, count: int) -> np.ndarray:
    return np.linspace(first, last, count).round().astype(int)


def shrunk(frames: np.ndarray, part: Part, cells: int) -> Tensor:
    """`[B, C, cells, cells]` means of the pixels."""
    pictures = torch.from_numpy(frames.astype(np.float32)).reshape(*frames.shape[:3], -1)
    pictures = pictures if part.channels_first else pictures.permute(0, 3, 1, 2)
    return nn.functional.adaptive_avg_pool2d(pictures, cells)


def moving_span(episode: Episode, layout: Layout) -> tuple[int, int]:
    """From the last step before anything moves to the first after which nothing does."""
    start, stop = episode.steps, 0
    for part in layout.parts:
        array, tolerance = part.array(episode.observations), STILL_STATE
        if part.kind == "image":  # shrinking evens out the flicker of sensors and codecs
            blocks = [shrunk(array[at : at + 32], part, IDLE_GRID) for at in range(0, len(array), 32)]
            small = torch.cat(blocks).numpy()
            array = small.astype(np.uint8) if part.dtype == "uint8" else small.reshape(len(small), -1)
            tolerance = STILL_PICTURE
        start = min(start, episode.steps - moving_steps(Episode(array[::-1]), tolerance))
        stop = max(stop, moving_steps(Episode(array), tolerance))
    return (start, stop) if start < stop else (0, episode.steps)


def record(episode: Episode, layout: Layout, backbone: Backbone | None) -> Recording:
    """What labelling keeps of an episode. Without a backbone, cameras are read as coarse pixels."""
    obs, views, ends, states = episode.observations, {}, {}, []
    shown = evenly(0, episode.steps, min(episode.steps + 1, MOST_FRAMES))
    for part in layout.parts:
        name = f"camera {'/'.join(part.path)}" if part.path else "the video"
        if backbone and part.is_camera:
            patches = torch.from_numpy(cached_patches(backbone, part.array(obs)[shown])[:])
            pooled = nn.functional.adaptive_avg_pool2d(patches.permute(0, 3, 1, 2).float(), PATCH_GRID)
            views[name], ends[name] = pooled.flatten(1).half().numpy(), patches[[0, -1]]
        elif part.kind in ("image", "grid"):
            views[name] = shrunk(part.array(obs)[shown], part, PIXEL_GRID).flatten(1).numpy()
        else:
            states.append(part.rows(obs) if part.kind == "index" else part.array(obs).reshape(-1, part.size))
    if states:
        views[STATES] = np.concatenate(states, axis=1)
    return Recording(episode.steps, moving_span(episode, layout), views, ends)


def view_rows(recordings: Sequence[Recording], name: str) -> list[np.ndarray]:
    """Each episode's `[T + 1, D]` principal components of one view, with a mean variance of 1."""
    arrays = [each.views[name] for each in recordings]
    chosen = [arrays[at] for at in evenly(0, len(arrays) - 1, min(len(arrays), SAMPLE // 16))]
    sample = np.concatenate([rows[evenly(0, len(rows) - 1, 16)] for rows in chosen]).astype(float)
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    # States have units of their own. A camera's columns share theirs, and the quiet ones are only noise.
    gain = (spread > 1e-12 * np.abs(mean)) / (spread + 1e-300 if name == STATES else 1)
    centred = torch.from_numpy((sample - mean) * gain).float()
    count = min(STATE_COLUMNS if name == STATES else CAMERA_COLUMNS, *centred.shape)
    axes = torch.svd_lowrank(centred, min(count + 16, *centred.shape), niter=3)[2][:, :count]
    size = float((centred @ axes).square().mean().sqrt()) or 1.0
    projection = gain[:, None] * axes.numpy() / size
    return [
        stretched((rows - mean) @ projection, each.steps + 1).astype(np.float32)
        for rows, each in zip(arrays, recordings, strict=True)
    ]


def stretched(rows: np.ndarray, count: int) -> np.ndarray:
    if len(rows) == count:
        return rows
    known = evenly(0, count - 1, len(rows))
    return np.column_stack([np.interp(np.arange(count), known, column) for column in rows.T])
