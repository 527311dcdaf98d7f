import json
from pathlib import Path

import numpy as np
import pytest
from own_envs import QUICK, register, write_walks

from gpil_data import GpilError
from gpil_models import RolloutArchive, load_reward
from gpil_rl.algorithms.on_policy import Learner
from gpil_rl.cli import main
from gpil_rl.envs.simulator import Simulator


def train(task, out, *options):
    return main(["train", task, "--out", out, "--checkpoint-seconds", "0", *options, *QUICK])


def archived(folder):
    return RolloutArchive(folder, load_reward(folder).profile.layout).collect()


@pytest.mark.parametrize("signal", [True, False])
def test_a_run_archives_every_step_and_the_flag_only_with_the_signal(signal):
    option = "--success-signal" if signal else "--no-success-signal"
    assert train(register(), "run", "--dataset", write_walks(), "--archive", option) == 0
    rollout = archived("run")
    assert rollout.valid.sum() == 400
    assert np.array_equal(rollout.next_obs[..., 0], rollout.obs[..., 0] + rollout.actions)
    assert (
        np.array_equal(rollout.success, rollout.next_obs[..., 0] == 3) if signal else rollout.success is None
    )


@pytest.mark.parametrize("fails_at", [200, 300], ids=["before a checkpoint", "after one"])
def test_a_resumed_run_has_the_archive_of_an_undisturbed_one(fails_at, point, monkeypatch, capsys):
    learn = Learner.learn

    def failing(self, *arguments):
        if self.simulator.steps == fails_at:
            self.simulator.archive.flush()
            raise GpilError("the power failed")
        return learn(self, *arguments)

    assert train(point, "whole", "--archive") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", failing)
        assert train(point, "broken", "--archive") == 1
    assert train(point, "broken", "--resume") == 1
    assert "its archive is True, not False" in capsys.readouterr().err
    assert train(point, "broken", "--archive", "--resume") == 0
    np.testing.assert_equal(vars(archived("broken")), vars(archived("whole")))


def test_fine_tuning_learns_from_the_archive_with_no_simulator(monkeypatch, capsys):
    """Only the learner has been to place 5. The paper's labels should pull it down, and leave the goal."""
    demos, places = write_walks(), np.array([[3.0], [5.0]])
    assert train(register(), "run", "--dataset", demos, "--archive", "--no-success-signal") == 0
    assert main(["pretrain", demos, "--out", "reward", "--set", "pretrain_updates=60"]) == 0
    monkeypatch.delattr(Simulator, "collect")

    finetune = ["finetune", "reward", "run", "--out", "tuned"]
    assert main([*finetune, "--set", "online.batch_size=5000"]) == 1
    assert "too few finished episodes" in capsys.readouterr().err
    assert main([*finetune, "--set", "proximity.members=2"]) == 1
    assert "cannot change the size" in capsys.readouterr().err
    assert not Path("tuned/reward.safetensors").exists()

    settings = ["online.labels=zero", "online.batch_size=16", "online.updates=20"]
    assert main([*finetune, "--passes", "10", "--set", *settings]) == 0
    before, after = (load_reward(folder).proximity(places) for folder in ("reward", "tuned"))
    assert before.min() > 0.8 and after[1] < 0.2 and after[0] > 0.4
    config = json.loads(Path("tuned/config.json").read_text())
    assert (config["signals"], config["replayed_steps"]) == (["states"], 4000)
    assert main(finetune) == 1  # it never overwrites
