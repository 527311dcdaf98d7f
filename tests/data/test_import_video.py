import io
import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from gpil_data import read_episodes

ID = "lab/new-v0"
FRAMES = np.random.default_rng(0).integers(256, size=(16, 32, 48, 3), dtype=np.uint8)


def write_video(path, frames, turn=0, **options):
    """Lossless, with key frames that do not fall on the episodes' starts."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        picture = {"height": frames.shape[1], "width": frames.shape[2], "pix_fmt": "rgb24"}
        stream = container.add_stream("libx264rgb", 10, {"crf": "0", "g": "4", "threads": "1"}, **picture)
        if turn:
            stream.set_display_rotation(turn)
        for frame in (*(av.VideoFrame.from_ndarray(frame) for frame in frames), None):
            container.mux(stream.encode(frame))


def test_folder_of_videos_is_exact_and_in_natural_order(run):
    for name, count in ("take10.MP4", 5), ("take2.mkv", 4), ("Take1.avi", 3):
        write_video(f"clips/{name}", FRAMES[:count])
    Path("clips/._take2.mp4").touch()
    Path("clips/notes.txt").touch()
    run("import", "clips", "--id", ID)
    for episode, count in zip(read_episodes(ID), (3, 4, 5), strict=True):
        np.testing.assert_array_equal(episode.observations, FRAMES[:count])


def test_a_video_filmed_sideways_is_turned_upright(run):
    write_video("a.mp4", FRAMES, turn=90)
    run("import", "a.mp4", "--id", ID)
    np.testing.assert_array_equal(next(read_episodes(ID)).observations, np.rot90(FRAMES, axes=(1, 2)))


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), FRAMES[:, :, ::-1]),
        ((1, 0, 0, -1), FRAMES[:, ::-1]),
        ((-1, 0, 0, -1), FRAMES[:, ::-1, ::-1]),
        ((0, 1, 1, 0), FRAMES.swapaxes(1, 2)),
        ((0, 1, -1, 0), np.rot90(FRAMES, -1, axes=(1, 2))),
    ],
    ids=["mirrored", "flipped", "half turn", "transposed", "clockwise"],
)
def test_the_display_matrix_is_applied(run, matrix, shown):
    write_video(path := Path("a.mp4"), FRAMES)
    content = bytearray(path.read_bytes())
    a, b, c, d = (entry << 16 for entry in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    run("import", path, "--id", ID)
    np.testing.assert_array_equal(next(read_episodes(ID)).observations, shown)


def timed_video(path, milliseconds):
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264rgb", 10, {"crf": "0"}, height=32, width=48, pix_fmt="rgb24")
        stream.codec_context.time_base = Fraction(1, 1000)
        for image, time in zip(FRAMES, milliseconds, strict=False):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_steps_are_even_in_time(run):
    timed_video("clips/a.mkv", [0, 100, 200, 300, 600, 700, 900])
    timed_video("clips/b.mkv", [0, 110, 195, 305, 400])
    timed_video("clips/c.mkv", [0, 50, 100, 150, 200, 250, 300])
    assert "Resampled 2" in run("import", "clips", "--id", ID)
    shown = [0, 1, 2, 3, 3, 3, 4, 5, 5, 6], [0, 1, 2, 3, 4], [0, 2, 4, 6]
    for episode, frames in zip(read_episodes(ID), shown, strict=True):
        np.testing.assert_array_equal(episode.observations, FRAMES[frames])


def test_videos_of_other_sizes(run, refused, monkeypatch):
    write_video("clips/a.mp4", FRAMES)
    write_video("clips/b.mp4", FRAMES[:, :16])
    assert "--size" in refused("import", "clips", "--id", ID)
    monkeypatch.setattr("gpil_data.importers.images.EPISODE_BYTES", FRAMES.nbytes // 2)
    assert "--size" in refused("import", "clips/a.mp4", "--id", ID)
    assert "(16, 24, 3)" in run("import", "clips", "--id", ID, "--size", 16, 24)


def test_one_shape_in_several_sizes_at_a_lower_rate(run, monkeypatch):
    ramp = np.arange(16, dtype=np.uint8)[:, None, None, None] * 10 + np.zeros_like(FRAMES)
    write_video("clips/a.mp4", ramp)
    write_video("clips/b.mp4", ramp)
    write_video("clips/c.mp4", ramp.repeat(2, axis=1).repeat(2, axis=2).swapaxes(1, 2), turn=90)
    assert "Resized 1 to 32 high and 48 wide" in run("import", "clips", "--id", ID, "--fps", 2)
    for episode in read_episodes(ID):
        np.testing.assert_allclose(episode.observations, ramp[[0, 5, 10, 15]], atol=2)
    monkeypatch.setattr("gpil_data.importers.video.LARGEST", 1000)
    monkeypatch.setattr("gpil_data.importers.video.SHRUNK_SIDE", 16)
    assert "(16, 24, 3)" in run("import", "clips", "--id", "lab/small-v0")


@pytest.mark.parametrize("name", ["a.mp4", "streamable.mp4", "a.mkv", "a.avi"])
def test_truncated_video(refused, name):
    write_video(path := Path(name), FRAMES, **({"movflags": "faststart"} if "stream" in name else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    line = refused("import", path, "--id", ID)
    assert name in line and "truncated" in line


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def lerobot(version):
    """Two episodes, of FRAMES[:7] and FRAMES[7:], whose timestamps jitter."""

    def save(name, rows):
        Path("robot", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), Path("robot", name))

    spans, camera = [(0, 7), (7, 16)], "observation.images.top"
    episodes = [
        [
            {
                "episode_index": index,
                "timestamp": (row - start) / 10 + 0.03 * (-1) ** row,
                "observation.state": [index, row / 2],
                "observation.images.wrist": png(FRAMES[row]),
                "action": [row * 1.0],
                "next.success": row in (6, 11, 12),
            }
            for row in range(start, stop)
        ]
        for index, (start, stop) in enumerate(spans)
    ]
    kinds = dict.fromkeys(episodes[0][0], "float32") | {camera: "video", "observation.images.wrist": "image"}
    info = {"codebase_version": version, "fps": 10, "total_episodes": 2, "chunks_size": 1000}
    info["features"] = {key: {"dtype": kind} for key, kind in kinds.items()}
    entries = [{"episode_index": index, "length": len(rows)} for index, rows in enumerate(episodes)]
    Path("robot/meta").mkdir(parents=True)
    if version == "v2.1":
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        Path("robot/meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
        for index, span in enumerate(spans):
            save(f"data/chunk-000/episode_00000{index}.parquet", episodes[index])
            write_video(f"robot/videos/chunk-000/{camera}/episode_00000{index}.mp4", FRAMES[slice(*span)])
    else:
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        for entry, (start, _) in zip(entries, spans, strict=True):
            entry |= {
                f"{part}/{n}_index": 0 for part in ("data", f"videos/{camera}") for n in ("chunk", "file")
            }
            entry[f"videos/{camera}/from_timestamp"] = start / 10
        save("meta/episodes/chunk-000/file-000.parquet", entries)
        save("data/chunk-000/file-000.parquet", episodes[0] + episodes[1])
        write_video(f"robot/videos/{camera}/chunk-000/file-000.mp4", FRAMES)
    Path("robot/meta/info.json").write_text(json.dumps(info))
    return "robot"


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot(run, refused, version):
    run("import", lerobot(version), "--id", ID)
    for episode, rows in zip(read_episodes(ID), (np.arange(7), np.arange(7, 13)), strict=True):
        np.testing.assert_array_equal(episode.observations["images.top"], FRAMES[rows])
        np.testing.assert_array_equal(episode.observations["images.wrist"], FRAMES[rows])
        np.testing.assert_array_equal(episode.observations["state"][:, 1], rows / 2)
        np.testing.assert_array_equal(episode.actions[:, 0], rows[:-1])

    video = max(Path("robot").rglob("*.mp4"))
    write_video(video, FRAMES[:8])
    assert "has no frame at" in refused("import", "robot", "--id", "lab/b-v0")
    video.unlink()
    assert video.name in refused("import", "robot", "--id", "lab/b-v0")
    assert "observations (2,)" in run("import", "robot", "--id", "lab/b-v0", "--keys", "observation.state")
