"""LeRobot v3 datasets with the flaws that real recordings have."""

import io
import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from gpil_data import read_episodes

ID, KEY = "lab/new-v0", "observation.top"
DEPTHS = np.random.default_rng(0).integers(4096, size=(3, 64, 72), dtype=np.uint16)


def rows_of(episode, values, rate=10, **more):
    return [
        {"episode_index": episode, "frame_index": at, "timestamp": at / rate, KEY: value, **more}
        for at, value in enumerate(values)
    ]


def robot(files, entries, **feature):
    """`files` has the rows of each data file, and `entries` each episode's length and other metadata."""
    usual = {f"{part}/{name}_index": 0 for part in ("data", f"videos/{KEY}") for name in ("chunk", "file")}
    tables = {f"data/0/{at}.parquet": rows for at, rows in enumerate(files)}
    tables["meta/episodes/0/0.parquet"] = [
        {"episode_index": at, **usual, **e} for at, e in enumerate(entries)
    ]
    for name, rows in tables.items():
        Path("robot", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), Path("robot", name))
    info = {"codebase_version": "v3.0", "fps": 10, "total_episodes": len(entries), "video_path": "top.mp4"}
    info |= {"data_path": "data/0/{file_index}.parquet", "features": {KEY: {"dtype": "float32", **feature}}}
    Path("robot/meta/info.json").write_text(json.dumps(info))
    return "robot"


def film(frames, codec="libx264rgb", pixels="rgb24", **options):
    with av.open("robot/top.mp4", "w") as container:
        stream = container.add_stream(codec, 10, options, height=64, width=72, pix_fmt=pixels)
        for frame in (*(av.VideoFrame.from_ndarray(frame, pixels) for frame in frames), None):
            container.mux(stream.encode(frame))


def window(length, start, stop):
    return {"length": length, f"videos/{KEY}/from_timestamp": start, f"videos/{KEY}/to_timestamp": stop}


def firsts(dataset_id=ID):
    return [e.observations.reshape(e.steps + 1, -1)[:, 0].tolist() for e in read_episodes(dataset_id)]


def test_an_episode_takes_only_its_own_frames(run, refused):
    slow = [rows_of(0, [0] * 3, rate=6) + rows_of(1, [0] * 4, rate=6)]
    path = robot(slow, [window(3, 0.0, 0.3), window(4, 0.3, 0.7)], dtype="video")
    film([np.full((64, 72, 3), value, np.uint8) for value in range(7)], crf="0")
    run("import", path, "--id", ID)
    assert firsts() == [[0, 1, 2], [3, 4, 5, 6]]
    lost = [rows_of(0, [0] * 4) + rows_of(1, [0] * 4)]
    robot(lost, [window(4, 0.0, 0.3), window(4, 0.3, 0.7)], dtype="video")
    assert "episode 0, whose 4 rows have 3 frames" in refused("import", path, "--id", "lab/b-v0")
    robot(slow, [window(3, 0.0, 0.3), window(4, 0.0, 0.4)], dtype="video")
    assert "at the same place" in refused("import", path, "--id", "lab/b-v0")


def test_takes_and_stale_file_indices(run, refused):
    files = [rows_of(0, [9.0, 8.0]) + rows_of(0, [1.0, 5.0, 2.0]), rows_of(1, [4.0, 3.0])]
    run("import", robot(files, [{"length": 3}, {"length": 2}]), "--id", ID)
    assert firsts() == [[1, 5, 2], [4, 3]]
    path = robot(files, [{"length": 5}, {"length": 2}])
    assert "2 takes as episode 0" in refused("import", path, "--id", "lab/b-v0")


def test_tasks_are_not_mixed_unasked(run, refused):
    rows = rows_of(0, [1.0, 5.0], task_index=0) + rows_of(1, [4.0, 3.0], task_index=1)
    path = robot([rows], [{"length": 2, "tasks": ["Open it"]}, {"length": 2, "tasks": ["Shut it"]}])
    assert "0 (Open it), 1 (Shut it)" in refused("import", path, "--id", ID)
    for task, expected in ("0", [[1, 5]]), ("shut it", [[4, 3]]), ("all", [[1, 5], [4, 3]]):
        run("import", path, "--id", f"lab/{task[:4]}-v0", "--task", task)
        assert firsts(f"lab/{task[:4]}-v0") == expected


@pytest.mark.parametrize(("format", "frames"), [("PNG", 16 * DEPTHS), ("TIFF", DEPTHS / np.float32(999))])
def test_depth_images_keep_every_bit(run, format, frames):
    cells = []
    for frame in frames:
        Image.fromarray(frame).save(content := io.BytesIO(), format)
        cells.append({"bytes": content.getvalue()})
    run("import", robot([rows_of(0, cells)], [{"length": 3}], dtype="image"), "--id", ID)
    np.testing.assert_array_equal(next(read_episodes(ID)).observations, frames[..., None], strict=True)


@pytest.mark.parametrize("coded", [False, True])
def test_depth_videos_keep_every_bit(run, coded):
    coding = {"video.depth_min": 0.0, "video.depth_max": 3.0, "video.shift": 1.0, "video.use_log": True}
    path = robot([rows_of(0, [0] * 3)], [window(3, 0.0, 0.3)], dtype="video", info=coding if coded else {})
    film(DEPTHS, "libx265", "gray12le", **{"x265-params": "lossless=1:log-level=0:pools=1"})
    run("import", path, "--id", ID)
    expected = np.round(1000 * (4 ** (DEPTHS / 4095) - 1)) if coded else DEPTHS
    np.testing.assert_array_equal(next(read_episodes(ID)).observations[..., 0], expected)
