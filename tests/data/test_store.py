import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer

from gpil_data import (
    GpilError,
    dataset_info,
    import_arrays,
    import_dataset,
    list_datasets,
    load_demos,
    read_episodes,
)
from gpil_data.files import scratch
from gpil_data.stored import content_hash

ID = "lab/walks-v0"


def killed_at(moment, job):
    """Runs `job` in a child that gets SIGKILL just before its `moment`th file operation or episode."""
    if (child := os.fork()) == 0:
        try:
            events = itertools.count()

            def hook(event, arguments):
                if (
                    event in ("open", "os.mkdir", "os.rename", "os.rmdir", "episode")
                    and next(events) == moment
                ):
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(hook)
            job()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_killed_import_leaves_nothing_or_everything(tmp_path, monkeypatch):
    rows = np.arange(24.0).reshape(3, 4, 2)
    import_arrays("lab/warm-v0", rows)
    monkeypatch.setattr("gpil_data.store.version", str)  # looking up versions opens many unrelated files

    def episodes():
        for episode in rows:
            sys.audit("episode")
            yield episode

    outcomes = []
    for moment in itertools.count():
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / f"root{moment}"))
        if not killed_at(moment, lambda: import_arrays(ID, episodes())):
            break
        outcomes.append(list_datasets())
        assert list(minari.list_local_datasets()) == outcomes[-1]
        if not outcomes[-1]:
            import_arrays(ID, rows)
        np.testing.assert_array_equal([episode.observations for episode in minari.load_dataset(ID)], rows)
    assert outcomes.count([]) > 20 and outcomes.count([ID]) > 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_what_a_killed_import_left_is_swept_away_and_no_more(minari_root):
    def episodes():
        yield np.eye(3)
        os.kill(os.getpid(), signal.SIGKILL)

    with scratch(minari_root) as living:
        assert killed_at(-1, lambda: import_arrays(ID, episodes()))
        (unlocked := minari_root / ".partial-old").mkdir()
        os.utime(unlocked, (0, 0))
        assert len(list(minari_root.glob(".partial-*"))) == 3
        import_arrays(ID, [np.eye(3)])
        assert list(minari_root.glob(".partial-*")) == [living.parent]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_failed_write_is_one_line(minari_root):
    np.savez("a.npz", obs=np.random.default_rng(0).random((300, 20, 3)), actions=np.ones((300, 19, 2)))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    command = f"from gpil_rl.cli import main; exit(main(['data', 'import', 'a.npz', '--id', '{ID}']))"
    ended = subprocess.run([sys.executable, "-Bc", f"{limit}; {command}"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, f"gpil: cannot write {ID}: File too large\n")
    assert not list(minari_root.iterdir())


def test_the_content_hash_follows_what_stock_minari_changes(walks, minari_root, monkeypatch):
    monkeypatch.setattr("gpil_data.cache.CLOCK_SECONDS", -1)
    recorded = dataset_info(ID).details["content_hash"]
    assert content_hash(ID) == recorded
    with monkeypatch.context() as patch:
        patch.setattr("gpil_data.stored.episodes_at", None)  # an unchanged dataset is not read again
        assert content_hash(ID) == recorded
    load_demos(ID, memory_bytes=0)
    ends = {"terminations": [False, True], "truncations": [False, False]}
    more = EpisodeBuffer(observations=np.eye(3, 2), actions=np.ones((2, 2)), rewards=[0.0, 1.0], **ends)
    minari.load_dataset(ID).update_dataset_from_buffer([more])
    extended = content_hash(ID)
    assert extended != recorded and len(load_demos(ID, memory_bytes=0).lengths) == 41
    with h5py.File(minari_root / ID / "data/main_data.hdf5", "a") as file:
        file["episode_0/observations"][0, 0] = 9
    assert content_hash(ID) not in (recorded, extended)
    assert load_demos(ID, memory_bytes=0).rows[0, 0] == 9


def test_a_dataset_without_a_stored_hash_has_one(walks, edit_metadata):
    recorded = dataset_info(ID).details["content_hash"]
    edit_metadata(ID, "gpil")
    assert content_hash(ID) == recorded


def test_an_entry_point_in_the_metadata_is_never_called(run, walks, edit_metadata):
    spec = EnvSpec("Trap-v0", entry_point="os:mkdir", kwargs={"path": "code-ran"})
    edit_metadata(ID, env_spec=spec.to_json())
    load_demos(ID)
    run("show", ID)
    run("check", ID)
    run("split", ID, "--start", 0, "--noise", 2)
    run("publish", ID, "--to", "a.zip")
    run("pull", ID, "--from", "a.zip", "--new-id", "lab/pulled-v0")
    edit_metadata(ID, "observation_space")
    with pytest.raises(GpilError, match="would run code"):
        load_demos(ID)
    assert import_dataset(ID, "lab/copy-v0").info.episodes == 40
    assert not Path("code-ran").exists()
    with pytest.raises(Exception, match="NoneType"):
        minari.load_dataset(ID)
    assert Path("code-ran").exists()


def test_loading_matches_minari_in_memory_and_on_disk(walks, minari_root):
    expected = np.concatenate([episode.observations for episode in minari.load_dataset(ID)], dtype=np.float32)
    np.testing.assert_array_equal(load_demos(ID).rows, expected)
    on_disk = load_demos(ID, memory_bytes=0)
    assert not isinstance(on_disk.rows, np.ndarray)
    assert on_disk.lengths.tolist() == [len(walk) - 1 for walk in walks]
    np.testing.assert_array_equal(on_disk.rows[:], expected)
    next((minari_root / ".cache").rglob("c.0.0")).unlink()
    np.testing.assert_array_equal(load_demos(ID, memory_bytes=0).rows[:], expected)


def test_a_replaced_dataset_gets_a_new_cache(walks, minari_root):
    load_demos(ID, memory_bytes=0)
    minari.delete_dataset(ID)
    import_arrays(ID, [np.eye(2)])
    np.testing.assert_array_equal(load_demos(ID, memory_bytes=0).rows[:], np.eye(2))
    assert len(list((minari_root / ".cache").iterdir())) == 1


def test_damaged_and_newer_datasets(walks, minari_root, edit_metadata):
    os.truncate(minari_root / ID / "data/main_data.hdf5", 5000)
    with pytest.raises(GpilError, match="truncated or damaged"):
        list(read_episodes(ID))
    details = json.loads((minari_root / ID / "data/metadata.json").read_text())["gpil"]
    edit_metadata(ID, gpil=details | {"format_version": details["format_version"] + 1})
    with pytest.raises(GpilError, match="newer gpil"):
        load_demos(ID)
