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
    join: bool = False
    """Join the keys, in their order, into one vector. CSV columns always are."""
    actions: bool = True
    """Keep the actions if the file has any. Only some baselines read them."""
    action_keys: tuple[str, ...] = ()
    """The keys or columns that make the action."""
    success: str = ""
    """The key that marks success with 0 and 1, or `none` to take every episode whole."""
    keep_failures: bool = False
    """Store failed episodes too, for `gpil score`. Training leaves them out."""
    size: tuple[int, int] | None = None
    """Resize images to this height and width."""
    format: Format | None = None
    """By default recognised from the path."""
    episode: str = ""
    """CSV, npz, D4RL, .pt: the key that tells episodes apart, or `none` if each file is one episode."""
    horizon: int | None = None
    """npz, D4RL, .pt: episodes also end after this many rows. For files that do not mark timeouts."""
    time: str = ""
    """CSV: the column that orders an episode's rows, or `none` for the file's order."""
    decimal: Literal["point", "comma"] | None = None
    """CSV: the decimal mark, where the file leaves it open."""
    encoding: str = "utf-8-sig"
    """CSV: the text encoding."""
    missing_chunks: bool = False
    """zarr: read absent chunks as the fill value. Only for files whose writer left out empty chunks."""

    def __post_init__(self) -> None:
        if min(self.size or (1,)) < 1 or (self.horizon is not None and self.horizon < 1):
            raise GpilError("--size and --horizon must be positive")
