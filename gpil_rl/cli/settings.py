"""`gpil settings`"""

import shutil
import textwrap
from collections.abc import Callable
from typing import Annotated

import tyro

from gpil_data.errors import GpilError
from gpil_rl.config import MethodName


def settings(
    word: Annotated[str, tyro.conf.arg(metavar="WORD")] = "", /, method: MethodName = "gpil-plus"
) -> None:
    """List every key that --set takes, with its default and its meaning.

    A built-in task or a slow simulator changes some defaults. `gpil recipe TASK` prints a task's own.

    Args:
        word: List only the settings whose key or meaning holds this, such as ppo.
        method: Whose defaults to show.
    """
    from gpil_rl.presets import resolve
    from gpil_rl.settings import settings_of

    every = settings_of(resolve("", method))
    found = [each for each in every if word.lower() in f"{each.key} {each.meaning}".lower()]
    if not found:
        raise GpilError(f"no setting mentions {word!r}; `gpil settings` lists them all")
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, "    ", "    ")
    for key, value, meaning in found:
        print(f"{key}={value}", wrapper.fill(meaning), sep="\n")


COMMANDS: dict[str, Callable[..., None]] = {"settings": settings}
