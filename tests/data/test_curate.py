from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from PIL import Image

from gpil_data import (
    GpilError,
    build_dataset,
    check_dataset,
    import_arrays,
    load_demos,
    split_dataset,
    splits,
)

ID, TRAIN, HOLDOUT = "lab/walks-v0", "lab/walks-train-v0", "lab/walks-holdout-v0"


def ends(dataset_id, step):
    return np.array([episode.observations[step] for episode in minari.load_dataset(dataset_id)])


def test_region_split_is_a_partition_with_a_picture(run, walks):
    run("split", ID, "--goal", 0, 1, "--region", 0.5, 1, -1, 0.5)
    goals = np.array([walk[-1] for walk in walks])
    inside = (goals[:, 0] >= 0.5) & (goals[:, 1] <= 0.5)
    np.testing.assert_array_equal(ends(HOLDOUT, -1), goals[inside])
    np.testing.assert_array_equal(ends(TRAIN, -1), goals[~inside])
    assert load_demos(TRAIN, actions=True).actions.shape[1] == 2
    colours = {colour[:3] for _, colour in Image.open("lab-walks-split-v0.png").getcolors(2**20)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours
    assert f"against {HOLDOUT}.\nNothing found" in run("check", TRAIN)


def test_coverage_holds_out_whole_cells_and_levels_nest():
    starts = np.mgrid[:8, :8].reshape(2, -1).T * 1.0
    import_arrays(ID, [{"at": np.array([start, start + 1])} for start in starts])
    kept = {}
    for percent in (25, 75):
        split = split_dataset(ID, start=["at:0", "at:1"], coverage=percent / 100, name=f"lab/c{percent}")
        cells = [tuple(episode.observations["at"][0] // 2) for episode in minari.load_dataset(split.train.id)]
        kept[percent] = set(cells)
        assert len(cells) == 4 * len(kept[percent]) == 64 * percent // 100 == 64 - split.holdout.episodes
    assert kept[25] < kept[75]


def test_noise_keeps_the_middle_of_both_ends():
    import_arrays(ID, [[start, goal] for start in range(9) for goal in range(9)])
    split_dataset(ID, start=[0], goal=[0], noise=2)
    assert len(ends(TRAIN, 0)) == 25
    assert set(ends(TRAIN, 0).ravel()) == set(ends(TRAIN, -1).ravel()) == {2, 3, 4, 5, 6}


def test_a_task_knows_its_coordinates(run):
    build_dataset("navigation", episodes=20, dataset_id=ID)
    split = split_dataset(ID, coverage=0.75)
    assert split.train.details["task"] == "navigation"
    assert split.train.episodes + split.holdout.episodes == 20
    assert "gpil data build" not in run("show", TRAIN)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--start 0", "exactly one of"),
        ("--coverage 0.5", "--start or --goal"),
        ("--start 0 --coverage 75", "between 0 and 1"),
        ("--start 2 --noise 2", "from 0 to 1"),
        ("--start x --noise 2", "not a coordinate"),
        ("--start 0 1 --region 0 1", "a low and a high"),
        ("--start 0 --region 5 6", "hold out 0 of 40"),
        ("--start 0 --noise 2 --name no.dots", "invalid dataset id"),
    ],
)
def test_split_mistakes(refused, walks, arguments, message):
    assert message in refused("split", ID, *arguments.split())
    assert not list(Path().glob("*.png"))


def test_a_failed_split_leaves_neither_side(refused, walks, monkeypatch):
    def write(dataset_id, *arguments, real=splits.write_derived):
        if dataset_id == TRAIN:
            raise OSError("disk full")
        return real(dataset_id, *arguments)

    monkeypatch.setattr(splits, "write_derived", write)
    assert "disk full" in refused("split", ID, "--start", 0, "--noise", 2)


def test_check_finds_each_problem_and_fix_removes_it(run, refused, walks):
    line = np.linspace([5.0, 0], [6, 0], 200)
    paused = np.concatenate([line[::40] + 1, np.full((8, 2), line[160] + 1)])
    paused += np.random.default_rng(0).normal(0, 1e-4, paused.shape)
    episodes = [line, line * [1, np.nan], line.astype(np.float32), paused, np.ones((6, 2)), walks[3]]
    assert "1 hold NaN" in str(import_arrays("lab/raw-v0", episodes, success=[True] * 6))
    assert check_dataset("lab/raw-v0", [ID]).episodes == {
        "NaN or infinity": [1],
        "duplicate": [2],
        "idle tail": [3],
        "one frame": [4],
        f"also in {ID}": [5],
    }
    with pytest.raises(GpilError, match=r"episode 1 .* NaN"):
        load_demos("lab/raw-v0")
    assert "--fix" in refused("check", "lab/raw-v0")
    run("check", "lab/raw-v0", "--against", ID, "--fix", "lab/clean-v0")
    assert load_demos("lab/clean-v0").lengths.tolist() == [199, 4]
    assert not check_dataset("lab/clean-v0", [ID])


def test_a_small_coordinate_that_still_moves_is_not_idle():
    steps = np.arange(20.0)
    import_arrays(ID, [np.column_stack([1000 * steps.clip(max=9), steps / 1000])])
    assert not check_dataset(ID)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_a_slow_last_approach_is_kept_and_the_pause_after_it_is_cut(noise):
    path = np.r_[np.linspace(-50, -0.3, 30), np.linspace(-0.3, 0, 31)[1:], np.zeros(20)]
    rows = np.c_[path, path / 2] + np.random.default_rng(0).normal(0, noise, (80, 2))
    import_arrays(ID, [rows[:60], rows + 1], success=[True, True])
    findings = check_dataset(ID)
    assert (findings.episodes, findings.keep) == ({"idle tail": [1]}, {0: 59, 1: 59})


def test_check_notices_changed_data(refused, walks, minari_root):
    with h5py.File(minari_root / ID / "data/main_data.hdf5", "a") as file:
        file["episode_7/observations"][0, 0] = 9
    assert "content hash" in refused("check", ID)
