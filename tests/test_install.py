"""The main jobs work on the oldest supported versions too, where MuJoCo is too old for the built-in tasks."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tiny
import zarr
from packaging.requirements import Requirement

from gpil_data import TASKS
from gpil_data.loading import read_episodes
from gpil_rl.cli import main

ROOT = Path(__file__).parents[1]
# Hides the batch module from a MuJoCo that has it.
OLD_MUJOCO = "import sys; sys.modules['mujoco.batch'] = None\n"


def on_old_mujoco(program):
    return subprocess.run([sys.executable, "-c", OLD_MUJOCO + program], capture_output=True, text=True)


def test_the_oldest_versions_that_are_tested_are_the_declared_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name in ("hf", "lerobot", "metaworld") for line in project["optional-dependencies"][name]
    ]
    floors = {
        f"{needed.name}=={bound.version}"
        for needed in map(Requirement, project["dependencies"] + extras)
        for bound in needed.specifier
        if bound.operator == ">=" and needed.name != "torch"
    }
    assert len(floors) == len(project["dependencies"] + extras) - 1
    assert floors <= set((ROOT / "requirements-oldest.txt").read_text().splitlines())


def test_on_an_old_mujoco_each_of_its_tasks_stops_with_one_line():
    tasks = [task for task in TASKS if task != "navigation"]
    run = on_old_mujoco(
        f"from gpil_rl.cli import main\nprint([main(['data', 'build', task]) for task in {tasks}])"
    )
    assert run.stdout.splitlines()[-1] == str([1] * len(tasks))
    assert ["pip install mujoco" in line for line in run.stderr.splitlines()] == [True] * len(tasks)


def test_on_an_old_mujoco_every_task_describes_itself_and_navigation_builds():
    run = on_old_mujoco(
        "from gpil_data.tasks import TASKS, task_class\n"
        "from gpil_data import build_dataset\n"
        "print(sum(task_class(task).demo_episodes > 0 for task in TASKS))\n"
        "print(build_dataset('navigation', episodes=3).episodes)"
    )
    assert run.stdout.split() == [str(len(TASKS)), "3"], run.stderr


def test_pictures_from_a_replay_buffer_are_stored_without_loss():
    pictures = np.random.default_rng(0).integers(256, size=(2, 4, 32, 32, 3), dtype=np.uint8)
    group = zarr.open_group("demos.zarr", mode="w")
    group["data/img"], group["meta/episode_ends"] = np.concatenate(pictures), np.array([4, 8])
    assert main(["data", "import", "demos.zarr", "--keys", "img", "--id", "lab/pictures-v0"]) == 0
    stored = [episode.observations for episode in read_episodes("lab/pictures-v0")]
    np.testing.assert_array_equal(stored, pictures)


@pytest.mark.curve
def test_a_csv_file_becomes_a_policy_and_a_report():
    walks = np.random.default_rng(0).normal(size=(12, 8, 2)).cumsum(axis=1) / 100
    rows = [f"{index},{x},{speed}" for index, walk in enumerate(walks) for x, speed in walk]
    Path("demos.csv").write_text("\n".join(["episode,x,speed", *rows]))
    assert main(["data", "import", "demos.csv", "--id", "lab/car-v0"]) == 0
    assert main(tiny.command("MountainCar-v0", "lab/car-v0", "runs/car", "demos.check_fit=false")) == 0
    assert json.loads(Path("runs/car/result.json").read_text())["env_steps"] >= 360
    assert main(["report", "runs", "--out", "report"]) == 0
    assert list(Path("report").glob("*.html"))
