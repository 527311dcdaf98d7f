"""HDF5 and npz files: their outcomes, splits, keys and pictures."""

import io

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from PIL import Image

from gpil_data import GpilError, dataset_info, import_arrays, import_dataset, read_episodes

ID = "lab/new-v0"
NOISE = np.random.default_rng(0).random((6, 8, 3))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def observed():
    return [episode.observations for episode in read_episodes(ID)]


def demos(more=lambda index: {}, count=3):
    with h5py.File("a.hdf5", "w") as file:
        for index in range(count):
            arrays = {"obs/object": NOISE[index], "actions": NOISE[-1 - index], **more(index)}
            file.create_group(f"data/demo_{index}").update(arrays)
    return "a.hdf5"


def test_dones_are_no_success_without_a_reward(run, refused):
    path = demos(lambda _: {"rewards": np.zeros(8), "dones": np.arange(8) == 7})
    assert "3 never succeed" in refused("import", path, "--id", ID)
    demos(lambda index: {"rewards": 3 * NOISE[index, :, 0], "dones": np.arange(8) >= (7, 4, 7)[index]})
    run("import", path, "--id", ID)
    assert [rows["object"].tolist() for rows in observed()] == [NOISE[1, :6].tolist()]


def test_an_outcome_that_only_some_demos_have_or_under_another_name(refused):
    with h5py.File(demos(), "a") as file:
        file["data/demo_1"].attrs["success"] = "True"
    assert "episode 0 has no success" in refused("import", "a.hdf5", "--id", ID)
    with h5py.File(demos(), "a") as file:
        for index in range(3):
            file[f"data/demo_{index}"].attrs["lifted"] = index > 0
    assert "--success lifted" in refused("import", "a.hdf5", "--id", ID)
    assert import_dataset("a.hdf5", ID, success="lifted").info.steps == 14


def test_splits(run, refused):
    with h5py.File(demos(), "a") as file:
        file["mask/train"], file["mask/valid"] = np.array([b"demo_2", b"demo_0"]), np.array([b"demo_1"])
    assert "it has train, valid" in refused("import", "a.hdf5", "--id", ID, "--split", "test")
    run("import", "a.hdf5", "--id", ID, "--split", "train")
    np.testing.assert_array_equal([rows["object"] for rows in observed()], NOISE[[0, 2]])
    assert "--split is for" in refused("import", ID, "--id", "lab/b-v0", "--split", "train")


def test_a_dict_space_picks_its_keys():
    def more(index):
        keys = {"obs/eef": -NOISE[index], "obs/eef_vel": NOISE[0], "obs/cam": np.zeros((8, 16, 16, 3), "u1")}
        return keys | {"next_obs/eef": -NOISE[index] - 1, "next_obs/object": NOISE[index] + 1}

    box = gym.spaces.Box(-9, 9, (3,), float)
    space = gym.spaces.Dict(object=box, eef=box)
    assert import_dataset(demos(more), ID, observation_space=space).info.observation_space == space
    np.testing.assert_array_equal(observed()[1]["eef"], [*-NOISE[1], -NOISE[1, -1] - 1])
    with pytest.raises(GpilError, match="no key or column 'grip'"):
        import_dataset("a.hdf5", "lab/b-v0", observation_space=gym.spaces.Dict(grip=box))


@pytest.mark.parametrize("env", [False, True])
def test_minigrid_is_imported_without_its_mission(env):
    image = gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)
    space = gym.spaces.Dict(image=image, direction=gym.spaces.Discrete(4), mission=gym.spaces.Text(30))
    rows = {"image": np.ones((3, 7, 7, 3), np.uint8), "direction": np.array([0, 1, 1]), "mission": ["go"] * 3}
    ends = {"rewards": [0, 0.9], "terminations": [False, True], "truncations": [False, False]}
    buffer = EpisodeBuffer(observations=rows, actions=np.array([1, 2]), **ends)
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(7)}
    minari.create_dataset_from_buffers("lab/grid-v0", [buffer], **spaces)
    given = gym.make("minigrid:MiniGrid-Empty-5x5-v0").observation_space if env else None
    import_dataset("lab/grid-v0", ID, observation_space=given)
    assert dataset_info(ID).observation_space == gym.spaces.Dict(image=image, direction=space["direction"])


def test_join_keeps_the_order_that_was_given(run, refused):
    import_arrays("lab/dict-v0", [{"z": NOISE[0], "a": NOISE[1], "m": NOISE[2]}])
    run("import", "lab/dict-v0", "--id", ID, "--join")
    np.testing.assert_array_equal(observed()[0], np.hstack(NOISE[:3]))
    path = demos(lambda _: {"obs/arm": NOISE[3]})
    assert "name them in order" in refused("import", path, "--id", "lab/b-v0", "--join")
    run("import", path, "--id", "lab/b-v0", "--join", "--keys", "object", "arm")
    np.testing.assert_array_equal(next(read_episodes("lab/b-v0")).observations, np.hstack(NOISE[[0, 3]]))


def test_actions_and_clocks_among_the_observed_keys(run, refused):
    path = demos(lambda index: {"obs/cmd": np.r_[np.zeros((1, 3)), NOISE[-1 - index, :-1]]})
    assert "obs/cmd repeats the actions" in refused("import", path, "--id", ID, "--no-actions")
    demos(lambda _: {"obs/k": np.arange(8)})
    assert "obs/k runs like a clock" in refused("import", path, "--id", ID)
    demos(lambda _: {"obs/sim_time": np.arange(8)[:, None] / 20, "obs/prev_actions": NOISE[0]})
    run("import", path, "--id", ID, "--no-actions")
    assert list(observed()[0]) == ["object"]


def test_an_episode_that_lacks_its_goal_is_named(refused):
    path = demos(lambda index: {"actions": NOISE[0, : 7 + (index == 2)]})
    assert "episode 2 of a.hdf5 has as many observations" in refused("import", path, "--id", ID)


@pytest.mark.parametrize("goal_rows", [[2, 3, 4, 5], [2, 4]])
def test_terminals_within_episodes_mark_the_goal(run, goal_rows):
    at_goal = np.isin(np.arange(24), np.add(goal_rows, 8))
    flags = {"terminals": at_goal, "rewards": at_goal * 1.0, "timeouts": np.arange(24) % 8 == 7}
    np.savez("a.npz", observations=np.concatenate(NOISE[:3]), **flags)
    assert "Read 3 episodes" in run("import", "a.npz", "--id", ID)
    np.testing.assert_array_equal(observed(), [NOISE[1, :4]])


def test_an_array_of_episodes(run, refused):
    walks = NOISE.cumsum(axis=1) / 10 + NOISE[:, :1]
    walks[2, 5:] = np.nan
    np.savez("a.npz", obs=walks)
    assert "(episodes, steps" in refused("import", "a.npz", "--id", ID, "--episode", "none")
    run("import", "a.npz", "--id", ID)
    assert [rows.tolist() for rows in observed()] == [walk[~np.isnan(walk[:, 0])].tolist() for walk in walks]
    np.savez("a.npz", obs=np.nan_to_num(walks))
    assert "may be padding" in refused("import", "a.npz", "--id", "lab/b-v0")
    np.savez("a.npz", obs=(NOISE[:, :1] + NOISE / 100).swapaxes(0, 1), dones=np.zeros((8, 6)))
    assert "pass --episode rows if so" in refused("import", "a.npz", "--id", "lab/b-v0")


def test_one_episode_in_an_npz(run):
    np.savez("a.npz", obs=NOISE[0], actions=NOISE[1, 1:])
    run("import", "a.npz", "--id", ID)
    np.testing.assert_array_equal(observed(), NOISE[:1])


@pytest.mark.parametrize("padded", [True, False])
def test_rows_of_encoded_pictures(run, padded):
    frames, rows = (NOISE.reshape(3, 4, 4, 3).repeat(5, 1).repeat(6, 2) * 255).astype(np.uint8), []
    for frame in frames:
        Image.fromarray(frame).save(content := io.BytesIO(), "PNG")
        rows.append(np.frombuffer(content.getvalue().ljust(900 * padded, b"\0"), np.uint8))
    with h5py.File("episode_4.hdf5", "w") as file:
        kind = np.uint8 if padded else h5py.vlen_dtype(np.uint8)
        stored = file.create_dataset("observations/wrist", (3, 900) if padded else (3,), kind)
        for index, row in enumerate(rows):
            stored[index] = row
    run("import", "episode_4.hdf5", "--id", ID)
    np.testing.assert_array_equal(observed()[0]["wrist"], frames)


def test_images_shrink_before_they_count_against_the_limit(run, refused, monkeypatch):
    monkeypatch.setattr("gpil_data.importers.images.EPISODE_BYTES", 40_000)
    monkeypatch.setattr("gpil_data.importers.source.BLOCK_BYTES", 20_000)
    colour = np.arange(8, dtype=np.uint8)[:, None, None, None] + np.zeros((48, 64, 3), np.uint8)
    depth = np.tile(np.uint16([700] * 33 + [9000] * 31)[:, None], (8, 48, 1, 1))
    path = demos(lambda _: {"obs/cam": colour, "obs/depth": depth})
    assert "--size" in refused("import", path, "--id", ID)
    run("import", path, "--id", ID, "--size", 16, 20)
    np.testing.assert_array_equal(observed()[0]["cam"], colour[:, :16, :20])
    assert np.unique(observed()[0]["depth"]).tolist() == [700, 9000]
