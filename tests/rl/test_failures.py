"""A run that cannot go on says why in one line, and leaves its last good checkpoint."""

import os
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.registration import EnvSpec
from tiny import after_rounds, command, ctrl_c, outcome

from gpil_data import Episode, GpilError, build_dataset, write_dataset
from gpil_data.tasks.maze2d import Maze2D
from gpil_models import ProximityEnsemble
from gpil_rl.algorithms.ppo import Ppo
from gpil_rl.cli import main
from gpil_rl.runs.checkpoint import load_checkpoint
from gpil_rl.workflows import train as training

RUN = Path("run")
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


@pytest.fixture
def fails(point, monkeypatch, capsys):
    """Checks a run in which `fault` sets in after two rounds, and that resuming without it loses nothing."""

    def check(fault, cause, task="point", dataset=None, exact=True):
        dataset = dataset or build_dataset(task, episodes=3).id
        args = command(task, dataset, RUN, "--resume", "--checkpoint-seconds", "0")
        with monkeypatch.context() as patch, after_rounds(2, lambda: fault(patch)):
            assert main(args) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line and f"{load_checkpoint(RUN)['done']} is kept for --resume" in line
        assert main(args) == 0
        if exact:
            assert main(command(task, dataset, "whole")) == 0
            assert outcome(RUN) == outcome("whole")

    return check


def test_nan_loss(fails):
    loss = ProximityEnsemble.loss
    fails(
        lambda patch: patch.setattr(ProximityEnsemble, "loss", lambda *args: loss(*args) * np.nan),
        "the reward model's loss became NaN",
    )


def test_weights_that_a_rounds_last_step_ruins_are_not_saved(fails):
    update = Ppo.update

    def ruinous(ppo, *args):
        metrics = update(ppo, *args)
        next(ppo.policy.parameters()).data.fill_(np.nan)
        return metrics

    fails(lambda patch: patch.setattr(Ppo, "update", ruinous), "weights became NaN")


def test_unstable_simulation(fails):
    advance = Maze2D._advance

    def explosive(task, actions):
        task.qpos[0] = 1e30
        advance(task, actions)

    fails(lambda patch: patch.setattr(Maze2D, "_advance", explosive), "simulation became unstable", "maze2d")


def test_users_environment_that_raises(fails, monkeypatch):
    monkeypatch.setitem(gym.registry, "Swing-v0", EnvSpec("Swing-v0", PendulumEnv, max_episode_steps=10))
    space, rng = PendulumEnv().observation_space, np.random.default_rng(0)
    episodes = [Episode(rng.uniform(-1, 1, (11, 3)).astype(np.float32), None) for _ in range(3)]
    dataset = write_dataset("swing-v0", episodes, space).id
    broken = mock.Mock(side_effect=ValueError("the arm is unplugged"))
    fails(lambda patch: patch.setattr(PendulumEnv, "step", broken), "unplugged", "Swing-v0", dataset, False)


@needs_full_device
def test_disk_that_is_full_at_a_checkpoint(fails):
    fails(lambda _: (RUN / ".checkpoint.pt.partial").symlink_to("/dev/full"), "No space left on device")


@needs_full_device
@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="no /proc")
@pytest.mark.parametrize("name", ["metrics.csv", "tfevents"])
def test_disk_that_is_full_at_a_log(fails, name):
    def fill(_):
        with Path("/dev/full").open("wb") as full:
            for link in Path("/proc/self/fd").iterdir():
                if link.resolve().is_relative_to(RUN.resolve()) and name in link.resolve().name:
                    os.dup2(full.fileno(), int(link.name))

    fails(fill, "No space left on device")


def test_failed_evaluation_costs_no_training(point, capsys):
    args = command(point, build_dataset(point, episodes=3).id, RUN, "--resume")
    with mock.patch.object(training, "evaluate_run", side_effect=GpilError("no licence")):
        assert main(args) == 1
    with mock.patch.object(Ppo, "update", side_effect=AssertionError):
        with mock.patch.object(training, "evaluate_run", side_effect=KeyboardInterrupt):
            assert main(args) == 130
        assert "--out run --resume" in capsys.readouterr().err
        assert main(args) == 0


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(load_checkpoint(RUN)["torch_rng"].numpy().tobytes()) + 100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (flip_a_bit, "is damaged"),
        (lambda path: torch.save({"format_version": 1, "state": Payload()}, path), "more than tensors"),
        (lambda path: torch.save({"format_version": 99, "state": {}}, path), "a newer gpil"),
        (lambda path: torch.save({"format_version": 1, "state": {"method": {}}}, path), "does not fit"),
    ],
)
def test_bad_checkpoint_is_refused(point, spoil, cause, capsys):
    args = command(point, build_dataset(point, episodes=3).id, RUN, "--resume")
    with after_rounds(1, ctrl_c):
        main(args)
    logged = (RUN / "metrics.csv").read_bytes()
    spoil(RUN / "checkpoint.pt")
    assert main(args) == 1
    assert cause in capsys.readouterr().err
    assert (RUN / "metrics.csv").read_bytes() == logged and not Path("ran").exists()
