import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from films import clip, shrink, write_backbone
from PIL import Image

from gpil_data import GpilError, import_arrays
from gpil_models import load_reward
from gpil_rl.cli import main


@pytest.fixture(autouse=True)
def small(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr("gpil_rl.workflows.reel.FRAMES", 4)


def pretrain(*options, updates=300):
    settings = (
        f"pretrain_updates={updates}",
        "pretrain_epochs=0",
        "proximity.hidden=[32]",
        "proximity.lr=0.01",
    )
    return main(["pretrain", "demos-v0", "--out", "reward", *options, "--set", *settings])


def score(*arguments):
    assert main(["score", "reward", *arguments, "--out", "scores"]) == 0
    return json.loads(Path("scores/score.json").read_text())


def test_the_default_reward_tells_near_misses_from_successes_that_it_alone_has_seen():
    import_arrays("demos-v0", map(clip, range(8)))
    import_arrays("test-v0", [np.roll(clip(seed), 2, axis=2) for seed in range(10, 14)])
    import_arrays("missed-v0", [np.roll(clip(seed, dropped=True), 2, axis=2) for seed in range(10, 14)])
    assert pretrain() == 0
    scores = score("test-v0", "--failures", "missed-v0")
    assert scores["auroc"] == 1 and scores["gap"] > 0.5 and scores["value_order_correlation"] > 0.9
    with Image.open("scores/episodes.gif") as video:
        assert (video.n_frames, video.height) == (4, 4 * 160)

    reward = load_reward("reward")
    sight = reward.profile.layout.sight
    assert sight.backbone == "timm/resnet18.a1_in1k" and len(sight.revision) == 40
    np.testing.assert_array_equal(reward.proximity(clip(9).astype(np.float32)), reward.proximity(clip(9)))
    with pytest.raises(GpilError, match="expected uint8 images"):
        reward.proximity(clip(9) / 255)


def test_cameras_beside_states_and_failures_that_only_a_state_shows(capsys):
    def episode(seed, failed=False):
        force = np.linspace(0, 1, 11)[:, None] * (-1 if failed else 1) + seed / 100
        return {"top": clip(seed), "side": clip(seed)[:, ::2, :, 0], "force": force}

    failed = [False] * 4 + [True] * 3
    import_arrays(
        "demos-v0", map(episode, range(7), failed), success=np.logical_not(failed), keep_failures=True
    )
    import_arrays("test-v0", [episode(8), episode(9, True)], success=[True, False], keep_failures=True)
    assert pretrain("--backbone", write_backbone()) == 0
    assert json.loads(Path("reward/config.json").read_text())["failures"] == 3
    assert score("test-v0")["gap"] > 0.5
    assert score("test-v0", "--failures", "demos-v0")["left_out"] == 7

    import_arrays("one-v0", [{"top": clip(0), "force": np.zeros((11, 1))}])
    assert main(["score", "reward", "one-v0"]) == 1
    assert "side: (24, 48)" in capsys.readouterr().err
    assert main(["export", "reward", "--reward", "--out", "reward.onnx"]) == 1
    assert "through the backbone" in capsys.readouterr().err
    shutil.rmtree("backbone")
    with pytest.raises(GpilError, match="backbone's folder"):
        load_reward("reward")


def test_failures_teach_a_reward_on_states_what_the_demos_cannot():
    rng = np.random.default_rng(0)

    def walks(count, ends):  # the second column scatters on the way, and ends above 0 in a success
        paths = np.stack([np.tile(np.linspace(0, 1, 11), (count, 1)), rng.normal(size=(count, 11))], axis=2)
        paths[:, -3:, 1] = rng.uniform(*ends, (count, 1))
        return paths

    for name, ends in ("demos", (0, 1)), ("test", (0.1, 1)), ("bad", (-0.5, 0)), ("worse", (-0.5, -0.2)):
        import_arrays(f"{name}-v0", walks(20, ends))
    assert (
        main(["pretrain", "demos-v0", "--out", "reward", "--set", "learner=td3", "pretrain_updates=100"]) == 0
    )
    without = score("test-v0", "--failures", "worse-v0")["gap"]
    shutil.rmtree("reward")
    assert pretrain("--failures", "bad-v0") == 0
    assert score("test-v0", "--failures", "worse-v0")["gap"] > max(0.5, without + 0.15)
    assert score("test-v0", "--failures", "bad-v0")["held_out"] is False


def test_requests_that_make_no_sense(capsys):
    import_arrays("demos-v0", [clip(0) / 255, clip(1) / 255])
    import_arrays("states-v0", [np.eye(3)])
    for options, cause in (
        (["--backbone", write_backbone()], "uint8 images, alone or beside states, but demos-v0 holds"),
        (["--failures", "states-v0"], "states-v0's observations are (3,)"),
        (["--failures", "demos-v0"], "both the demos and the failures"),
        (["--failures", "states-v0", "--method", "gpil"], "needs the support reward"),
    ):
        assert pretrain(*options) == 1
        assert cause in capsys.readouterr().err
