"""Kill a short run of each built-in task 20 times with SIGKILL, and compare it with an undisturbed one."""

import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import redirect_stdout
from multiprocessing.process import BaseProcess
from pathlib import Path

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from gpil_data import TASKS, build_dataset
from gpil_rl.sweeps.local import worker_context

KILLS, STEPS = 20, 3000


def train(args: list[str]) -> None:
    from gpil_rl.cli import main

    tqdm.set_lock(threading.RLock())
    with redirect_stdout(None):
        sys.exit(main(args))


def rounds(folder: Path) -> int:
    log = folder / "metrics.csv"
    return max(0, log.read_bytes().count(b"\n") - 1) if log.exists() else 0


def check(task: str, rng: random.Random) -> bool:
    from tiny import command, outcome

    def start(folder: Path, every: float) -> BaseProcess:
        args = command(task, dataset, folder, "--resume", "--checkpoint-seconds", str(every), steps=STEPS)
        process = worker_context().Process(target=train, args=(args,))
        process.start()
        return process

    dataset, whole, parts = build_dataset(task, episodes=3).id, Path(f"{task}-whole"), Path(f"{task}-parts")
    start(whole, 30).join()
    moments: Counter[str] = Counter()
    for target in sorted(rng.sample(range(rounds(whole) - 2), KILLS)):
        process, early = start(parts, rng.choice([0, 0, 0.1])), rng.random() < 0.2
        logged = rounds(parts)
        while not early and process.is_alive() and (rounds(parts) == logged or rounds(parts) < target):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.5 if early else 0.04))
        killed_at = time.time()
        process.kill()
        process.join()
        if process.exitcode == -signal.SIGKILL:
            partial = parts / ".checkpoint.pt.partial"
            in_save = partial.exists() and killed_at - partial.stat().st_mtime < 0.05
            moments["in a save" if in_save else "soon after a start" if early else "in a round"] += 1
    start(parts, 0).join()
    same = outcome(parts) == outcome(whole)
    print(
        f"{task}: {moments.total()} kills {dict(moments)}; {'identical' if same else 'DIFFERENT'}", flush=True
    )
    return same


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MINARI_DATASETS_PATH"] = f"{scratch}/datasets"
        results = [check(task, random.Random(task)) for task in sys.argv[1:] or TASKS]
    sys.exit(not all(results))
