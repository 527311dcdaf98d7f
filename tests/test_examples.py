"""The examples run, and the README shows them as they are."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The README's three examples follow on from each other, so they run together below.
WORKFLOWS = [ROOT / "examples" / f"{name}.py" for name in ("build_dataset", "fit_proximity", "fine_tune")]
OFFLINE_RL = ROOT / "examples/offline_rl.py"


def run(example, monkeypatch):
    monkeypatch.setattr(
        sys, "argv", [str(example), *(["--steps", "4096"] * ("--steps" in example.read_text()))]
    )
    monkeypatch.syspath_prepend(example.parent)
    return runpy.run_path(str(example), run_name="__main__")


@pytest.mark.parametrize(
    "example", sorted({*ROOT.glob("examples/*.py")} - {*WORKFLOWS, OFFLINE_RL}), ids=lambda path: path.stem
)
def test_an_example_runs_and_reports(example, monkeypatch, capsys):
    run(example, monkeypatch)
    assert capsys.readouterr().out


def test_d3rlpy_learns_from_the_labelled_rewards(monkeypatch):
    pytest.importorskip("d3rlpy")
    assert run(OFFLINE_RL, monkeypatch)["success_rate"] > 0.8


@pytest.mark.filterwarnings("ignore")
def test_the_readme_workflows_lead_to_a_policy(monkeypatch):
    shown = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for block, example in zip(shown, WORKFLOWS, strict=True):
        assert example.read_text().endswith(block)
        names = run(example, monkeypatch)
    assert names["scores"]["success_rate"] > 0.5
