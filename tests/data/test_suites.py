"""The suites. Each test skips unless its suite is installed."""

import json
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
from own_envs import QUICK

from gpil_data import GpilError, build_dataset, read_episodes
from gpil_data.suites import SUITES
from gpil_data.tasks.resolve import resolve_task
from gpil_rl.cli import main


def needs(suite):
    return pytest.mark.skipif(find_spec(suite) is None, reason=f"{suite} is not installed")


TASKS = [
    pytest.param(name, marks=needs(name.partition("/")[0]))
    for name in ("metaworld/door-open", "robosuite/Lift")
]


@pytest.mark.parametrize("suite", SUITES)
def test_a_missing_suite_says_what_to_install(suite, monkeypatch):
    monkeypatch.setattr("gpil_data.suites.base.find_spec", lambda name: None)
    with pytest.raises(GpilError, match=rf"pip install '\.\[{suite}\]'"):
        resolve_task(f"{suite}/any").make()


@pytest.mark.parametrize("task", TASKS)
def test_every_reset_is_new_and_a_seed_repeats_them(task):
    with closing(resolve_task(task).make()) as env:
        first, again = ([str(env.reset(seed=None if k else 5)[0]) for k in range(60)] for _ in range(2))
    assert first == again and len(set(first)) == 60


@pytest.mark.parametrize("task", TASKS)
def test_a_misspelt_task_is_refused_with_the_names(task):
    with pytest.raises(GpilError, match=task.partition("/")[2] + ", "):
        build_dataset(task + "s", episodes=1) if "meta" in task else resolve_task(task + "s").make()


@needs("metaworld")
def test_metaworld_demos_open_the_door_and_train():
    info = build_dataset("metaworld/door-open", episodes=2, run_on=(3, 3))
    assert info.id == "gpil/metaworld/door-open/expert-2episodes-runon3to3-v0"
    for episode in read_episodes(info.id):
        handle, goal = episode.observations[:, 4], episode.observations[0, 36]
        assert np.flatnonzero(abs(handle - goal) <= 0.08)[0] == episode.steps - 3
    options = ["--dataset", info.id, "--out", "run", *QUICK, "ppo.envs=1", "eval_episodes=1"]
    assert main(["train", "metaworld/door-open", *options]) == 0
    assert json.loads(Path("run/result.json").read_text())["signals"] == ["states", "success"]


@needs("robosuite")
def test_a_robomimic_file_with_keys_of_its_own_trains_in_robosuite():
    with h5py.File("lift.hdf5", "w") as file:
        for index, episode in enumerate(read_episodes(build_dataset("robosuite/Lift", episodes=2).id)):
            assert episode.observations["object"][-1, 2] > 0.84  # 4 cm over the table
            demo = file.create_group(f"data/demo_{index}")
            for key in ("object", "robot0_eef_pos"):
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = (
                    episode.observations[key][:-1],
                    episode.observations[key][1:],
                )
    assert main(["data", "import", "lift.hdf5", "--id", "lift-v0"]) == 0
    options = ["--dataset", "lift-v0", "--out", "run", *QUICK, "ppo.envs=1", "eval_episodes=1"]
    assert main(["train", "robosuite/Lift", "--max-episode-steps", "20", *options]) == 0
    assert main(["eval", "run", "--no-video"]) == 0
