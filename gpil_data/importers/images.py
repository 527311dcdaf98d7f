"""Pictures: decoded with all their bits, and resized as they are read."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from gpil_data.errors import GpilError
from gpil_data.layout import SMALLEST_IMAGE

EPISODE_BYTES = 2**30
Size = tuple[int, int] | None
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n", b"II*\0\x08\0\0\0")


def require_small(size: int) -> None:
    if size > EPISODE_BYTES:
        raise GpilError(
            f"one key of an episode may take up to {EPISODE_BYTES / 2**30:g} GiB; make images smaller "
            "with --size HEIGHT WIDTH, choose other --keys, or cut the recording into episodes"
        )


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and sorted(shape)[1] >= SMALLEST_IMAGE


def resizable(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether one observation is a colour, grey or depth image."""
    if len(shape) == 2:
        return dtype.kind in "iu" and min(shape) >= SMALLEST_IMAGE
    return is_image(shape) and min(shape[0], shape[2]) in (1, 3)


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    """Colours are averaged. Depths are picked, since the mean across an edge lies on no surface."""
    if size is None:
        return image
    if image.ndim == 3 and image.shape[0] in (1, 3) and image.shape[0] < image.shape[2]:
        return np.moveaxis(resized(np.moveaxis(image, 0, 2), size), 2, 0)
    if image.shape[:2] == size:
        return image
    if image.dtype != np.uint8 and image.shape[2:] != (3,):
        picks = ((np.arange(new) + 0.5) * old // new for new, old in zip(size, image.shape, strict=False))
        return image[np.ix_(*(pick.astype(int) for pick in picks))]
    if image.dtype == np.uint8 or np.array_equal(image, image.round().clip(0, 255)):
        planes = [image.astype(np.uint8).reshape(*image.shape[:2], *([3] if image.shape[2:] == (3,) else []))]
    else:
        planes = list(np.moveaxis(image.astype(np.float32), 2, 0))
    small = [np.asarray(Image.fromarray(p).resize(size[::-1], Image.Resampling.BILINEAR)) for p in planes]
    return np.stack(small, axis=-1).reshape(*size, *image.shape[2:]).astype(image.dtype)


def stacked(images: Iterable[np.ndarray], size: Size) -> np.ndarray:
    """`[T, H, W, C]`, filled as the images come, so that no second copy is held."""

    def small() -> Iterator[np.ndarray]:
        for count, image in enumerate(images, 1):
            image = resized(image, size)
            require_small(count * image.nbytes)
            yield image

    frames = small()
    first = next(frames)
    return np.fromiter(chain([first], frames), np.dtype((first.dtype, first.shape)))


def decoded(content: bytes) -> np.ndarray:
    """`[H, W, 3]` bytes, or `[H, W, 1]` in the file's own precision for grey and depth."""
    image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "TIFF"])
    if image.getbands() in (("L",), ("I",), ("F",)):
        values = np.asarray(image)
        return values.astype(values.dtype.newbyteorder("="))[..., None]
    return np.asarray(image.convert("RGB"))


class Pictures:
    """An array with one encoded image in each row, as ALOHA and Minari store them, read as its frames."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    @staticmethod
    def in_rows_of(array: Any) -> bool:
        padded = array.dtype == np.uint8 and len(array.shape) == 2
        if not (array.shape[0] and (padded or (array.dtype.kind in "OSV" and len(array.shape) == 1))):
            return False
        first = array[0:1][0]
        content = first.tobytes() if isinstance(first, np.ndarray | np.void) else first
        return isinstance(content, bytes) and content.startswith(SIGNATURES)

    @cached_property
    def first(self) -> np.ndarray:
        return self[0:1][0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], *self.first.shape

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack([decoded(bytes(row)) for row in self.rows[rows]])
