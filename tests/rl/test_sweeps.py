"""Sweep files, and sweeps on this machine and on a Ray instance on loopback."""

import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tiny import SETTINGS, command, outcome, write_sweep

from gpil_data import GpilError, build_dataset
from gpil_rl.cli import main
from gpil_rl.runs import folder as runs
from gpil_rl.runs.checkpoint import load_checkpoint
from gpil_rl.sweeps import driver
from gpil_rl.sweeps.grid import read_cells

SHIPPED = Path(__file__).parents[2] / "sweeps"
NAVIGATION = 'task = "navigation"\ndataset = "demos-v0"\n'


def cells_of(text):
    Path("grid.toml").write_text(text)
    return read_cells(Path("grid.toml"))


def test_lists_multiply_and_tables_set_several_keys():
    cells = cells_of("""
        seed = [1, 0]
        task = "fetch-push"
        [[variant]]
        method = "bc"
        task = "maze2d"
        [[variant]]
        ablation = [[], "untrained", ["linear", "absolute"]]
    """)
    assert [cell.name for cell in cells] == [
        f"{name}_seed{seed}"
        for seed in (0, 1)
        for name in (
            "maze2d_coverage1_bc_nosignal",
            "fetch-push_noise1_gpil-plus_signal",
            "fetch-push_noise1_gpil-plus_untrained_signal",
            "fetch-push_noise1_gpil-plus_linear_absolute_signal",
        )
    ]


def test_settings_are_axes_and_reach_the_recipe():
    cells = cells_of('task = "maze2d"\n[set]\nppo.lr = [1e-3, 1e-4]\n"policy.hidden" = [[4], [8, 8]]')
    found = {(cell.recipe.ppo.lr, cell.recipe.policy.hidden) for cell in cells}
    assert found == {(lr, hidden) for lr in (1e-3, 1e-4) for hidden in ((4,), (8, 8))}


def test_one_run_has_one_cell_however_it_is_written():
    spelled = '{ task = "gpil/Maze2D-v0", coverage = 1, success_signal = false }'
    assert len(cells_of(f'grid = [{{ task = "maze2d" }}, {spelled}]')) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task = ", "is not TOML"),
        ("seed = 0", "needs a task"),
        ('task = "maze2d"\nseeds = [0]', "no key 'seeds'"),
        ('task = "maze2d"\nseed = []', "empty list"),
        ('task = "maze2d"\nseed = [0, -1]', "seed: Input should be greater"),
        ('task = "maze"', "'maze' is no task with a built-in expert"),
        ('task = "maze2d"\nnoise = 1', "varies by coverage"),
        ('task = "maze2d"\nmethod = "bc"\nablation = "untrained"', "bc has no ablation"),
        ('task = "maze2d"\nset.ppo.rate = 1', "ppo.rate: there is no such setting"),
        ('task = "maze2d"\nset = "ppo.lr=1"', "set is a table"),
        ('task = "maze2d"\nformat_version = 2', "format_version 1"),
        ("".join(f"{key} = {list(range(1, 999))}\n" for key in ("seed", "steps", "noise")), "10,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_refused_before_anything_runs(text, cause, capsys):
    Path("grid.toml").write_text(text)
    assert main(["sweep", "grid.toml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not Path("runs").exists()


def test_shipped_sweeps_are_valid_and_cover_the_papers_settings():
    cells = {path.stem: read_cells(path) for path in SHIPPED.glob("*.toml")}
    assert {f"figure{number}" for number in (3, 4, 5, 6, 7, 8, 10)} <= cells.keys()
    assert len({(x.config.task, x.config.coverage, x.config.noise) for x in cells["figure7"]}) == 24


def test_failed_cells_do_not_stop_the_rest_and_finished_ones_are_skipped(capsys, monkeypatch):
    build_dataset("navigation", episodes=3, dataset_id="demos-v0")
    Path("crashing.py").write_text("import os\nos.kill(os.getpid(), 9)")
    cells = (
        '{ task = "crashing:Env-v0" }, { method = "goal-gail" }, { dataset = "absent-v0" }, { seed = [0, 1] }'
    )
    file = write_sweep(f"{NAVIGATION}grid = [{cells}]")
    assert main(["sweep", file, "--jobs", "2", "--no-video", "--only", "seed0"]) == 1
    out, err = capsys.readouterr()
    assert "3 failed" in err
    assert all(cause in out for cause in ("signal 9", "no goal coordinates", "no dataset absent-v0"))

    (result,) = Path("runs/grid").glob("*/result.json")
    assert main(command("navigation", "demos-v0", "alone")) == 0
    assert outcome(result.parent)[0] == outcome("alone")[0]
    assert json.loads(result.read_text())["set"] == sorted(SETTINGS)

    assert main(["report", "runs/grid", "--no-html"]) == 0
    with Path("runs/grid/report/runs.csv").open() as table:
        assert sorted(row["status"] for row in csv.DictReader(table)) == [
            *["failed"] * 3,
            "finished",
            "not run",
        ]

    config = json.loads((result.parent / "config.json").read_text())
    config["recipe"]["ppo"]["clip"] /= 2
    runs.write_json(result.parent / "config.json", config)
    capsys.readouterr()
    assert main(["sweep", file, "--dry-run"]) == 0
    out = capsys.readouterr().out
    assert "1 finished, 4 to run" in out and f"{result.parent.name}, began with other presets" in out
    monkeypatch.setattr(driver, "run_locally", None)
    assert main(["sweep", file, "--only", result.parent.name]) == 0


def test_ctrl_c_waits_for_running_cells_to_save(monkeypatch, capsys):
    build_dataset("navigation", episodes=3, dataset_id="demos-v0")
    file = write_sweep(f"{NAVIGATION}grid = [{{ steps = 1_000_000_000, checkpoint_seconds = 1e9 }}]")

    def interrupt_once_it_trains(lines):
        while not any(len(log.read_bytes().splitlines()) > 1 for log in Path().glob("runs/*/*/metrics.csv")):
            assert not lines[0].poll(0.05)
        raise KeyboardInterrupt

    monkeypatch.setattr("gpil_rl.sweeps.local.wait", interrupt_once_it_trains)
    assert main(["sweep", file]) == 130
    assert "repeat the command" in capsys.readouterr().err
    (checkpoint,) = Path("runs/grid").glob("*/checkpoint.pt")
    assert load_checkpoint(checkpoint.parent)["done"] > 0


@pytest.mark.parametrize("address", ["local", "", "head"])
def test_addresses_at_which_ray_would_start_an_instance_are_refused(address, monkeypatch):
    monkeypatch.setattr(driver, "outcomes", None)
    with pytest.raises(GpilError, match="takes a running cluster"):
        driver.run_sweep(write_sweep(NAVIGATION), ray=address)


def test_address_where_nothing_listens_is_refused():
    pytest.importorskip("ray")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(GpilError, match="no Ray cluster answers"):
            driver.run_sweep(write_sweep(NAVIGATION), ray=f"127.0.0.1:{ours.getsockname()[1]}")


# The first worker to write its third checkpoint is killed.
ASSASSIN = """
import os, sys
saves = []
def watch(event, args):
    if event == "os.rename" and str(args[1]).endswith("checkpoint.pt"):
        saves.append(args)
        if len(saves) == 3 and not os.path.exists(os.environ["KILLED"]):
            os.mkdir(os.environ["KILLED"])
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""
HEAD = """
import ray, sys
started = ray.init(address="local", include_dashboard=False, num_cpus=1, object_store_memory=2**27)
print("address", started.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def cluster(tmp_path):
    """A Ray instance on loopback that has no datasets: its address, and a client's variables."""
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # short, since Ray's sockets lie under it
        # Without this file, Ray asks cloud metadata servers where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        Path(home, "sitecustomize.py").write_text(ASSASSIN)
        client = os.environ | {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        client |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
        own = {"MINARI_DATASETS_PATH": f"{home}/none", "TMPDIR": home, "PYTHONPATH": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = client | own | {"KILLED": str(tmp_path / "killed")}
        with subprocess.Popen([sys.executable, "-c", HEAD], cwd=home, env=variables, **pipes) as head:
            address = next(line.split()[1] for line in head.stdout if line.startswith("address"))
            yield address, client
            head.communicate()


def test_ray_gives_the_local_results_although_a_worker_is_killed(cluster):
    address, variables = cluster
    build_dataset("navigation", episodes=3, dataset_id="demos-v0")
    file = write_sweep(f'{NAVIGATION}checkpoint_seconds = 0\nmethod = ["gpil-plus", "goal-gail", "bco"]')
    args = [sys.executable, "-m", "gpil_rl", "sweep", file, "--no-video", "--out", "far", "--ray", address]
    ran = subprocess.run(args, env=variables, capture_output=True, text=True, timeout=900)
    assert "1 failed" in ran.stderr and "no goal coordinates" in ran.stderr, ran.stdout + ran.stderr
    assert Path("killed").exists()

    assert len(driver.run_sweep(file, "near", video=False)) == 1
    near, far = (
        {x.parent.name: outcome(x.parent) for x in Path(top).glob("*/result.json")} for top in ("near", "far")
    )
    assert len(near) == 2 and near == far
