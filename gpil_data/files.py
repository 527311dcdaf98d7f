"""Plumbing for files that may be damaged, readers that may be missing, and writes that may be killed."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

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
    for lock in parent.glob(f"{SCRATCH}*/gpil.lock"):
        with suppress(OSError):  # a living writer holds its lock, and a new one is about to take it
            if time.time() - lock.stat().st_mtime > 60:
                with FileLock(lock, timeout=0):
                    shutil.rmtree(lock.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=parent) as name, FileLock(Path(name, "gpil.lock")):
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
