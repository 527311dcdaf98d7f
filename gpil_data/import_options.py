"""What the user may say about a file to import."""

from dataclasses import dataclass
from typing import Literal

from gpil_data.errors import GpilError

Format = Literal["minari", "imitation", "npz", "hdf5", "pt", "zarr", "lerobot", "videos", "csv"]


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    keys: tuple[str, ...] = ()
    """The keys or columns that make the observation; by default all that look like one. * is a wildcard.
    Several keys give a Dict, and NAME=KEY joins all keys of that NAME into one entry of it."""
    drop: tuple[str, ...] = ()
    """Keys or columns to leave out."""
    join: bool = False
    """Join the keys, in their order, into one vector. CSV columns always are."""
    actions: bool = True
    """Keep the actions if the file has any. Only some baselines read them."""
    action_keys: tuple[str, ...] = ()
    """The keys or columns that make the action."""
    success: str = ""
    """The key that marks success with 1, KEY=VALUE for another value, or `none` to take episodes whole."""
    keep_failures: bool = False
    """Store failed episodes too, for `gpil score`. Training leaves them out."""
    size: tuple[int, int] | None = None
    """Resize images to this height and width. Videos larger than 640x480 shrink by default."""
    fps: float | None = None
    """Videos: keep this many frames per second. By default the folder's usual rate."""
    format: Format | None = None
    """By default recognised from the path."""
    episode: str = ""
    """CSV, npz, flat HDF5, .pt: the key that tells episodes apart (in a CSV also several, as subject,trial),
    `none` if each file is one episode, or `rows` if the arrays' first axis counts episodes."""
    split: str = ""
    """robomimic: take only the demos of this split under mask/, such as train or valid."""
    task: str = ""
    """LeRobot: take only the episodes of the task with this index or description, or of `all`."""
    horizon: int | None = None
    """npz, flat HDF5, .pt: episodes also end after this many rows. For files that do not mark timeouts."""
    time: str = ""
    """The column that orders a CSV's rows, or `none` for the file's order and no doubts about clocks."""
    decimal: Literal["point", "comma"] | None = None
    """CSV: the decimal mark, where the file leaves it open."""
    encoding: str = "utf-8-sig"
    """CSV: the text encoding."""
    missing_chunks: bool = False
    """zarr: read absent chunks as the fill value. Only for files whose writer left out empty chunks."""

    def __post_init__(self) -> None:
        if min(self.size or (1,)) < 1 or (self.horizon is not None and self.horizon < 1):
            raise GpilError("--size and --horizon must be positive")
        if self.fps is not None and not 0 < self.fps <= 1000:
            raise GpilError(f"--fps must be above 0 and at most 1000; got {self.fps}")
