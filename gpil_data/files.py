"""Plumbing for files that may be damaged, readers that may be missing, and writes that may be killed."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from gpil_data.errors import GpilError

SCRATCH = ".partial-"


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name `what` in any failure of the block. Each decoder has its own exceptions for a damaged file."""
    try:
        yield
    except (GpilError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise GpilError(f"cannot read {what}, which may be truncated or damaged ({cause})") from error


@contextmanager
def writing(what: object) -> Iterator[None]:
    """Name `what` and the system's reason if HDF5 fails to write in the block."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        reason = re.search(r"error message = '(.*?)'", str(error))
        raise GpilError(f"cannot write {what}: {reason[1] if reason else error}") from error


@contextmanager
def new_hdf5(path: Path, what: object) -> Iterator[Any]:
    """It has no chunk cache: HDF5 empties that as arrays are freed, where a full disk crashes the process."""
    import h5py

    with writing(what):
        file = h5py.File(path, "w", track_order=True, rdcc_nbytes=0)
    try:
        yield file
    except BaseException:
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    with writing(what):
        file.close()


def require(module: str, purpose: str, package: str | None = None) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise GpilError(f"{purpose} needs an extra: pip install {package or module}") from error


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A hidden folder that lasts for the block. Those of killed processes are swept away first."""
    from filelock import FileLock

    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{SCRATCH}*"):
        with suppress(OSError):  # a living writer holds its lock, which it takes before it makes `work`
            ours = {path.name for path in left.iterdir()} <= {"work", "gpil.lock"}
            if ours and ((left / "work").exists() or time.time() - left.stat().st_mtime > 60):
                with FileLock(left / "gpil.lock", timeout=0):
                    shutil.rmtree(left, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix=SCRATCH, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, "gpil.lock")),
    ):
        folder = Path(name, "work")
        folder.mkdir()
        yield folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has written it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
