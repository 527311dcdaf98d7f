"""Where a LeRobot dataset keeps each episode. In v2 it has files of its own, and in v3 it shares them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

from gpil_data.errors import GpilError


@dataclass(frozen=True)
class Window:
    file: str
    start: float = 0.0  # seconds
    stop: float = inf


@dataclass(frozen=True)
class Place:
    index: int
    length: int
    task: str  # its description, if the metadata gives one
    data: str
    videos: dict[str, Window]


def places_of(path: Path, info: dict[str, Any], cameras: list[str]) -> list[Place]:
    version = info["codebase_version"]
    if not version.startswith(("v2.", "v3.")):
        raise GpilError(f"{path} is LeRobot {version}; versions 2.0, 2.1 and 3.0 can be read")
    places: dict[int, Place] = {}
    for place in (places_v2 if version.startswith("v2.") else places_v3)(path, info, cameras):
        if places.setdefault(place.index, place) != place:
            raise GpilError(f"{path}/meta lists two takes as episode {place.index}")
    if len(places) < info["total_episodes"]:
        raise GpilError(f"{path}/meta lists {len(places)} of the dataset's {info['total_episodes']} episodes")
    for key in cameras:
        in_turn = sorted(places.values(), key=lambda place: (place.videos[key].file, place.videos[key].start))
        for earlier, later in pairwise(in_turn):
            first, second = earlier.videos[key], later.videos[key]
            if first.file != second.file:
                continue
            if first.start == second.start or second.start + 0.5 / info["fps"] < first.stop < inf:
                raise GpilError(
                    f"{path}/meta puts episode {earlier.index} and episode {later.index} "
                    f"at the same place in {first.file}"
                )
            earlier.videos[key] = replace(first, stop=min(first.stop, second.start))
    return list(places.values())


def place_of(entry: dict[str, Any], data: str, videos: dict[str, Window]) -> Place:
    return Place(entry["episode_index"], entry["length"], ", ".join(entry.get("tasks") or []), data, videos)


def places_v2(path: Path, info: dict[str, Any], cameras: list[str]) -> Iterator[Place]:
    for entry in map(json.loads, filter(None, (path / "meta/episodes.jsonl").read_bytes().splitlines())):
        index = entry["episode_index"]
        fields = {"episode_index": index, "episode_chunk": index // info["chunks_size"]}
        videos = {key: Window(info["video_path"].format(video_key=key, **fields)) for key in cameras}
        yield place_of(entry, info["data_path"].format(**fields), videos)


def places_v3(path: Path, info: dict[str, Any], cameras: list[str]) -> Iterator[Place]:
    import pyarrow.parquet as pq

    def file_of(entry: dict[str, Any], part: str, template: str, **more: str) -> str:
        chunk, file = entry[f"{part}/chunk_index"], entry[f"{part}/file_index"]
        return info[template].format(chunk_index=chunk, file_index=file, **more)

    for file in sorted(path.glob("meta/episodes/*/*.parquet")):
        names = [name for name in pq.read_schema(file).names if not name.startswith("stats/")]
        for entry in pq.read_table(file, columns=names).to_pylist():
            videos = {
                key: Window(
                    file_of(entry, f"videos/{key}", "video_path", video_key=key),
                    entry[f"videos/{key}/from_timestamp"],
                    entry.get(f"videos/{key}/to_timestamp", inf),
                )
                for key in cameras
            }
            yield place_of(entry, file_of(entry, "data", "data_path"), videos)


def repo_id_of(path: Path) -> str:
    """LeRobot keeps a dataset's id only in the names of its own folders. Elsewhere the last stands in."""
    folder = path.resolve()
    in_cache = re.search(r"/datasets--([^/]+?)--([^/]+)/snapshots/[^/]+$", folder.as_posix())
    found = in_cache or re.search(r"/huggingface/lerobot/([^/]+)/([^/]+)$", folder.as_posix())
    return "/".join(found.groups()) if found else folder.name
