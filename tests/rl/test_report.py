"""Reports, from run folders that hold only config.json, result.json and metrics.csv."""

import csv
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image
from tiny import command

from gpil_data.build import standard_id
from gpil_data.tasks.resolve import resolve_task
from gpil_rl.cli import main
from gpil_rl.report import page, plots
from gpil_rl.report.csv_files import read_kept
from gpil_rl.report.grouping import summarise
from gpil_rl.report.records import find_runs
from gpil_rl.report.tables import overview
from gpil_rl.runs import folder as runs

HOSTILE = "<script>document.title='ran'</script>"


def write_run(name, seed=0, success=0.5, recipe=None, finished=True, **changes):
    folder = Path("top", name)
    identity = {"task": "fetch-pick", "method": "gpil", "ablation": [], "set": [], "coverage": None}
    identity |= {
        "noise": 2.0,
        "seed": seed,
        "dataset_id": standard_id(resolve_task("fetch-pick")),
        "success_signal": True,
    }
    identity |= {"signals": ["states", "success"], **changes}
    runs.write_json(folder / runs.CONFIG, identity | {"recipe": {"steps": 1000, **(recipe or {})}})
    rows = "".join(f"{step},{(success or 0) * step / 1000},-3\n" for step in range(10, 1001, 10))
    (folder / "metrics.csv").write_text(f"env_steps,success,return\n{rows}")
    if finished:
        scores = {"success_rate": success, "mean_return": -3.0, "eval_episodes": 200}
        runs.write_json(folder / runs.RESULT, identity | scores | {"env_steps": 1000, "wall_seconds": 7.0})
    return folder


def lines_of_overview(pool=False):
    header, *lines = overview(summarise(list(find_runs(Path("top"))), pool))
    return [dict(zip(header, line, strict=True)) for line in lines]


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def no_png(monkeypatch):
    monkeypatch.setattr(plots, "all_settings", lambda results: b"")


def test_seeds_are_averaged_beside_the_paper_and_the_modes_stay_apart():
    for seed, success in enumerate([0.2, 0.4, 0.9]):
        write_run(f"on{seed}", seed, success)
    write_run("off", success=0.1, success_signal=False, signals=["states"])
    write_run("control", success=0.3, ablation=["untrained"])
    on, off = lines_of_overview()
    assert (on["Success signal"], on["gpil"], on["gpil untrained"]) == ("on", "50.0 ± 36.1", "30.0 (1 seed)")
    assert (off["Success signal"], off["gpil"], off["gpil untrained"]) == ("off", "10.0 (1 seed)", "not run")
    assert [on[name] for name in on if name.startswith("Paper")] == ["35", "gaifo 9", "bc 42"]
    assert off["Paper: gpil"] == "35 (signal on)"


def test_missing_and_repeated_seeds_are_not_counted():
    write_run("a", 0, 0.2)
    write_run("a-2", 0, 0.2)
    write_run("b", 1, 0.4)
    write_run("c", 2, finished=False)
    assert lines_of_overview()[0]["gpil"] == "30.0 ± 14.1 (2 of 3 seeds)"
    assert "top/a-2 repeats the seed of top/a" in summarise(list(find_runs(Path("top")))).notes[0]


def test_a_deleted_runs_result_is_not_replaced_by_another_of_its_seed(capsys):
    write_run("old", 4, 0.75)
    options = ["--no-html", "--out", "kept"]
    assert main(["report", "top", *options]) == 0
    shutil.rmtree("top")
    write_run("new", 4, 0.25)
    assert main(["report", "top", *options]) == 1
    assert "such as top/old" in capsys.readouterr().err
    assert main(["report", "top", "kept/runs.csv", *options]) == 0
    assert [run.success_rate for run in read_kept(Path("kept/runs.csv"))] == [0.25, 0.75]


def test_runs_with_other_budgets_or_presets_are_not_averaged():
    write_run("a", 0, 0.2, {"lr": 1})
    write_run("b", 1, 0.4, {"lr": 2})
    write_run("c", 2, 0.9, {"steps": 2000})

    def figures(pool):
        return sorted(cell for name, cell in lines_of_overview(pool)[0].items() if "steps=" in name)

    assert figures(pool=False) == ["20.0 (1 seed)", "40.0 (1 seed)", "90.0 (1 seed)"]
    assert figures(pool=True) == ["30.0 ± 14.1", "90.0 (1 seed)"]


def test_other_demos_and_tasks_get_no_figure_from_the_paper():
    write_run("few", dataset_id="few-v0")
    write_run("swing", success=None, task="Pendulum-v1", noise=None, dataset_id="swing-v0")
    few, swing = lines_of_overview()
    assert few["Level"] == "noise 2, few-v0" and "Paper: gpil" not in few
    assert swing["gpil"] == "return -3.0 (1 seed)"


def test_kept_files_give_the_same_report_once_the_runs_are_gone(capsys):
    for seed in range(2):
        write_run(f"run{seed}", seed, 0.25 + seed / 2, set=["policy.hidden=[8, 8]"], ablation=["linear"])
    write_run("other", method="bco")
    assert main(["report", "top", "--out", "kept", "--no-html"]) == 0
    curve = [row for row in rows_of("kept/curves.csv") if row["run"] == "2"]
    assert len(curve) == 40 and (curve[-1]["env_steps"], curve[-1]["value"]) == ("1000", "0.75")
    assert [(row["mean"], row["seeds"]) for row in rows_of("kept/table.csv")] == [("50", "2"), ("50", "1")]

    shutil.rmtree("top")
    assert main(["report", "kept", "--out", "again", "--no-html"]) == 0
    for path in Path("kept").iterdir():
        assert Path("again", path.name).read_bytes() == path.read_bytes(), path


def test_a_report_loses_neither_kept_runs_nor_other_files(no_png, capsys):
    report = ["report", "top", "--no-html", "--out"]
    write_run("old", 0)
    assert main([*report, "kept"]) == 0
    shutil.rmtree("top")
    write_run("new", 1)
    assert main([*report, "kept"]) == 1
    assert "such as top/old" in capsys.readouterr().err
    assert main(["report", "top", "kept", "--no-html", "--out", "kept"]) == 0
    assert [row["name"] for row in rows_of("kept/runs.csv")] == ["top/old", "top/new"]
    Path("table.md").write_text("mine")
    assert main([*report, "."]) == 1
    assert Path("table.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("result.json", "{", "result.json is damaged"),
        ("result.json", '{"format_version": 99}', "a newer gpil"),
        ("result.json", '{"format_version": 1, "success_rate": 7}', "success_rate"),
        ("config.json", '{"format_version": 1, "recipe": 3}', "is damaged"),
        ("metrics.csv", "env_steps,success\n1,high", "metrics.csv is damaged"),
        ("sweep.json", '{"format_version": 1, "cells": [1]}', "sweep.json is damaged"),
    ],
)
def test_damaged_runs_are_named(file, content, cause, capsys):
    (write_run("run") / file).write_text(content)
    assert main(["report", "top"]) == 1
    assert cause in capsys.readouterr().err


def test_paths_without_runs_are_refused(capsys):
    Path("notes.csv").write_text("a,b\n1,2\n")
    for path, cause in [
        ("absent", "does not exist"),
        (".", "holds no runs"),
        ("notes.csv", "not from `gpil"),
    ]:
        assert main(["report", path]) == 1
        assert cause in capsys.readouterr().err


@pytest.fixture
def hostile():
    write_run("<script>", task=f"={HOSTILE}$x^$|", set=[f"note={HOSTILE}"], dataset_id="@a-v0")
    Image.new("P", (8, 8)).save(write_run("plain") / "video.gif")
    assert main(["report", "top"]) == 0
    return Path("top/report")


def test_names_stay_text(hostile):
    parsed = Page((hostile / "report.html").read_text(encoding="utf-8"))
    assert "script" not in parsed.tags and "top/<script>" in parsed.text and HOSTILE in parsed.text
    assert all(link.startswith(("data:", "#")) for link in parsed.links)
    assert sum(link.startswith("data:image/gif") for link in parsed.links) == 1
    table = (hostile / "table.md").read_text(encoding="utf-8").split("\n\n")[0]
    assert "<" not in table and len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    for name in ("runs.csv", "table.csv"):
        assert not [x for row in rows_of(hostile / name) for x in row.values() if x.startswith(("=", "@"))]

    if chromium := shutil.which("chromium"):
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
        flags += " disable-component-update dump-dom user-data-dir=profile"
        flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
        args = [
            chromium,
            *(f"--{flag}" for flag in flags.split()),
            (hostile / "report.html").resolve().as_uri(),
        ]
        shown = subprocess.run(args, capture_output=True, text=True, check=True).stdout
        assert "<title>top · gpil report</title>" in shown and "<td>top/&lt;script&gt;</td>" in shown


def test_videos_past_the_pages_allowance_are_left_out(monkeypatch):
    for method in ("gpil", "bco"):
        video = write_run(method, method=method) / "video.gif"
        Image.new("P", (8, 8)).save(video)
    monkeypatch.setattr(page, "VIDEO_BYTES", video.stat().st_size + 1)
    shown = page.videos(summarise(list(find_runs(Path("top")))))
    assert shown["top/gpil"].source and "left out" in shown["top/bco"].caption


def test_a_real_run_gets_its_curve_and_proximity_map(no_png):
    assert main(["data", "build", "navigation", "--episodes", "3", "--id", "demos-v0"]) == 0
    assert main(command("navigation", "demos-v0", "run")) == 0
    assert main(["report", "run"]) == 0
    parsed = Page(Path("run/report/report.html").read_text(encoding="utf-8"))
    assert [link[11:14] for link in parsed.links if link.startswith("data:image/")] == ["svg", "png"]
    assert "Proximity of gpil-plus, seed 0" in parsed.text and "states, success" in parsed.text
