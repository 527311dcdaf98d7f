"""Turn a task, a method, ablations and single changes into a recipe."""

import json
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from importlib.resources import files
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gpil_data.errors import GpilError
from gpil_models.config import REWARDS
from gpil_rl.config import LEARNERS, Recipe, TrainConfig

Table = dict[str, Any]
RECIPE = TypeAdapter(Recipe)
PYTHON_WORDS = {"True": True, "False": False, "None": None}
# method: (family, what it is given besides states and, if the run allows, the success signal)
METHODS: dict[str, tuple[str, tuple[str, ...]]] = {
    "gpil-plus": ("proximity", ()),
    "gpil": ("proximity", ()),
    "bc": ("bc", ("actions",)),
    "bco": ("bco", ()),
    "gail": ("adversarial", ("actions",)),
    "gaifo": ("adversarial", ()),
    "gaifo-s": ("adversarial", ()),
    "sqil": ("sqil", ("actions",)),
    "goal-gail": ("goal_gail", ("goal_structure",)),
}


@cache
def presets() -> Table:
    return tomllib.loads((files("gpil_rl") / "presets.toml").read_text(encoding="utf-8"))


def ablations(method: str) -> Table:
    return presets()["ablations"].get(METHODS[method][0], {})


def layers(method: str, task: str) -> Iterator[Table]:
    preset = presets()["methods"][method]
    for parent in preset.get("extends", ()):
        yield from layers(parent, task)
    yield from (preset[key] for key in ("all", task) if key in preset)


def merged(base: Table, changes: Table) -> Table:
    nested = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return {**base, **changes, **nested}


def parse_change(text: str) -> Table:
    """`ppo.lr=1e-3` as nested tables. A value that is not JSON is a string."""
    name, equals, written = text.partition("=")
    if not equals:
        raise GpilError(f"a change is written as name=value, such as ppo.lr=1e-3; got {text!r}")
    value: Any
    try:
        value = json.loads(written)
    except ValueError:
        value = PYTHON_WORDS.get(written.strip(), written.strip())
    for key in reversed(name.strip().split(".")):
        value = {key: value}
    return value


def parse_kwargs(texts: Sequence[str]) -> Table:
    """An environment's arguments, from `name=value` or from JSON objects."""
    try:
        tables = [json.loads(text) if text.lstrip().startswith("{") else parse_change(text) for text in texts]
    except ValueError as error:
        raise GpilError(f"--env-kwargs takes name=value or a JSON object: {error}") from error
    return reduce(merged, tables, Table())


def explain(error: ValidationError) -> str:
    """One line for the first thing wrong."""
    first = error.errors()[0]
    unknown = first["type"] in ("unexpected_keyword_argument", "extra_forbidden")
    problem = "there is no such setting" if unknown else f"{first['msg']}, got {first['input']!r}"
    return f"{'.'.join(map(str, first['loc']))}: {problem}"


def resolve(task: str, method: str, ablation: Sequence[str] = (), changes: Sequence[str] = ()) -> Recipe:
    known = ablations(method)
    for name in ablation:
        if name not in known:
            raise GpilError(f"{method} has no ablation {name!r}; it has {', '.join(known) or 'none'}")
    asked = reduce(merged, [*(known[name] for name in ablation), *map(parse_change, changes)], Table())
    tables = [*layers(method, task), presets()["learners"].get(str(asked.get("learner")), {}), asked]
    try:
        recipe = RECIPE.validate_python(reduce(merged, tables, Table()))
    except ValidationError as error:
        raise GpilError(explain(error)) from error
    for kind, name, choices in (("reward", recipe.reward, REWARDS), ("learner", recipe.learner, LEARNERS)):
        if name not in choices:
            raise GpilError(f"there is no {kind} {name!r}; choose from {', '.join(choices)}")
    family, given = METHODS[method]
    if recipe.replays and family != "proximity":
        raise GpilError(f"{recipe.learner} learns from a proximity reward, which {method} does not have")
    reads_actions = family in ("adversarial", "goal_gail") and recipe.discriminator.inputs == "state-action"
    if (recipe.expert_action_scale or reads_actions) and "actions" not in given:
        raise GpilError(f"{method} is not given the expert's actions, which these settings would read")
    return recipe


def recipe_of(config: TrainConfig, task: str, fitted: Table) -> Recipe:
    """A run's settings. `fitted` holds those that were chosen to suit the simulator, named as in --set."""
    chosen = [f"{name}={json.dumps(value)}" for name, value in fitted.items()]
    recipe = resolve(task, config.method, config.ablation, [*config.set, *chosen])
    return replace(recipe, steps=config.steps or recipe.steps)
