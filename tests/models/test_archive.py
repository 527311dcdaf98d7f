import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from own_envs import BOX, SPACES

from gpil_data import GpilError
from gpil_data.layout import Layout
from gpil_models import RolloutArchive
from gpil_models.data import archive
from gpil_models.data.archive import ArchiveWriter
from gpil_models.data.rollouts import Rollout

PATH, LAYOUT = Path("rollouts.zarr"), Layout.of(BOX)


def counting(start, stop):
    """Two environments whose observation is the number of the step."""
    steps = np.arange(start, stop)[:, None].repeat(2, axis=1)
    obs, never = steps[..., None].astype(np.float32), steps < 0
    return Rollout(obs=obs, actions=steps, next_obs=obs + 1, terminated=never, truncated=never, valid=~never)


def written(*rollouts):
    writer = ArchiveWriter(PATH, LAYOUT)
    for rollout in rollouts:
        writer.add(rollout)
        writer.flush()
    return writer


def stored():
    return vars(RolloutArchive(PATH, LAYOUT).collect())


def test_rollouts_come_back_in_order_in_rounds_of_any_size(monkeypatch):
    monkeypatch.setattr(archive, "CHUNK_BYTES", 32)
    written(counting(0, 3), counting(3, 10))
    source = RolloutArchive(PATH, LAYOUT, round_steps=8, passes=2)
    for start, stop in [(0, 4), (4, 8), (8, 10)] * 2:
        assert not source.finished
        np.testing.assert_equal(vars(source.collect()), vars(counting(start, stop)))
    assert source.finished


def test_rollouts_wait_in_memory_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(archive, "WRITE_BYTES", 128)
    writer = ArchiveWriter(PATH, LAYOUT)
    for start in (0, 4, 8):
        writer.add(counting(start, start + 4))
    np.testing.assert_equal(stored(), vars(counting(0, 8)))


def test_resuming_forgets_what_followed_the_checkpoint():
    writer = written(counting(0, 3))
    state = writer.state_dict()
    writer.add(counting(50, 60))
    writer.flush()
    resumed = ArchiveWriter(PATH, LAYOUT)
    resumed.load_state_dict(state)
    resumed.add(counting(3, 5))
    resumed.flush()
    np.testing.assert_equal(stored(), vars(counting(0, 5)))


def test_a_write_that_dies_midway_leaves_the_earlier_rollouts():
    writer = written(counting(0, 3))
    writer.add(
        replace(counting(3, 6), valid=np.ones((2, 2), bool))
    )  # fails after the other arrays have grown
    with pytest.raises(ValueError, match=r"shape"):
        writer.flush()
    np.testing.assert_equal(stored(), vars(counting(0, 3)))


def test_a_restarted_simulator_cuts_the_running_episodes():
    written(counting(0, 2), counting(7, 9))
    assert stored()["truncated"][:, 0].tolist() == [False, True, False, False]


def test_an_archive_is_never_overwritten():
    written(counting(0, 3))
    with pytest.raises(GpilError, match="already holds an archive"):
        written(counting(7, 9))
    np.testing.assert_equal(stored(), vars(counting(0, 3)))


def make_newer():
    described = json.loads((PATH / "zarr.json").read_text())
    described["attributes"]["gpil"]["format_version"] += 1
    (PATH / "zarr.json").write_text(json.dumps(described))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: (PATH / "terminated/c.0.0").unlink(), "lacks the chunk terminated/c.0.0"),
        (lambda: (PATH / "obs/c.0.0.0").write_bytes(b"cut short"), "truncated or damaged"),
        (lambda: (PATH / "zarr.json").unlink(), "holds no rollout archive"),
        (make_newer, "newer gpil"),
    ],
)
def test_a_damaged_archive_is_refused(damage, message):
    written(counting(0, 3))
    damage()
    with pytest.raises(GpilError, match=message):
        stored()


def test_another_layout_is_refused():
    written(counting(0, 3))
    with pytest.raises(GpilError, match=r"are \(1,\), but the reward's are Discrete\(12\)"):
        RolloutArchive(PATH, Layout.of(SPACES["discrete"]))
