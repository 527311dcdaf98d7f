"""Runs that take a fraction of a second, for the tests of what happens around training."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from gpil_models import ProximityEnsemble
from gpil_rl.cli import main
from gpil_rl.runs.metrics import MetricsLog, read_metrics

# The buffers are small enough to wrap around.
SETTINGS = (
    *("eval_episodes=2", "policy.hidden=[8]", "proximity.hidden=[8]", "discriminator.hidden=[8]"),
    *("pretrain_epochs=1", "pretrain_updates=0", "ppo.envs=2", "ppo.rollout_steps=30", "ppo.epochs=1"),
    *("ppo.minibatches=2", "online.updates=2", "online.batch_size=8", "online.buffer=150"),
    *("discriminator.batch_size=16", "cloning.hidden=[8]", "cloning.explore_steps=40", "cloning.buffer=150"),
    *("cloning.first_updates=2", "cloning.updates=2", "cloning.clone_updates=2", "cloning.batch_size=16"),
    *("bc.epochs=5", "bc.round_steps=60", "off_policy.envs=2", "off_policy.round_steps=30"),
    *("off_policy.updates=2", "off_policy.random_steps=60", "off_policy.batch_size=8"),
    "off_policy.buffer=150",
)
TD3 = (
    *("learner=td3", "td3.envs=2", "td3.random_steps=40", "td3.first_inverse_updates=2"),
    *("td3.inverse_updates=1", "td3.clone_updates=2", "td3.updates_per_step=0.1", "pretrain_updates=2"),
)
SWEEP_SETTINGS = "".join(f"set.{change}\n" for change in SETTINGS).replace("[8]", "[[8]]")


def command(task, dataset, out, *more, steps=360):
    options = ["--dataset", dataset, "--steps", str(steps), "--threads", "1", "--no-video", "--out", str(out)]
    return ["train", task, *options, "--set", *SETTINGS, *more]


def outcome(folder):
    """All that a finished run has made, except for its times."""
    folder = Path(folder)
    weights = {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}
    assert "policy.safetensors" in weights
    rows = [*read_metrics(folder), json.loads((folder / "result.json").read_text())]
    return weights, [row | {"wall_seconds": None} for row in rows]


@contextmanager
def after_rounds(count, action):
    """Call `action` once a run has logged `count` more rounds, just before it would save."""
    write, calls = MetricsLog.write, []

    def counted(log, metrics):
        write(log, metrics)
        calls.append(metrics)
        if len(calls) == count:
            action()

    with mock.patch.object(MetricsLog, "write", counted):
        yield


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def run_until_killed(args, variables, rounds, calls):
    """SIGKILL this process `calls` function calls after it has logged `rounds` rounds, or after its start."""

    def count_down(*_):
        nonlocal calls
        calls -= 1
        if calls < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    os.environ.update(variables)
    sys.setprofile(None if rounds else count_down)
    with after_rounds(rounds, lambda: sys.setprofile(count_down)):
        main(args)


class Recorder(ProximityEnsemble):
    """Writes down the training states that each process sees in each epoch."""

    def training_step(self, batch, batch_idx):
        with Path(f"seen-{self.current_epoch}-{self.global_rank}").open("ab") as file:
            file.write(batch["obs"].numpy().tobytes())
        return super().training_step(batch, batch_idx)


def write_sweep(grid, name="grid.toml"):
    Path(name).write_text(f"steps = 360\n{SWEEP_SETTINGS}{grid}")
    return name
