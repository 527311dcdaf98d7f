"""Split a dataset by where its episodes start and end, into two datasets of their own."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.episodes import Episode, flatten
from gpil_data.errors import GpilError
from gpil_data.loading import not_finite, read_episodes
from gpil_data.store import DatasetInfo, dataset_info, dataset_path, require_free, write_derived
from gpil_data.tasks import TASKS, task_class


@dataclass(frozen=True)
class Split:
    """The two sides of a split, and the picture of it if one was drawn."""

    train: DatasetInfo
    holdout: DatasetInfo
    picture: Path | None


def coordinate(episode: Episode, name: str, step: int) -> float:
    """One number of an observation: `2`, `-1`, or `desired_goal:0` in a Dict."""
    key, _, index = name.rpartition(":")
    arrays = flatten(episode.observations)
    if key not in arrays or not re.fullmatch(r"-?\d+", index):
        forms = " or ".join(f"{key}:0" if key else "0" for key in arrays)
        raise GpilError(f"{name!r} is not a coordinate of this dataset; write one like {forms}")
    values = np.ravel(arrays[key][step])
    if not -len(values) <= int(index) < len(values):
        raise GpilError(f"there is no coordinate {name}: indices go from 0 to {len(values) - 1}")
    return float(values[int(index)])


def places(info: DatasetInfo, start: Sequence[str], goal: Sequence[str]) -> dict[str, np.ndarray]:
    """`[E, coordinates]` for starts and for goals. A built-in task knows its own coordinates."""
    task = info.details.get("task")
    if not (start or goal or task in TASKS):
        raise GpilError("name the coordinates to split by with --start or --goal, such as --goal 0 1")
    starts, goals = [], []
    for index, episode in enumerate(read_episodes(info.id)):
        if start or goal:
            end = episode.steps if episode.steps_to_goal is None else episode.steps_to_goal
            starts.append([coordinate(episode, name, 0) for name in start])
            goals.append([coordinate(episode, name, end) for name in goal])
        else:
            first, aim = task_class(str(task)).start_and_goal(episode.observations[:1])
            starts.append(first[0].tolist())
            goals.append(aim[0].tolist())
        if not np.isfinite([*starts[-1], *goals[-1]]).all():
            raise not_finite(info, index)
    found = {"start": np.array(starts, float), "goal": np.array(goals, float)}
    return {name: points for name, points in found.items() if points.size}


def scaled(points: np.ndarray) -> np.ndarray:
    """Each coordinate from 0 to 1 over its range. A constant one is 0.5."""
    span = np.ptp(points, axis=0)
    return np.divide(points - points.min(axis=0), span, out=np.full_like(points, 0.5), where=span > 0)


def outside_coverage(points: np.ndarray, coverage: float, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Keeps a random share of the grid cells that hold a point. With one seed, lower coverages are nested."""
    _, cell = np.unique(
        np.minimum(scaled(points) * cells, cells - 1).astype(int), axis=0, return_inverse=True
    )
    count = cell.max() + 1
    return rng.permutation(count)[cell] >= max(1, round(coverage * count))


def outside_noise(points: np.ndarray, noise: float) -> np.ndarray:
    """Keeps the middle of every range, so that the whole is `noise` times as wide."""
    return (np.abs(scaled(points) - 0.5) > 0.5 / noise).any(axis=1)


def inside_region(points: np.ndarray, region: Sequence[float]) -> np.ndarray:
    if len(region) != 2 * points.shape[1]:
        raise GpilError(f"--region needs a low and a high for each of the {points.shape[1]} coordinates")
    low, high = np.reshape(region, (-1, 2)).T
    return ((low <= points) & (points <= high)).all(axis=1)


def split_dataset(
    dataset_id: str,
    *,
    start: Sequence[str | int] = (),
    goal: Sequence[str | int] = (),
    coverage: float | None = None,
    noise: float | None = None,
    region: Sequence[float] = (),
    cells: int = 4,
    seed: int = 0,
    name: str | None = None,
    picture: Path | None = None,
) -> Split:
    """Write `NAME-train-vN` and `NAME-holdout-vN`. An episode is held out if its start or its goal is.

    `start` names coordinates of the first observation, and `goal` of the last or first successful one.
    Exactly one of `coverage`, `noise` and `region` says what to hold out.
    """
    if sum([coverage is not None, noise is not None, len(region) > 0]) != 1:
        raise GpilError("give exactly one of --coverage, --noise and --region")
    if not (
        (coverage is None or 0 < coverage < 1) and (noise is None or noise > 1) and cells > 1 and seed >= 0
    ):
        raise GpilError("--coverage lies between 0 and 1, --noise and --cells above 1, and --seed from 0")
    info = dataset_info(dataset_id)
    stem, _, version = dataset_id.rpartition("-v")
    ids = {side: f"{name or stem}-{side}-v{version}" for side in ("train", "holdout")}
    for new_id in ids.values():
        require_free(new_id)
    axes = {"start": list(map(str, start)), "goal": list(map(str, goal))}
    points, rng = places(info, **axes), np.random.default_rng(seed)
    rule: dict[str, Any]
    if coverage is not None:
        rule = {"coverage": coverage, "cells": cells, "seed": seed}
        outside = {end: outside_coverage(at, coverage, cells, rng) for end, at in points.items()}
    elif noise is not None:
        rule = {"noise": noise}
        outside = {end: outside_noise(at, noise) for end, at in points.items()}
    else:
        rule = {"region": list(map(float, region))}
        outside = {end: inside_region(at, region) for end, at in points.items()}
    held = np.any(list(outside.values()), axis=0)
    if held.all() or not held.any():
        spans = (f"{end}s span {at.min(0).round(3)} to {at.max(0).round(3)}" for end, at in points.items())
        raise GpilError(f"this would hold out {held.sum()} of {len(held)} episodes; {' and '.join(spans)}")
    if picture is not None:
        draw_split(points, outside, axes, Path(picture))

    def write(side: str, other: str, chosen: np.ndarray) -> DatasetInfo:
        origin = {"side": side, "other_side": ids[other], **rule, **{k: v for k, v in axes.items() if v}}
        return write_derived(ids[side], compress(read_episodes(dataset_id), chosen), info, origin)

    holdout = write("holdout", "train", held)
    try:
        return Split(write("train", "holdout", ~held), holdout, picture)
    except BaseException:
        shutil.rmtree(dataset_path(holdout.id))
        raise


def draw_split(
    points: dict[str, np.ndarray], outside: dict[str, np.ndarray], axes: dict[str, list[str]], path: Path
) -> None:
    """The first two coordinates of each end, or the only one against the episode's number."""
    from matplotlib.figure import Figure

    held = np.any(list(outside.values()), axis=0)
    figure = Figure(figsize=(1.5 + 3.2 * len(points), 4), layout="constrained")
    for panel, (end, at) in zip(
        figure.subplots(1, len(points), squeeze=False)[0], points.items(), strict=True
    ):
        xy = np.column_stack([at, np.arange(len(at))])[:, :2]
        groups = [
            (f"train ({(~held).sum()})", ~held, "tab:blue", "o"),
            (f"held out ({held.sum()})", outside[end], "tab:orange", "x"),
            ("held out for its other end", held & ~outside[end], "0.75", "."),
        ]
        for label, rows, colour, marker in groups[: 1 + len(points)]:
            panel.scatter(
                *xy[rows].T, s=16, color=colour, marker=marker, label=label, zorder=2 - (marker == ".")
            )
        labels = [*(f"coordinate {name}" for name in axes[end]), "episode"] if axes[end] else ["x", "y"]
        panel.locator_params(nbins=6)
        panel.set_title(f"{end.capitalize()}s")
        panel.set_xlabel(labels[0], parse_math=False)
        panel.set_ylabel(labels[1], parse_math=False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    if path.suffix[1:].lower() not in ("png", "svg", "pdf"):
        raise GpilError(f"the picture {path} must end in .png, .svg or .pdf")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
