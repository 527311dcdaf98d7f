"""The labels as one HTML file, with its data, pictures and script inside it."""

import base64
import hashlib
import io
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from gpil_data.layout import Part
from gpil_data.loading import read_episodes
from gpil_data.store import DatasetInfo
from gpil_data.stored import layout_of
from gpil_models.labelling.views import evenly
from gpil_models.vision.backbone import as_pictures
from gpil_rl.labelling.judging import Labelled
from gpil_rl.labelling.tables import episode_row
from gpil_rl.report.page import inlined

POINTS = 120  # of a curve
HEIGHT, MOST_CAMERAS = 96, 3
PICTURES = 16_000  # on the whole page, at about 2.5 kB each
FEWEST_FRAMES, MOST_FRAMES = 4, 40  # of an episode


def film(cameras: Sequence[np.ndarray]) -> str:
    """One JPEG, with the cameras side by side and their frames one under another."""
    columns = []
    for frames in cameras:
        pictures = as_pictures(frames).expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy()
        size = (round(HEIGHT * np.clip(pictures.shape[2] / pictures.shape[1], 0.25, 4)), HEIGHT)
        columns.append(np.concatenate([Image.fromarray(each).resize(size) for each in pictures]))
    Image.fromarray(np.concatenate(columns, axis=1)).save(content := io.BytesIO(), "JPEG", quality=65)
    return inlined(content.getvalue(), "jpeg")


def films(info: DatasetInfo, cameras: Sequence[Part]) -> list[dict[str, Any]]:
    most, found = int(np.clip(PICTURES // info.episodes // len(cameras), FEWEST_FRAMES, MOST_FRAMES)), []
    for episode in read_episodes(info.id):
        shown = evenly(0, episode.steps, min(most, episode.steps + 1))
        picture = film([part.array(episode.observations)[shown] for part in cameras])
        found.append({"film": picture, "frames": len(shown)})
    return found


def drawing(episode: Labelled) -> dict[str, Any]:
    """Curves are in thousandths, at evenly spread steps."""
    curves, events = episode.label.curves, episode.label.events
    shown = evenly(0, episode.steps, min(POINTS, episode.steps + 1) if np.isfinite(curves.progress[0]) else 0)
    return {
        "progress": (1000 * curves.progress[shown]).round().astype(int).tolist(),
        "uncertainty": (1000 * curves.uncertainty[shown]).round().astype(int).tolist(),
        "spans": {
            "idle": [(0, events.moving[0]), (events.moving[1], episode.steps)],
            "stall": events.stalls,
            "regression": events.regressions,
        },
    }


def render(info: DatasetInfo, episodes: Sequence[Labelled], summary: Sequence[str]) -> str:
    cameras = [part for part in layout_of(info).parts if part.is_camera][:MOST_CAMERAS]
    pictures = films(info, cameras) if cameras else [{}] * len(episodes)
    rows = [episode_row(each) | drawing(each) | its for each, its in zip(episodes, pictures, strict=True)]
    template, style, script = (
        (files("gpil_rl.labelling") / f"page.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        title=info.id,
        summary=summary,
        episodes=rows,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
