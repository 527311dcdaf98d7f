import itertools
import json
import os
import signal
import sys
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from gpil_data import GpilError, import_arrays, import_dataset, list_datasets, load_demos, read_episodes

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


def test_what_a_killed_import_left_is_swept_away(minari_root):
    (left := minari_root / ".partial-old").mkdir(parents=True)
    (left / "gpil.lock").touch()
    os.utime(left / "gpil.lock", (0, 0))
    import_arrays(ID, [np.eye(3)])
    assert not left.exists()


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
