"""LeRobot datasets: rows in Parquet files, and cameras in those rows or in videos."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, cached_property, lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.arrow import arrow_rows
from gpil_data.importers.images import Size, decoded, stacked
from gpil_data.importers.lerobot_places import Place, places_of, repo_id_of
from gpil_data.importers.source import Column, Columns, Named, Source, listed
from gpil_data.importers.video import Player, frames_between

DEEPEST_CODE = 4095  # depth videos have 12 bits


class Dataset:
    def __init__(self, path: Path, size: Size) -> None:
        self.path, self.size = path, size
        self.info = json.loads((path / "meta/info.json").read_bytes())
        self.features = {k: entry for k, entry in self.info["features"].items() if entry["dtype"] != "string"}
        self.whole_column = lru_cache(maxsize=len(self.features) + 4)(self.read_column)
        self.keys_in = cache(self.read_keys)

    def inside(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (self.path / name).is_file():
            raise GpilError(f"{self.path} lacks its file {name}")
        return self.path / name

    def read_keys(self, name: str) -> list[str]:
        import pyarrow.parquet as pq

        with reading(self.path / name):
            return pq.read_schema(self.inside(name)).names

    def read_column(self, name: str, key: str) -> Any:
        import pyarrow.parquet as pq

        with reading(self.path / name):
            return pq.read_table(self.inside(name), columns=[key])[key]

    def values(self, name: str, key: str, rows: np.ndarray) -> Any:
        return self.whole_column(name, key).slice(rows[0], rows[-1] - rows[0] + 1).take(rows - rows[0])

    def numbers(self, name: str, key: str, rows: np.ndarray) -> np.ndarray:
        return arrow_rows(self.values(name, key, rows).combine_chunks())

    @cached_property
    def homes(self) -> dict[int, str]:
        """The data file of each episode, by the files themselves."""
        files = [
            file.relative_to(self.path).as_posix() for file in sorted(self.path.glob("data/*/*.parquet"))
        ]
        return {int(i): name for name in files for i in np.unique(self.read_column(name, "episode_index"))}

    def locate(self, place: Place) -> tuple[str, np.ndarray]:
        """An episode's file and rows. The metadata's file may be stale, and may hold an aborted take."""

        def rows_in(name: str) -> np.ndarray:
            return np.flatnonzero(self.whole_column(name, "episode_index").to_numpy() == place.index)

        name = place.data
        if not len(rows := rows_in(name)):
            rows = rows_in(name := self.homes.get(place.index, name))
        if len(rows) < max(1, place.length):
            raise GpilError(
                f"{self.path / name} has {len(rows)} of the {place.length} rows of episode {place.index}"
            )
        order = "frame_index" if "frame_index" in self.keys_in(name) else "timestamp"
        takes = np.split(rows, np.flatnonzero(np.diff(self.numbers(name, order, rows).ravel()) <= 0) + 1)
        meant = takes if len(takes) == 1 else [take for take in takes if len(take) == place.length]
        if len(meant) != 1:
            raise GpilError(
                f"{self.path / name} holds {len(takes)} takes as episode {place.index}, "
                f"of {listed(str(len(take)) for take in takes)} rows; delete all but one"
            )
        return name, meant[0]

    def spans(self, located: list[tuple[Place, str, np.ndarray]]) -> dict[int, tuple[int, int]]:
        """For each episode, the dataset-wide index of its first frame, and how many frames it has."""
        found, start = {}, 0
        for place, name, rows in sorted(located, key=lambda each: each[0].index):
            if "index" in self.keys_in(name):
                start = self.numbers(name, "index", rows[:1]).item()
            found[place.index] = (start, len(rows))
            start += len(rows)
        return found

    def column(self, place: Place, name: str, rows: np.ndarray, key: str) -> np.ndarray:
        if key in place.videos:
            return self.frames(place, key, self.numbers(name, "timestamp", rows).ravel().astype(float))
        if self.features[key]["dtype"] == "image":
            return stacked(
                (decoded(cell["bytes"].as_py()) for cell in self.values(name, key, rows)), self.size
            )
        return self.numbers(name, key, rows)

    def frames(self, place: Place, key: str, stamps: np.ndarray) -> np.ndarray:
        """A frame for each row, from the episode's own part of the video."""
        window, slack = place.videos[key], 0.5 / self.info["fps"]
        file, coding = self.inside(window.file), self.features[key].get("info") or {}
        depth = any(coding.get(flag) for flag in ("is_depth_map", "video.is_depth_map"))
        convert = Player(depth=depth)
        times, frames = frames_between(file, window.start - slack, window.stop - slack, convert, self.size)
        # As many frames as rows were written together, whatever clock stamped the rows.
        if len(frames) != len(stamps):
            wanted = window.start + stamps
            nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
            if (missed := np.abs(times[nearest] - wanted) > slack).any():
                raise GpilError(
                    f"{file} has no frame at {wanted[missed][0]:.3f} seconds for episode {place.index}, "
                    f"whose {len(stamps)} rows have {len(frames)} frames; "
                    "the camera lost some, or the file is truncated"
                )
            frames = frames[nearest]
        return depths(frames, coding) if frames.dtype == np.uint16 and "video.depth_max" in coding else frames


def depths(codes: np.ndarray, coding: dict[str, Any]) -> np.ndarray:
    """A depth video's codes in the recorded unit: whole millimetres, or metres."""
    near, far, shift = (coding[f"video.{name}"] for name in ("depth_min", "depth_max", "shift"))
    spaced = np.geomspace if coding["video.use_log"] else np.linspace
    metres = spaced(near + shift, far + shift, DEEPEST_CODE + 1) - shift
    if coding.get("depth_unit") == "m":
        return metres.astype(np.float32)[codes]
    return (1000 * metres).round().clip(0, 2**16 - 1).astype(np.uint16)[codes]


def of_one_task(tasks: list[tuple[int, str]], wanted: str) -> list[bool]:
    """Which episodes to take, given each one's task index and description."""
    known = dict(sorted(tasks))
    if wanted == "all" or (not wanted and len(known) < 2):
        return [True] * len(tasks)
    taken = [bool(wanted) and wanted.casefold() in (str(index), text.casefold()) for index, text in tasks]
    if not any(taken):
        choices = listed(f"{index} ({text})" if text else str(index) for index, text in known.items())
        raise GpilError(
            f"the dataset holds {len(known)} tasks, and a reward learns one goal; choose --task from "
            f"{choices}, or pass --task all if they share a goal or the observation shows which it is"
        )
    return taken


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    require("pyarrow", "reading LeRobot datasets")
    dataset = Dataset(path, options.size)
    features = dataset.features
    places = places_of(path, dataset.info, [key for key in features if features[key]["dtype"] == "video"])
    located, tasks = [], []
    for place in places:
        name, rows = dataset.locate(place)
        numbered = "task_index" in dataset.keys_in(name)
        tasks.append((dataset.numbers(name, "task_index", rows[:1]).item() if numbered else 0, place.task))
        located.append((place, name, rows))
    task_names = {place.index: text or str(index) for place, (index, text) in zip(places, tasks, strict=True)}
    spans = dataset.spans(located)
    located = [each for each, taken in zip(located, of_one_task(tasks, options.task), strict=True) if taken]

    def scalar(key: str) -> bool:
        if not features[key]["dtype"].startswith(("bool", "int", "uint", "float")) or key.endswith("index"):
            return False
        return prod(features[key].get("shape") or dataset.column(*located[0], key).shape[1:]) == 1

    scalars = set(filter(scalar, features)) if located else set()

    def episodes() -> Iterator[Columns]:
        for place, name, rows in located:
            read = partial(dataset.column, place, name, rows)
            columns = {key: Column(partial(read, key), len(rows), key in scalars) for key in features}
            yield Named(columns, index=place.index, task=task_names[place.index])

    observed = [key for key in features if key.startswith("observation.")]
    return Source(
        format=f"LeRobot {dataset.info['codebase_version']}",
        episodes=episodes,
        observations={
            key.removeprefix("observation.") if len(observed) > 1 else "": [key] for key in observed
        },
        actions=["action"] if "action" in features else [],
        after_step=False,
        pays_one=True,
        details={
            "lerobot": {
                "repo_id": repo_id_of(path),
                "total_episodes": dataset.info["total_episodes"],
                "total_frames": dataset.info.get("total_frames", sum(rows for _, rows in spans.values())),
                "spans": {str(place.index): spans[place.index] for place, _, _ in located},
            }
        },
    )
