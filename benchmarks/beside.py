"""This checkout's steps per second beside another's: `python benchmarks/beside.py OTHER [TASK...]`.

The two train `gpil-plus` on each hardest setting, without the success signal. They take turns, a round
each, so that a machine whose speed drifts slows both alike.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HARDEST = {
    "navigation": {"coverage": 0.25},
    "maze2d": {"coverage": 0.25},
    "fetch-pick": {"noise": 2.0},
    "fetch-push": {"noise": 2.0},
    "ant-reach": {"noise": 0.05},
    "hand-rotate": {"noise": 0.5},
}
SKIPPED, TIMED = 10, 24  # rounds; the reward's fine-tuning starts once episodes have ended


def train_in_turns(task, out):
    """After each round, print the steps so far and wait for a line. Every release logs through this class."""
    from gpil_rl import TrainConfig, train

    log = next(
        module.MetricsLog
        for name, module in sys.modules.items()
        if name.startswith("gpil_rl") and "MetricsLog" in vars(module)
    )

    def wait(_, metrics):
        print(metrics["env_steps"], flush=True)
        if not sys.stdin.readline():
            os._exit(0)

    log.write = wait
    train(
        TrainConfig(task=task, out=Path(out), success_signal=False, checkpoint_seconds=1e6, **HARDEST[task])
    )


def rates(checkouts, task):
    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            subprocess.Popen(
                [sys.executable, __file__, "--train", task, f"{scratch}/{index}"],
                env=os.environ | {"PYTHONPATH": str(checkout)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            for index, checkout in enumerate(checkouts)
        ]
        marks = [[(int(run.stdout.readline()), 0)] for run in runs]
        for _ in range(SKIPPED + TIMED):
            for run, own in zip(runs, marks, strict=True):
                began = time.perf_counter()
                print(file=run.stdin, flush=True)
                own.append((int(run.stdout.readline()), own[-1][1] + time.perf_counter() - began))
        for run in runs:
            run.communicate()
    return [(own[-1][0] - own[SKIPPED][0]) / (own[-1][1] - own[SKIPPED][1]) for own in marks]


if __name__ == "__main__":
    if sys.argv[1] == "--train":
        train_in_turns(*sys.argv[2:])
    else:
        for task in sys.argv[2:] or HARDEST:
            ours, theirs = rates([Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve()], task)
            print(f"| {task} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.0%} |", flush=True)
