"""The settings that `--set` takes, each with its value and the meaning that its docstring gives."""

import ast
import inspect
import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args, get_origin


class Setting(NamedTuple):
    key: str
    value: str  # as `--set` takes it
    meaning: str


def meanings(config: type) -> dict[str, str]:
    """The docstring of each field. Python keeps those only in the source."""
    (definition,) = ast.parse(inspect.getsource(config)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def settings_of(config: Any, prefix: str = "") -> Iterator[Setting]:
    """Every setting in a `Recipe`, or in one section of it."""
    described = meanings(type(config))
    for field in fields(config):
        value = getattr(config, field.name)
        if is_dataclass(value):
            yield from settings_of(value, f"{prefix}{field.name}.")
        else:
            meaning = described.get(field.name, "")
            if get_origin(field.type) is Literal:
                meaning += f" One of {', '.join(get_args(field.type))}."
            written = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            yield Setting(prefix + field.name, written, meaning)
