"""The standard datasets."""

import minari
import numpy as np
import pytest
from minari.cli import app
from typer.testing import CliRunner

from gpil_data import TASKS, GpilError, build_dataset, dataset_info, list_datasets, load_demos, make_task
from gpil_data.tasks import task_class
from gpil_rl.cli import main


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("actions", [True, False])
def test_stock_minari_opens_demos_that_end_at_the_goal(task, actions):
    info = build_dataset(task, episodes=3, actions=actions)
    dataset, kind = minari.load_dataset(info.id), task_class(task)
    assert dataset.total_episodes == 3
    for episode in dataset:
        assert len(episode.observations) == len(episode.actions) + 1
        assert (episode.actions.size > 0) == actions
        if task == "navigation":  # the player hides the goal on arrival
            reached = ~episode.observations[:, 2].any(axis=(1, 2))
        else:
            reached = kind.goal_reached(episode.observations)
        assert reached[-1]
        assert kind.judged_at_last_step or not reached[:-1].any()
    shown = CliRunner().invoke(app, ["show", info.id])
    assert shown.exit_code == 0, shown.output
    assert task in shown.output


@pytest.mark.parametrize(("task", "cells"), [("navigation", 256), ("maze2d", 26)])
@pytest.mark.parametrize("coverage", [0.75, 0.5, 0.25])
def test_no_demo_starts_or_ends_in_a_held_out_cell(task, cells, coverage):
    def cells_of(obs):
        return [set(map(tuple, np.rint(xy))) for xy in task_class(task).start_and_goal(obs)]

    dataset = minari.load_dataset(build_dataset(task, coverage=coverage, episodes=40).id)
    shown = cells_of(np.stack([episode.observations[0] for episode in dataset]))
    env = make_task(task, 100, coverage=coverage)
    covered = cells_of(np.concatenate([env.reset(seed=seed)[0] for seed in range(30)]))
    for demo_cells, allowed in zip(shown, covered, strict=True):
        assert len(allowed) == int(cells * coverage)
        assert demo_cells <= allowed


def test_the_content_hash_follows_the_seed():
    ids = [
        build_dataset("navigation", episodes=5, seed=seed, dataset_id=f"test/take{take}-v0").id
        for take, seed in enumerate([0, 0, 1])
    ]
    first, again, other = (dataset_info(name).details for name in ids)
    assert first["content_hash"] == again["content_hash"] != other["content_hash"]
    assert (other["seed"], other["split"]) == (1, {"coverage": 1.0})


def test_a_taken_id_keeps_its_dataset():
    rows = load_demos(build_dataset("navigation", episodes=2, dataset_id="test/mine-v0").id).rows
    with pytest.raises(GpilError, match="test/mine-v0"):
        build_dataset("maze2d", episodes=2, dataset_id="test/mine-v0")
    assert list_datasets() == ["test/mine-v0"]
    assert np.array_equal(load_demos("test/mine-v0").rows, rows)


def test_build_list_and_show(capsys, tmp_path):
    assert main(["data", "build", "navigation", "--coverage", "0.5", "--episodes", "4", "--no-actions"]) == 0
    (name,) = list_datasets()
    assert main(["data", "list"]) == main(["data", "show", name, "--out", "cards"]) == 0
    assert "gpil data build navigation --coverage 0.5 --episodes 4" in capsys.readouterr().out
    assert {path.suffix for path in (tmp_path / "cards").iterdir()} == {".md", ".png"}
