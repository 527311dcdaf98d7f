"""The error that users' mistakes raise."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GpilError(ValueError):
    """Something the user can put right. The message names the cause, and the CLI prints it as one line."""


@contextmanager
def blamed(culprit: str = "the environment") -> Iterator[None]:
    """Turn an exception from a user's code into one line that says what was raised, and where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if type(error).__module__.startswith("gpil_"):
            raise
        origin: BaseException = error
        while origin.__cause__ and origin.__cause__.__traceback__:
            origin = origin.__cause__
        frame = traceback.extract_tb(origin.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise GpilError(f"{culprit} raised {type(origin).__name__} in {place}: {origin}") from error


@contextmanager
def exit_as_error() -> Iterator[None]:
    """A user's `sys.exit(0)` would pass for success, even where no call of theirs is `blamed`."""
    try:
        yield
    except SystemExit:
        with blamed():
            raise


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a failed allocation into one line. torch and NumPy tell most of theirs only by the message."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        words = ("can't allocate memory", "out of memory", "size calculation overflowed", "array is too big")
        if not (isinstance(error, MemoryError) or any(word in str(error) for word in words)):
            raise
        raise GpilError(
            "there is not enough memory; lower the settings that give sizes, such as hidden, batch_size, "
            f"buffer and envs ({str(error)[-200:] or type(error).__name__})"
        ) from error
