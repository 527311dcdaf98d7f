"""The site builds without warnings, and its reference leaves nothing out."""

import re
from importlib import import_module
from pathlib import Path

import griffe
import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

from gpil_rl.cli import main
from gpil_rl.presets import RECIPE, resolve

ROOT = Path(__file__).parents[1]
PUBLIC = [
    f"{top}.{name}" for top in ("gpil_data", "gpil_models", "gpil_rl") for name in import_module(top).__all__
]


def test_the_site_builds_strictly_and_holds_every_public_name(tmp_path):
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path / "site"))
    assert config.strict
    build(config)
    for name in PUBLIC:
        assert f'id="{name}"' in Path(f"site/reference/{name.partition('.')[0]}.html").read_text()
    assert "ppo.lr" in Path("site/reference/settings.html").read_text()


def test_every_public_name_is_described_and_its_arrays_have_shapes():
    loader, lacking = griffe.GriffeLoader(search_paths=[ROOT]), []
    for top in ("gpil_data", "gpil_models", "gpil_rl"):
        loader.load(top)
    for name in PUBLIC:
        public = loader.modules_collection[name]
        members = [each for each in public.members.values() if each.docstring and not each.is_private]
        for each in [public, *members]:
            types = [getattr(each, "annotation", "")] if not each.is_class else []
            arrays = re.search(r"ndarray|Tensor|Observations", str(list(map(str, types))))
            if not each.docstring or (arrays and not re.search(r"`\[|scalar", each.docstring.value)):
                lacking.append(each.path)
    assert not lacking


def listed(capsys, *args):
    assert main(["settings", *args]) == 0
    return dict(re.findall(r"^(\S+)\n((?: .*\n)*)", capsys.readouterr().out, re.MULTILINE))


@pytest.mark.parametrize("method", ["gpil-plus", "gail"])
def test_every_setting_is_listed_with_its_meaning_and_a_default_that_set_takes(method, capsys):
    lines, recipe = listed(capsys, "--method", method), resolve("", method)
    assert [line for line, meaning in lines.items() if len(meaning.split()) < 2] == []
    assert resolve("", method, changes=list(lines)) == recipe
    sections = RECIPE.dump_python(recipe).values()
    assert len(lines) == sum(len(each) if isinstance(each, dict) else 1 for each in sections)


def test_settings_are_searched_by_key_and_meaning(capsys):
    assert list(listed(capsys, "GENERALISED")) == ["ppo.gae_lambda=0.85"]
    (meaning,) = listed(capsys, "policy.activation").values()
    assert "tanh, relu, silu" in " ".join(meaning.split())
    assert main(["settings", "nonsense"]) == 1
