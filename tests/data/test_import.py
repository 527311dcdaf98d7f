import os
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import zarr
from minari.data_collector import EpisodeBuffer

from gpil_data import GpilError, dataset_info, import_arrays, import_dataset, load_demos, read_episodes

PENDULUM = Path(__file__).parents[3] / "shared/data/pendulum_imitation.npz"
ID = "lab/new-v0"
ROWS = np.arange(24, dtype=np.float32).reshape(12, 2)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def observed(dataset_id=ID):
    return [episode.observations for episode in read_episodes(dataset_id)]


def first_column():
    return [rows[:, 0].tolist() for rows in observed()]


def flags(*rows):
    return np.isin(np.arange(12), rows)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("code-ran",)


@pytest.mark.skipif(not PENDULUM.exists(), reason="the file is not part of the project")
def test_real_imitation_file(run):
    assert "56 episodes, 11200 steps" in run("import", PENDULUM, "--id", ID, "--no-actions")
    np.testing.assert_array_equal(observed(), np.load(PENDULUM)["obs"].reshape(56, 201, 3))
    assert dataset_info(ID).action_space is None
    assert minari.load_dataset(ID)[55].observations.shape == (201, 3)


def test_imitation_npz_keeps_final_observations_and_unpickles_nothing(run):
    np.savez("a.npz", obs=ROWS, acts=np.arange(10) % 3, indices=[4], infos=np.array([Trap()] * 10))
    run("import", "a.npz", "--id", ID)
    assert first_column() == [[0, 2, 4, 6, 8], [10, 12, 14, 16, 18, 20, 22]]
    assert dataset_info(ID).action_space == gym.spaces.Discrete(3)
    assert load_demos(ID, actions=True).actions.tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 2, 0]
    assert not Path("code-ran").exists()


def test_imitation_folder(run):
    import pyarrow as pa

    Path("saved").mkdir()
    Path("saved/state.json").write_text('{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    table = pa.table({"obs": [ROWS[:3].tolist(), ROWS[3:5].tolist()], "acts": [[0, 1], [1]]})
    with pa.ipc.new_stream("saved/data-00000-of-00001.arrow", table.schema) as writer:
        writer.write(table)
    run("import", "saved", "--id", ID)
    assert first_column() == [[0, 2, 4], [6, 8]]


@pytest.mark.parametrize("order", "CF")
def test_ogbench_terminal_row_is_the_final_observation(run, order):
    np.savez_compressed("a.npz", observations=ROWS.copy(order), actions=-ROWS, terminals=flags(2, 11))
    run("import", "a.npz", "--id", ID)
    first, second = read_episodes(ID)
    np.testing.assert_array_equal(second.observations, ROWS[3:])
    np.testing.assert_array_equal(first.actions, -ROWS[:2])


def d4rl(**arrays):
    with h5py.File("a.hdf5", "w") as file:
        file.update({"observations": ROWS, "actions": ROWS, **arrays})
    return "a.hdf5"


def test_d4rl_ends_at_either_flag_with_the_true_last_observation(run):
    path = d4rl(terminals=flags(1)[:, None], timeouts=flags(4), next_observations=ROWS + 100)
    assert "Dropped the last 7 rows" in run("import", path, "--id", ID, "--success", "none")
    assert first_column() == [[0, 2, 102], [4, 6, 8, 108]]


def test_d4rl_maze_ends_where_the_goal_changes(run):
    path = d4rl(terminals=flags(), timeouts=flags(11), **{"infos/goal": np.arange(12) // 4 * 50.0})
    run("import", path, "--id", ID, "--keys", "observations", "goal", "--join")
    assert [rows[-1].tolist() for rows in observed()] == [[6, 7, 0], [14, 15, 50], [22, 23, 100]]


def test_unmarked_timeouts_are_asked_for(run, refused):
    path = d4rl(terminals=flags(1))
    assert "--horizon" in refused("import", path, "--id", ID)
    run("import", path, "--id", ID, "--horizon", 5, "--success", "none")
    assert [len(rows) for rows in observed()] == [2, 5, 5]


@pytest.fixture
def robomimic():
    """Demo 1 fails, though `dones` flags its end. The others succeed with their third step."""
    with h5py.File("r.hdf5", "w") as file:
        for index in (10, 2, 1):
            states, rewards = np.column_stack([np.full(6, index), np.arange(6.0)]), np.arange(5) >= 2
            group = file.create_group(f"data/demo_{index}")
            group.update({"actions": np.ones((5, 2)), "rewards": np.where(rewards & (index != 1), 1, 0.2)})
            group["dones"] = (group["rewards"][()] == 1) | (np.arange(5) == 4)
            for name, rows in ("obs", states[:-1]), ("next_obs", states[1:]):
                group.update({f"{name}/object": rows, f"{name}/eef": -rows[:, 1:]})
    return "r.hdf5"


def test_robomimic_is_cut_at_success_in_numeric_order(run, robomimic):
    printed = run("import", robomimic, "--id", ID)
    assert "Cut 2 at their first success, by 4 steps" in printed and "Dropped 1 that never" in printed
    assert [rows["object"][-1].tolist() for rows in observed()] == [[2, 3], [10, 3]]


def test_chosen_keys_and_marks(run, refused, robomimic):
    run("import", robomimic, "--id", ID, "--keys", "OBJECT", "e*", "--join", "--success", "None")
    assert [rows[-1].tolist() for rows in observed()] == [[1, 5, -5], [2, 5, -5], [10, 5, -5]]
    run("import", robomimic, "--id", "lab/all-v0", "--keys", "a=eef", "a=object", "--keep-failures")
    assert [episode.steps_to_goal for episode in read_episodes("lab/all-v0")] == [None, 3, 3]
    assert observed("lab/all-v0")[0]["a"].shape == (6, 3)
    assert load_demos("lab/all-v0").lengths.tolist() == [3, 3]
    assert "obs/object" in refused("import", robomimic, "--id", "lab/b-v0", "--keys", "cube")
    assert "not all 0 or 1" in refused("import", robomimic, "--id", "lab/b-v0", "--success", "eef")


@pytest.mark.parametrize("zipped", [True, False])
def test_authors_pt(run, zipped):
    import torch

    rows = torch.from_numpy(ROWS)
    saved = {
        "obs": rows,
        "next_obs": rows + 100,
        "done": flags(3, 7, 11) * 1.0,
        "actions": rows[:, :1].long(),
    }
    saved["ep_found_goal"] = torch.from_numpy(flags(1, 2, 3, 11)).float()
    torch.save(saved, "a.pt", _use_new_zipfile_serialization=zipped)
    run("import", "a.pt", "--id", ID)
    assert first_column() == [[0, 2, 4], [16, 18, 20, 22, 122]]


def test_float_grids_become_the_grids_of_navigation():
    grids = np.eye(4, dtype=np.float32)[np.random.default_rng(0).integers(4, size=(3, 19, 19))]
    info = import_arrays(ID, [grids.transpose(0, 3, 1, 2)]).info
    assert info.observation_space == gym.spaces.Box(0, 1, (4, 19, 19), np.uint8)


def test_pickles_are_refused_unrun(refused):
    import numcodecs
    import torch

    torch.save({"obs": Trap()}, "a.pt")
    np.savez("a.npz", obs=np.array([Trap()]), indices=[1])
    replay_buffer(state=ROWS)
    zarr.create_array("a.zarr/data/x", data=ROWS, zarr_format=2, compressors=None)
    metadata = Path("a.zarr/data/x/.zarray")
    metadata.write_text(metadata.read_text().replace('"compressor": null', '"compressor": {"id": "pickle"}'))
    Path("a.zarr/data/x/0.0").write_bytes(pickle.dumps(Trap()))
    assert numcodecs.get_codec({"id": "pickle"})  # which zarr would call
    for path in ("a.pt", "a.npz", "a.zarr"):
        assert "could run code" in refused("import", path, "--id", ID)
    assert not Path("code-ran").exists()


def replay_buffer(zarr_format=2, **arrays):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=zarr_format)
    group.create_array("meta/episode_ends", data=np.array([5, 12]))
    for key, array in arrays.items():
        group.create_array(f"data/{key}", data=array, chunks=(4, *array.shape[1:]))
    return "a.zarr"


@pytest.mark.parametrize(
    ("zarr_format", "inside"), [(2, None), (3, None), (2, "a.zarr"), (2, "."), (3, "..")]
)
def test_replay_buffer_images_are_exact(run, zarr_format, inside):
    images = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3))
    path = replay_buffer(zarr_format, img=images.astype(np.float32), state=ROWS, action=ROWS)
    if inside:
        with zipfile.ZipFile(path := "a.zip", "w") as archive:
            for file in filter(Path.is_file, Path("a.zarr").rglob("*")):
                archive.write(file, "push/t" / file if inside == ".." else file.relative_to(inside))
    run("import", path, "--id", ID)
    stored = minari.load_dataset(ID)[1].observations
    assert stored["img"].dtype == np.uint8
    np.testing.assert_array_equal(stored["img"], images[5:])
    np.testing.assert_array_equal(stored["state"], ROWS[5:])


@pytest.mark.parametrize("rows", [1, 6, 8, 12])
def test_reading_ahead_in_zarr_changes_no_episode(run, monkeypatch, rows):
    monkeypatch.setattr("gpil_data.importers.replay_buffer.READ_AHEAD", rows * ROWS[0].nbytes)
    run("import", replay_buffer(state=ROWS), "--id", ID)
    assert [each.tolist() for each in observed()] == [ROWS[:5].tolist(), ROWS[5:].tolist()]


def test_missing_zarr_chunk(run, refused, walks):
    path = replay_buffer(state=ROWS, other=ROWS)
    Path("a.zarr/data/other/1.0").unlink()
    assert "data/other lacks 1 of its 3 chunks" in refused("import", path, "--id", ID)
    run("import", path, "--id", "lab/state-v0", "--keys", "state")
    run("import", path, "--id", ID, "--keys", "other", "--missing-chunks")
    assert first_column()[0] == [0, 2, 4, 6, 0]


def test_size_shrinks_images_only(run):
    path = replay_buffer(img=np.full((12, 3, 32, 48), 7, np.uint8), state=ROWS)
    run("import", path, "--id", ID, "--size", 16, 24)
    assert (observed()[0]["img"] == np.full((5, 3, 16, 24), 7)).all() and observed()[0]["state"].shape == (
        5,
        2,
    )


def test_truncated_files_are_named(refused, walks, robomimic):
    import torch

    np.savez("a.npz", observations=ROWS, terminals=flags(11))
    torch.save({"obs": torch.zeros(12, 2), "done": torch.ones(12)}, "a.pt")
    Path("a.zip").write_bytes(Path("a.npz").read_bytes())
    for path in map(Path, ("a.npz", "a.pt", "a.zip", robomimic)):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
        line = refused("import", path, "--id", ID)
        assert path.name in line and "damaged" in line


@pytest.mark.parametrize("bad", ["noise0.05-v0", "lab/pick", "a/pick-v0", "../up-v0", "lab/my pick-v0", ""])
def test_invalid_ids(refused, walks, bad):
    assert "invalid dataset id" in refused("import", "lab/walks-v0", "--id", bad)
    assert list(minari.list_local_datasets()) == ["lab/walks-v0"]


def test_other_mistakes(refused, walks, monkeypatch):
    assert "already exists" in refused("import", "lab/walks-v0", "--id", "lab/walks-v0")
    assert "there is no file" in refused("import", "nowhere.npz", "--id", ID)
    Path("a.bin").touch()
    assert "--format" in refused("import", "a.bin", "--id", ID)
    line = refused("import", "lab/walks-v0", "--id", ID, "--env", "Pendulum-v1")
    assert "(2,)" in line and "(3,)" in line
    assert "--success none" in refused("import", d4rl(timeouts=flags(11), success=flags()), "--id", ID)
    monkeypatch.setattr("gpil_data.importers.images.EPISODE_BYTES", 64)
    assert "GiB" in refused("import", d4rl(timeouts=flags(11)), "--id", ID)
    monkeypatch.setitem(sys.modules, "av", None)
    Path("a.mp4").touch()
    assert "pip install av" in refused("import", "a.mp4", "--id", ID)


def test_env_gives_the_spaces(run):
    np.savez("a.npz", obs=np.arange(12), acts=np.zeros(10, int), indices=[4])
    run("import", "a.npz", "--id", ID, "--env", "FrozenLake-v1")
    info = dataset_info(ID)
    assert (info.observation_space, info.action_space) == (gym.spaces.Discrete(16), gym.spaces.Discrete(4))


@pytest.mark.parametrize("variant", ["hdf5", "arrow", "no spaces"])
def test_stock_minari_dataset(run, variant, edit_metadata):
    box = gym.spaces.Box(-50, 50, (2,))
    space = gym.spaces.Dict(
        pair=gym.spaces.Tuple([box, box]),
        view=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8),
        note=gym.spaces.Text(9),
    )
    views = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
    buffers = [
        EpisodeBuffer(
            observations={"pair": (ROWS[:5], -ROWS[:5]), "view": views, "note": ["go"] * 5},
            actions=np.ones(4, int),
            rewards=np.zeros(4),
            terminations=np.zeros(4, bool),
            truncations=np.arange(4) == 3,
            infos={"success": np.arange(5) >= first} if variant != "arrow" else {},
        )
        for first in (2, 9)
    ]
    stock = minari.create_dataset_from_buffers(
        "lab/stock-v0",
        buffers,
        observation_space=space,
        action_space=gym.spaces.Discrete(5),
        data_format="arrow" if variant == "arrow" else "hdf5",
    )
    decoded = stock[0].observations["view"]
    if variant == "no spaces":
        edit_metadata("lab/stock-v0", "observation_space")
    run("import", "lab/stock-v0", "--id", ID)
    assert [len(rows["view"]) for rows in observed()] == ([5, 5] if variant == "arrow" else [3])
    np.testing.assert_array_equal(observed()[0]["view"][:3], decoded[:3])
    np.testing.assert_array_equal(observed()[0]["pair"]["1"][:3], -ROWS[:3])
    assert dataset_info(ID).action_space.n == 5


def test_arrays_take_each_kind_of_success_flag():
    success = [True, False, [0, 1, 1], [0, 1, 1, 1], [1, 1, 1, 1], True]
    report = import_arrays(ID, (ROWS[:count] for count in (4, 4, 4, 4, 4, 1)), success=success)
    assert first_column() == [[0, 2, 4, 6], [0, 2, 4], [0, 2]]
    assert (report.tally.read, report.tally.cut, report.tally.failed, report.tally.short) == (6, 2, 1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": []}, "nothing to import"),
        ({"observations": [ROWS, ROWS[:, :1]]}, r"episode 1 have shape \(1,\), where \(2,\)"),
        ({"observations": [[[1, 2], [3]]]}, "change shape"),
        ({"observations": [{"a": ROWS, "b": ROWS[1:]}]}, r"a \(12\), b \(11\)"),
        ({"observations": [{"a": ROWS}, {"b": ROWS}]}, "episode 1 observes b"),
        ({"observations": [ROWS], "actions": [ROWS[:5]]}, "12 observations and 5 actions"),
        ({"observations": [ROWS, ROWS], "actions": [ROWS]}, "one for each episode"),
        ({"observations": [ROWS, ROWS], "actions": [ROWS[1:], ROWS]}, "episode 1 has as many observations"),
        ({"observations": [{"": ROWS, "z": ROWS}]}, "key is empty"),
        ({"observations": [{".": ROWS}]}, "key cannot be"),
        ({"observations": [ROWS], "success": [True, True]}, "one for each episode"),
        ({"observations": [ROWS.astype(np.uint8), ROWS / 7]}, "values outside"),
    ],
)
def test_arrays_that_do_not_fit(arguments, message, minari_root):
    with pytest.raises(GpilError, match=message):
        import_arrays(ID, **arguments)
    assert not list(minari_root.iterdir())


def test_a_column_of_outcomes_cuts_nothing():
    np.savez("a.npz", obs=ROWS, done=flags(3, 7, 11), success=np.arange(12) // 4 != 1)
    import_dataset("a.npz", ID)
    assert first_column() == [[0, 2, 4, 6], [16, 18, 20, 22]]
