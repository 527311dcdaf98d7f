"""LeRobot datasets. In v2 each episode has files of its own, and in v3 episodes share them."""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.arrow import arrow_rows
from gpil_data.importers.source import Columns, Source, first_of
from gpil_data.importers.video import frames_at, stacked


@dataclass(frozen=True)
class Place:
    """Where an episode lies."""

    index: int
    length: int
    data: str
    videos: dict[str, tuple[str, float]]  # by key: the file, and the second at which the episode starts in it


def places_v2(path: Path, info: dict[str, Any], cameras: list[str]) -> Iterator[Place]:
    for entry in map(json.loads, filter(None, (path / "meta/episodes.jsonl").read_bytes().splitlines())):
        index = entry["episode_index"]
        fields = {"episode_index": index, "episode_chunk": index // info["chunks_size"]}
        videos = {key: (info["video_path"].format(video_key=key, **fields), 0.0) for key in cameras}
        yield Place(index, entry["length"], info["data_path"].format(**fields), videos)


def places_v3(path: Path, info: dict[str, Any], cameras: list[str]) -> Iterator[Place]:
    import pyarrow.parquet as pq

    def file_of(entry: dict[str, Any], part: str, template: str, **more: str) -> str:
        chunk, file = entry[f"{part}/chunk_index"], entry[f"{part}/file_index"]
        return info[template].format(chunk_index=chunk, file_index=file, **more)

    for file in sorted(path.glob("meta/episodes/*/*.parquet")):
        names = [name for name in pq.read_schema(file).names if not name.startswith("stats/")]
        for entry in pq.read_table(file, columns=names).to_pylist():
            videos = {
                key: (
                    file_of(entry, f"videos/{key}", "video_path", video_key=key),
                    entry[f"videos/{key}/from_timestamp"],
                )
                for key in cameras
            }
            yield Place(entry["episode_index"], entry["length"], file_of(entry, "data", "data_path"), videos)


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    require("pyarrow", "reading LeRobot datasets")
    import pyarrow.parquet as pq

    info = json.loads((path / "meta/info.json").read_bytes())
    version = info["codebase_version"]
    if not version.startswith(("v2.", "v3.")):
        raise GpilError(f"{path} is LeRobot {version}; versions 2.0, 2.1 and 3.0 can be read")
    kinds = {key: entry["dtype"] for key, entry in info["features"].items() if entry["dtype"] != "string"}
    cameras = [key for key, kind in kinds.items() if kind == "video"]
    places = list((places_v2 if version.startswith("v2.") else places_v3)(path, info, cameras))
    if len(places) < info["total_episodes"]:
        raise GpilError(f"{path}/meta lists {len(places)} of the dataset's {info['total_episodes']} episodes")

    def inside(name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path / name).is_file():
            raise GpilError(f"{path} lacks its file {name}")
        return path / name

    @lru_cache(maxsize=len(kinds) + 1)
    def whole_column(name: str, key: str) -> Any:
        with reading(path / name):
            return pq.read_table(inside(name), columns=[key])[key]

    def column(place: Place, key: str) -> np.ndarray:
        if key in place.videos:
            name, start = place.videos[key]
            times = start + column(place, "timestamp").reshape(-1).astype(np.float64)
            return frames_at(inside(name), times, 0.5 / info["fps"], options.size)
        rows = np.flatnonzero(whole_column(place.data, "episode_index").to_numpy() == place.index)
        if len(rows) < max(1, place.length):
            raise GpilError(
                f"{path / place.data} has {len(rows)} of the {place.length} rows of episode {place.index}"
            )
        values = whole_column(place.data, key).slice(rows[0], rows[-1] - rows[0] + 1).take(rows - rows[0])
        if kinds.get(key) == "image":
            files = (io.BytesIO(image["bytes"].as_py()) for image in values)
            images = (Image.open(file, formats=["PNG", "JPEG"]).convert("RGB") for file in files)
            return stacked(map(np.asarray, images), options.size)
        return arrow_rows(values.combine_chunks())

    def episodes() -> Iterator[Columns]:
        return ({key: partial(column, place, key) for key in kinds} for place in places)

    observed = [key for key in kinds if key.startswith("observation.")]
    success = first_of(kinds, "next.success", "success", "is_success")
    return Source(
        format=f"LeRobot {version}",
        episodes=episodes,
        observations={
            key.removeprefix("observation.") if len(observed) > 1 else "": [key] for key in observed
        },
        actions=["action"] if "action" in kinds else [],
        success=success,
        after_step=success not in ("success", "is_success"),
    )
