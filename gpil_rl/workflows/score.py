"""`gpil score`: judge a saved reward on a dataset, and plot what it predicts."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gpil_data import Episode, dataset_info
from gpil_data.layout import Layout
from gpil_data.loading import read_episodes
from gpil_data.store import exists
from gpil_data.stored import content_hash
from gpil_models.rewards.metrics import Trace, summarise, trace
from gpil_models.rewards.saving import load_reward
from gpil_rl import maps
from gpil_rl.envs.spaces import check_observations
from gpil_rl.runs import folder as runs
from gpil_rl.workflows.reel import Scored, write_reel

MOST_LINES = 40  # episodes drawn of each outcome


def fingerprint(episode: Episode, layout: Layout) -> bytes:
    """Of the states that a model would learn from, so that a cut or re-imported copy is known again."""
    digest = hashlib.sha256()
    for rows in episode.until(episode.steps_to_goal or episode.steps).packed(
        replace(layout, entities=None, sight=None)
    ):
        digest.update(rows.tobytes())
    return digest.digest()


def training_episodes(config: dict[str, Any], layout: Layout) -> set[bytes] | None:
    """The fingerprints of the demos that a folder's reward was fitted on, or None if they are not here."""
    if "dataset_id" not in config:
        return None
    seen: set[bytes] = set()
    for source in (config, *config.get("earlier_datasets", ())):
        name = source["dataset_id"]
        if not exists(name) or content_hash(name) != source["dataset_hash"]:
            return None
        fitted = (
            episode for episode in read_episodes(name) if episode.steps_to_goal or config.get("failures")
        )
        seen |= {fingerprint(episode, layout) for episode in fitted}
    return seen


def score_folder(
    folder: Path, dataset_id: str, failures: str | None = None, out: Path | None = None
) -> dict[str, Any]:
    """Write score.json and the plots, and return the former's content with the `folder` that it is in.

    Episodes that the reward was fitted on are left out, unless no other has their outcome.
    """
    model, info = load_reward(folder), dataset_info(dataset_id)
    layout = model.profile.layout
    for each in (info, *([dataset_info(failures)] if failures else [])):
        check_observations(each.observation_space, each.id, layout, "the reward")
    config = runs.read_json(folder / runs.CONFIG) if (folder / runs.CONFIG).exists() else {}
    seen = training_episodes(config, layout)

    scored = [
        Scored(
            name, index, trace(model, episode, failed), bool(seen and fingerprint(episode, layout) in seen)
        )
        for name, failed in [(dataset_id, False), *([(failures, True)] if failures else [])]
        for index, episode in enumerate(read_episodes(name))
    ]
    fresh = {each.trace.succeeded for each in scored if not each.known}
    kept = [each for each in scored if not (each.known and each.trace.succeeded in fresh)]
    traces, held_out = [each.trace for each in kept], not any(each.known for each in kept)
    scores = {
        "dataset_id": dataset_id,
        "failures_id": failures,
        "held_out": None if seen is None else held_out,
        "left_out": len(scored) - len(kept),
        **summarise(traces),
    }

    out = out or folder / "scores" / dataset_id.replace("/", ".")
    runs.write_json(out / "score.json", scores)
    proximity_over_time(traces, dataset_id).savefig(out / "proximity.png", dpi=110)
    if cameras := [part for part in layout.parts if part.is_camera]:
        write_reel(kept, cameras, out / "episodes.gif")
    task = config.get("task") if config.get("task") in maps.GOALS else info.details.get("task")
    if task in maps.GOALS:
        maps.proximity_map(model, task).savefig(out / "map.png", dpi=110)
    return {**scores, "folder": str(out)}


def proximity_over_time(traces: Sequence[Trace], title: str) -> Figure:
    """Thin lines are single episodes, and thick ones the mean of all with that outcome."""
    figure, shares = Figure(figsize=(8.5, 3.4), layout="constrained"), np.linspace(0, 1, 51)
    for axes, name in zip(figure.subplots(1, 2), ("proximity", "uncertainty"), strict=True):
        for succeeded, label, colour in ((True, "successful", "C0"), (False, "failed", "C1")):
            values = [getattr(each, name) for each in traces if each.succeeded == succeeded]
            if values:
                curves = np.array([np.interp(shares, np.linspace(0, 1, len(x)), x) for x in values])
                axes.plot(shares, curves[:MOST_LINES].T, color=colour, alpha=0.2, linewidth=0.7)
                label = f"{len(values)} {label}"
                axes.plot(shares, curves.mean(axis=0), color=colour, linewidth=2.5, label=label, zorder=3)
        axes.set(xlabel="share of the episode", ylabel=name, xlim=(0, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure
