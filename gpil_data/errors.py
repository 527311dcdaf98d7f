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
    except Exception as error:
        if type(error).__module__.startswith("gpil_"):
            raise
        origin: BaseException = error
        while origin.__cause__ and origin.__cause__.__traceback__:
            origin = origin.__cause__
        frame = traceback.extract_tb(origin.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise GpilError(f"{culprit} raised {type(origin).__name__} in {place}: {origin}") from error
