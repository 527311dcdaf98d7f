"""Videos: a folder with one file per episode, and the frames of an episode within a longer file."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.images import Size, resized, stacked
from gpil_data.importers.source import Column, Columns, Named, Source, files_in

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
LARGEST, SHRUNK_SIDE = 640 * 480, 144  # a video with more pixels gets this shorter side
AT_ONCE = 2  # files that are decoded, and held in memory, side by side


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    times = {file: frame_times(file) for file in files_in(path, SUFFIXES)}
    intervals = sorted(np.median(np.diff(each)) for each in times.values() if len(each) > 1)
    step = float(intervals[len(intervals) // 2]) if intervals else 0.0
    step = 1 / options.fps if options.fps else step
    shapes = {file: frame_shape(file) for file in times}
    size = options.size or common_size(shapes)
    repeats = {file: repeats_at(step, each) for file, each in times.items()}
    uneven = sum(counts is not None for counts in repeats.values())
    decoder = stack.enter_context(closing(Decoder(repeats, size)))

    def episodes() -> Iterator[Columns]:
        for index, file in enumerate(times):
            yield Named({"video": Column(partial(decoder, index), len(times[file]))}, file.name)

    notes = [f"Resampled {uneven} with other frame rates to {1 / step:.4g} per second."] if uneven else []
    if others := sum(shape != size for shape in shapes.values()):
        notes.append(f"Resized {others} to {size[0]} high and {size[1]} wide.")
    return Source(format="videos", episodes=episodes, observations={"": ["video"]}, notes=notes)


def frame_shape(path: Path) -> tuple[int, ...]:
    with reading(path), opened(path) as container:
        return Player()(next(container.decode(video=0))).shape[:2]


def common_size(shapes: dict[Path, tuple[int, ...]]) -> tuple[int, int]:
    """The folder's usual size, shrunk if it is large. No video is stretched to it."""
    height, width = Counter(shapes.values()).most_common(1)[0][0]
    for file, (high, wide) in shapes.items():
        if abs(np.log(high * width / (wide * height))) > 0.05:
            raise GpilError(
                f"{file} is {high} high and {wide} wide, and the others are {height} by {width}; leave it "
                "out, or stretch all to one shape with --size HEIGHT WIDTH"
            )
    scale = SHRUNK_SIDE / min(height, width) if height * width > LARGEST else 1
    return round(scale * height), round(scale * width)


def opened(path: Path) -> Any:
    require("av", "reading videos")
    import av

    # A playlist under a video's name could otherwise make FFmpeg read other files or addresses.
    formats = "mov,matroska,avi"
    return av.open(str(path.resolve()), options={"format_whitelist": formats, "protocol_whitelist": "file"})


def frame_times(path: Path) -> np.ndarray:
    """The seconds at which a whole file's frames are shown."""
    with reading(path), opened(path) as container:
        stream, times, packets, end = container.streams.video[0], [], 0, 0.0
        avi = container.format.name == "avi"  # which stamps frames only in the order of decoding
        units = [float(each.time_base or 0) for each in container.streams]  # in seconds
        for packet in container.demux():
            if packet.size and not packet.is_corrupt:
                ours, unit = packet.stream_index == stream.index, units[packet.stream_index]
                packets += ours
                end = max(end, unit * (max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)))
                if ours and not packet.is_discard:
                    times.append(unit * (packet.dts if avi else packet.pts))
        # FFmpeg takes the end of a cut-off file for the end of the video, so hold it against the header.
        promised, step = (container.duration or 0) / 1e6, 1 / float(stream.guessed_rate or 1)
        if avi:
            promised = float(stream.frames * stream.time_base)
        if packets != stream.frames and end < promised - 1.5 * step:
            raise GpilError(f"{path} is truncated: it ends after {end:.2f} of its {promised:.2f} seconds")
    return np.sort(times)


def repeats_at(step: float, times: np.ndarray) -> np.ndarray | None:
    """How often each frame is on show at intervals of `step`, or None if the frames already come at them."""
    if not step or len(times) < 2:
        return None
    intervals = np.diff(times) / step
    slots = np.append(0, intervals.cumsum())
    drift = np.abs(slots - np.linspace(0, slots[-1], len(slots))).max()
    if drift < 1 and intervals.max() < 1.75 and abs(intervals.mean() - 1) < 0.1:
        return None
    slack = min(1, np.median(intervals)) / 4  # by which a frame may come late and still be shown
    return np.append(np.diff(np.ceil(slots - slack)), 1).astype(int)


class Player:
    """Gives one video's frames as a player shows them, at `size` if there is one."""

    def __init__(self, size: Size = None, depth: bool = False) -> None:
        self.size, self.depth = size, depth
        self.converter: Any = None

    def _start(self, frame: Any) -> None:
        """Phones store their frames sideways or mirrored, and say so in a matrix."""
        from av.video.reformatter import VideoReformatter

        matrix = frame.side_data.get("DISPLAYMATRIX")
        entries = [1, 0, 0, 0, 1] if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
        across, turned_down, _, turned_across, down = entries
        self.sideways = abs(turned_down) > abs(across)
        directions = (turned_down, turned_across) if self.sideways else (down, across)
        self.flips = tuple(slice(None, None, -1 if each < 0 else 1) for each in directions)
        first, *others = frame.format.components
        self.deep = first.bits > 8 and (self.depth or not others)
        self.converter = VideoReformatter()

    def __call__(self, frame: Any) -> np.ndarray:
        if self.converter is None:
            self._start(frame)
        if self.deep:
            plane = frame.planes[0]
            rows = np.frombuffer(plane, ">u2" if frame.format.is_big_endian else "<u2")
            image = rows.reshape(plane.height, -1)[:, : plane.width, None].astype(np.uint16)
        else:
            height, width = self.size[:: -1 if self.sideways else 1] if self.size else (None, None)
            image = self.converter.reformat(frame, width, height, "rgb24").to_ndarray()
        return resized((image.swapaxes(0, 1) if self.sideways else image)[self.flips], self.size)


class Decoder:
    """Gives a whole file's frames by its index, and meanwhile decodes the next file on another core."""

    def __init__(self, repeats: dict[Path, np.ndarray | None], size: Size) -> None:
        self.files, self.size, self.closed = list(repeats.items()), size, False
        self.threads = ThreadPoolExecutor(AT_ONCE)
        self.begun: dict[int, Future[np.ndarray]] = {}

    def __call__(self, index: int) -> np.ndarray:
        for at, file in enumerate(self.files[index : index + AT_ONCE], index):
            if at not in self.begun:
                self.begun[at] = self.threads.submit(stacked, self._frames(*file), None)
        return self.begun.pop(index).result()

    def _frames(self, path: Path, repeats: np.ndarray | None) -> Iterator[np.ndarray]:
        with reading(path), opened(path) as container:
            player, counts = Player(self.size), repeat(1) if repeats is None else repeats
            for frame, count in zip(container.decode(video=0), counts, strict=False):
                if self.closed:  # so that an error or a Ctrl-C does not wait for a long file
                    raise CancelledError
                if count:
                    yield from repeat(player(frame), count)

    def close(self) -> None:
        self.closed = True
        self.threads.shutdown()


def frames_between(
    path: Path, start: float, stop: float, convert: Callable[[Any], np.ndarray], size: Size
) -> tuple[np.ndarray, np.ndarray]:
    """The times and the pictures of the frames from `start` up to `stop`, in seconds."""
    times: list[float] = []

    def frames() -> Iterator[np.ndarray]:
        stream = container.streams.video[0]
        container.seek(int(max(0, start) / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.time >= stop:
                break
            if frame.time >= start:
                times.append(frame.time)
                yield convert(frame)
        if not times:
            raise GpilError(f"{path} has no frame at {max(0, start):.3f} seconds, so it may be truncated")

    with reading(path), opened(path) as container:
        pictures = stacked(frames(), size)
    return np.array(times), pictures
