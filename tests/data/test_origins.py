"""Every episode knows its place in the files that it came from, whatever was dropped or cut on the way."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from gpil_data import (
    Episode,
    GpilError,
    check_dataset,
    import_arrays,
    read_episodes,
    write_clean,
    write_dataset,
)
from gpil_data.episodes import Origin
from gpil_data.tasks.base import unbounded

ID, WALK = "lab/new-v0", np.arange(4.0)[:, None]


def origins(dataset_id=ID):
    return [episode.origin for episode in read_episodes(dataset_id)]


def test_origins_outlast_dropped_failures_a_clean_copy_and_a_second_import(run):
    walks = [WALK, WALK + 1, WALK + 2, WALK, WALK + 4]
    import_arrays(ID, walks, success=[True, False, True, True, True], names="abcde", tasks="xxyyy")
    expected = [Origin(0, "a", "x"), Origin(2, "c", "y"), Origin(3, "d", "y"), Origin(4, "e", "y")]
    assert origins() == expected
    run("import", ID, "--id", "lab/again-v0")
    assert origins("lab/again-v0") == expected
    write_clean(check_dataset(ID), "lab/clean-v0")
    assert origins("lab/clean-v0") == [expected[0], expected[1], expected[3]]


def test_files_groups_and_labels_give_the_names(run):
    Path("folder").mkdir()
    for name in ("take10", "take2"):
        np.savez(f"folder/{name}.npz", observations=WALK, terminals=[0, 0, 0, 1])
    with h5py.File("demos.hdf5", "w") as file:
        for name in ("demo_3", "demo_12"):
            file[f"data/{name}/obs/state"] = WALK
    Path("log.csv").write_text(
        "trial,x\n" + "".join(f"{t},{x}\n" for t in ("left", "right") for x in (1, 5, 2))
    )
    for path, names in {
        "folder": ["take2.npz", "take10.npz"],
        "demos.hdf5": ["demo_3", "demo_12"],
        "log.csv": ["left", "right"],
    }.items():
        run("import", path, "--id", dataset_id := f"lab/{Path(path).stem}-v0")
        assert [origin.name for origin in origins(dataset_id)] == names


def test_a_cut_moves_the_first_frame_and_keeps_rewards_and_success_in_step():
    episode = Episode(WALK, -WALK[1:], np.arange(4) == 3, Origin(5, first_frame=2), np.array([1.0, 2, 3]))
    cut = episode.trimmed(1, 2)
    assert (cut.origin, cut.steps, cut.actions.item(), cut.rewards.item()) == (Origin(5, "", "", 3), 1, -2, 2)
    assert cut.success.tolist() == [False, True]
    with pytest.raises(GpilError, match="one reward for each"):
        write_dataset(ID, [Episode(WALK, rewards=np.zeros(4))], unbounded(1))
