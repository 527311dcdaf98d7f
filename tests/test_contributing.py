"""Each recipe of docs/contributing.md is one file and one line, and works as it is written."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from tiny import SETTINGS

from gpil_models import load_reward
from gpil_rl.cli import main

PAGE = (Path(__file__).parents[1] / "docs/contributing.md").read_text()
RECIPE = r"Write `(\S+)\.py`:\s+```python\n(.*?)```\s+"
RECIPE += r"Add `(.*?)` to `(\w+)` in `(\S+?)(?:/__init__)?\.py`.*?`gpil (.*?)`"
RECIPES = re.findall(RECIPE, PAGE, re.DOTALL)


@pytest.mark.parametrize("number", range(4), ids=["task", "suite", "reward", "learner"])
def test_a_recipe_trains_with_its_new_class(number, monkeypatch):
    file, source, line, table, home, command = RECIPES[number]
    module = ModuleType(file.replace("/", "."))
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    ((name, entry),) = eval(f"{{{line}}}").items()
    monkeypatch.setitem(getattr(import_module(home.replace("/", ".")), table), name, entry)

    words, _, change = command.partition(" --set ")
    options = ["--steps", "360", "--no-video", "--out", "run", "--set", *SETTINGS, *change.split()]
    assert main([*words.split(), *options]) == 0
    config = json.loads(Path("run/config.json").read_text())
    assert name in (
        config["task"].partition("/")[0],
        config["recipe"]["learner"],
        type(load_reward("run")).__name__.lower(),
    )
