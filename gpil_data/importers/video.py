"""Videos: a folder with one file per episode, and frames at given times."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Columns, Source, files_in, require_small

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
Size = tuple[int, int] | None


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    files = files_in(path, SUFFIXES)

    def episodes() -> Iterator[Columns]:
        return ({"video": partial(whole_video, file, options.size)} for file in files)

    return Source(format="videos", episodes=episodes, observations={"": ["video"]})


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    from PIL import Image

    if size is None or image.shape[:2] == size:
        return image
    return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))


def stacked(images: Iterable[np.ndarray], size: Size) -> np.ndarray:
    """`[T, H, W, C]`, filled as the images come, so that no second copy is held."""

    def small() -> Iterator[np.ndarray]:
        for count, image in enumerate(images, 1):
            image = resized(image, size)
            require_small(count * image.nbytes, "make the images smaller with --size HEIGHT WIDTH")
            yield image

    frames = small()
    first = next(frames)
    return np.fromiter(chain([first], frames), np.dtype((np.uint8, first.shape)))


def upright(frame: Any) -> np.ndarray:
    """A frame as a player shows it. Phones store theirs sideways, with the turn in the metadata."""
    return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def opened(path: Path) -> Any:
    require("av", "reading videos")
    import av

    # A playlist under a video's name could otherwise make FFmpeg read other files or addresses.
    formats = "mov,matroska,avi"
    return av.open(str(path.resolve()), options={"format_whitelist": formats, "protocol_whitelist": "file"})


def whole_video(path: Path, size: Size) -> np.ndarray:
    def frames() -> Iterator[np.ndarray]:
        stream, packets, end = container.streams.video[0], 0, 0.0
        for packet in container.demux():
            if packet.size and not packet.is_corrupt:
                packets += packet.stream is stream
                last = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                end = max(end, float(last * packet.time_base))
            if packet.stream is stream:
                yield from map(upright, packet.decode())
        # FFmpeg takes the end of a cut-off file for the end of the video, so hold it against the header.
        promised, step = (container.duration or 0) / 1e6, 1 / float(stream.guessed_rate or 1)
        if container.format.name == "avi":
            promised = float(stream.frames * stream.time_base)
        if packets != stream.frames and end < promised - 1.5 * step:
            raise GpilError(f"{path} is truncated: it ends after {end:.2f} of its {promised:.2f} seconds")

    with reading(path), opened(path) as container:
        return stacked(frames(), size)


def frames_at(path: Path, times: np.ndarray, tolerance: float, size: Size) -> np.ndarray:
    """The frame nearest to each of the increasing `times`, in seconds."""

    def nearest() -> Iterator[np.ndarray]:
        stream = container.streams.video[0]
        container.seek(int(max(0, times[0] - tolerance) / stream.time_base), stream=stream)
        frames = container.decode(stream)
        frame, following = next(frames), next(frames, None)
        for time in times:
            while following is not None and abs(following.time - time) <= abs(frame.time - time):
                frame, following = following, next(frames, None)
            if abs(frame.time - time) > tolerance:
                raise GpilError(f"{path} has no frame at {time:.3f} seconds, so it may be truncated")
            yield upright(frame)

    with reading(path), opened(path) as container:
        return stacked(nearest(), size)
