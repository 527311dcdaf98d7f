"""The video of `gpil score`: a few episodes, each with its proximity drawn beside its frames."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from gpil_data import read_episodes
from gpil_data.files import replacing
from gpil_data.layout import Part
from gpil_models.rewards.metrics import Trace, value_order_correlation
from gpil_models.vision.backbone import as_pictures

FRAMES, MOST_CAMERAS = 50, 3
HEIGHT, PLOT_WIDTH, MARGIN = 160, 280, 22  # pixels
COLOURS = {True: "#1f77b4", False: "#ff7f0e"}  # as in proximity.png


class Scored(NamedTuple):
    dataset_id: str
    episode: int
    trace: Trace
    known: bool  # whether the reward was fitted on it


def telling(scored: Sequence[Scored]) -> dict[str, Scored]:
    """Of each outcome, a typical episode and the one that the reward gets most wrong, by their titles."""
    good = sorted(
        (x for x in scored if x.trace.succeeded), key=lambda x: value_order_correlation(x.trace.proximity)
    )
    bad = sorted((x for x in scored if not x.trace.succeeded), key=lambda x: -x.trace.proximity[-1])
    chosen: dict[str, Scored] = {}
    for ranked, outcome, worst in (good, "success", "worst-ordered"), (bad, "failure", "highest-scored"):
        chosen |= {f"typical {outcome}": ranked[len(ranked) // 2]} if ranked else {}
        chosen |= {f"{worst} {outcome}": ranked[0]} if len(ranked) > 1 else {}
    return chosen


def plot(title: str, trace: Trace, step: int) -> Image.Image:
    """The whole curve in grey, and in colour as far as `step`."""
    image = Image.new("RGB", (PLOT_WIDTH, HEIGHT), "white")
    draw, values, colour = ImageDraw.Draw(image), trace.proximity, COLOURS[trace.succeeded]
    low, high, right, bottom = min(0, values.min()), max(1, values.max()), PLOT_WIDTH - 8, HEIGHT - 8
    heights = np.interp(values, (low, high), (bottom, MARGIN))
    points = list(zip(np.linspace(MARGIN, right, len(values)).tolist(), heights.tolist(), strict=True))
    draw.rectangle((MARGIN, MARGIN, right, bottom), outline="lightgrey")
    draw.line(points, "darkgrey")
    draw.line(points[: step + 1], colour, width=3)
    draw.circle(points[step], 4, colour)
    draw.text((MARGIN, 6), title, "black")
    draw.text((right, 6), f"{values[step]:.2f}", colour, anchor="ra")
    for value, at in (high, MARGIN), (low, bottom):
        draw.text((MARGIN - 4, at), f"{value:.0f}", "grey", anchor="rm")
    return image


def strip(title: str, scored: Scored, cameras: Sequence[Part]) -> np.ndarray:
    """`[FRAMES, HEIGHT, W, 3]`."""
    episode = next(islice(read_episodes(scored.dataset_id), scored.episode, None))
    steps = np.linspace(0, len(scored.trace.proximity) - 1, FRAMES).round().astype(int)
    panels = []
    for camera in cameras[:MOST_CAMERAS]:
        frames = as_pictures(camera.array(episode.observations)[steps]).expand(-1, 3, -1, -1)
        size = max(1, frames.shape[3] * HEIGHT // frames.shape[2]), HEIGHT
        panels.append([Image.fromarray(frame.permute(1, 2, 0).numpy()).resize(size) for frame in frames])
    panels.append([plot(f"{title}, episode {scored.episode}", scored.trace, step) for step in steps])
    return np.concatenate([np.array(panel) for panel in panels], axis=2)


def write_reel(scored: Sequence[Scored], cameras: Sequence[Part], path: Path) -> None:
    if not (strips := [strip(title, each, cameras) for title, each in telling(scored).items()]):
        return
    pages = map(Image.fromarray, np.concatenate(strips, axis=1))
    first, *rest = (page.quantize(method=Image.Quantize.FASTOCTREE) for page in pages)
    with replacing(path) as scratch:
        first.save(
            scratch, "GIF", save_all=True, append_images=rest, duration=[100] * len(rest) + [1500], loop=0
        )
