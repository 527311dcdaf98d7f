import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tiny
from films import clip, shrink, write_backbone

from gpil_data import import_arrays
from gpil_rl import load_policy
from gpil_rl.cli import main
from gpil_rl.envs.filming import Filmed
from gpil_rl.workflows.evaluate import stored_judge

LEARNING = (
    *("td3.random_steps=240", "td3.clone_updates=100", "online.updates=5", "pretrain_updates=30"),
    *("eval_episodes=10", "policy.hidden=[32]"),
)


@pytest.fixture(autouse=True)
def backbone(monkeypatch):
    shrink(monkeypatch)
    return f"backbone={write_backbone()}"


@pytest.mark.parametrize("sees", ["demos", "states"])
def test_a_policy_learns_from_videos_alone(backbone, sees):
    import_arrays("clips-v0", map(clip, range(5)))
    options = (
        "--dataset",
        "clips-v0",
        "--steps",
        "960",
        "--no-success-signal",
        "--no-video",
        "--threads",
        "1",
    )
    settings = backbone, f"policy_sees={sees}", *LEARNING
    assert main(["train", "Carry-v0", *options, "--out", "run", "--set", *settings]) == 0
    result = json.loads(Path("run/result.json").read_text())
    assert result["success_rate"] >= 0.8 and "estimated_success" not in result
    Path("run/result.json").write_text(json.dumps(result | {"arrival_score": 0.5}))  # as 0.5.1 wrote it
    assert stored_judge(Path("run")) is None
    start = clip(7)[:1] if sees == "demos" else np.float32([[0.2, 0.4, 0.2, 0.6]])
    assert load_policy("run")(start)[0, 0] > 0.3  # an untrained policy stands still


@pytest.mark.parametrize("sees", ["demos", "states"])
def test_a_run_from_a_pretrained_reward_resumes_exactly(backbone, sees):
    import_arrays("clips-v0", map(clip, range(2)))
    small = "pretrain_updates=0", "pretrain_epochs=0", "proximity.hidden=[8]"
    assert main(["pretrain", "clips-v0", "--out", "reward", "--set", backbone, *small]) == 0

    def command(out, *more):
        settings = *tiny.TD3, f"policy_sees={sees}", "--reward", "reward", "--env-kwargs", "spread=0"
        return tiny.command("Carry-v0", "clips-v0", out, *settings, *more, steps=160)

    assert main(command("whole")) == 0
    with tiny.after_rounds(2, tiny.ctrl_c):
        assert main(command("stopped")) != 0
    assert main(command("stopped", "--resume")) == 0
    assert tiny.outcome("stopped")[0] == tiny.outcome("whole")[0]


def test_what_cannot_be_filmed(backbone, capsys):
    import_arrays("wide-v0", [clip(0)[:, :24]])
    import_arrays("clips-v0", [clip(0)])
    import_arrays("states-v0", [np.eye(4)])
    for dataset, more, cause in (
        ("wide-v0", [], "draws frames 48 high and 48 wide, and the videos are 24 by 48"),
        ("states-v0", ["policy_sees=states"], "needs demos of one camera"),
        ("clips-v0", ["policy_sees=states", "learner=ppo"], "needs learner=td3"),
        ("clips-v0", [backbone, "--patience", "2"], "none that reads video"),
        ("clips-v0", [backbone, "--method", "gaifo"], "gaifo learns its own encoder"),
    ):
        assert main(tiny.command("Carry-v0", dataset, "run", *more)) == 1
        assert cause in capsys.readouterr().err


def test_mujoco_copies_draw_their_own_frames_after_another_has_closed(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    first, second = (
        Filmed(gym.make("InvertedPendulum-v5", render_mode="rgb_array", width=32, height=32), (32, 32, 3))
        for _ in range(2)
    )
    try:
        frame = first.reset(seed=0)[0]
    except Exception as error:
        pytest.skip(f"MuJoCo cannot render here: {error}")
    second.reset(seed=1)
    second.close()
    del second
    np.testing.assert_array_equal(first.reset(seed=0)[0], frame)
    first.close()
