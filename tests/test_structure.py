"""Rules about the source that no linter holds."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def mentions(pattern, packages="gpil_*"):
    files = ROOT.glob(f"{packages}/**/*.py")
    return {path.relative_to(ROOT).as_posix() for path in files if re.search(pattern, path.read_text())}


def test_torch_is_used_through_its_public_api_and_autograd():
    assert not mentions(r"torch(\.\w+)*\._[a-z]|torch\.ops|autograd\.Function|(?<!physics)\.forward\(")


def test_only_the_maps_know_which_tasks_are_built_in():
    assert mentions(
        r"\b(TASKS|GYM_IDS|BuiltIn|task_class|make_task)\b|tasks\.base import .*\bTask\b", "gpil_rl"
    ) == {"gpil_rl/maps.py"}
