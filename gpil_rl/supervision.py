"""Watch a method train: log each round, show progress, save checkpoints, and stop cleanly on Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tqdm import tqdm

from gpil_rl.methods import Method
from gpil_rl.metrics import MetricsLog
from gpil_rl.runs import CHECKPOINT, load_checkpoint, save_checkpoint
from gpil_rl.snapshots import restore, snapshot


class Stopped(Exception):
    """Carries a Ctrl-C through Lightning, which would exit the process on a KeyboardInterrupt."""


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event; a second one stops at once."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: object) -> None:
        if pressed.is_set():
            raise Stopped
        pressed.set()

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)


def supervise(method: Method, folder: Path, total: int, unit: str, every: float, began: float) -> float:
    """Run `method` to its end, from the folder's checkpoint if there is one.

    `total` counts the metric `unit`. `began` is this process's start on the `perf_counter` clock; the
    return value is that start moved back by the time that earlier processes spent on the run.
    """
    logged = done = 0
    if (folder / CHECKPOINT).exists():
        state = load_checkpoint(folder)
        restore(method, state["method"])
        logged, done, began = state["logged"], state["done"], began - state["seconds"]
    saved_at = time.perf_counter()
    bar = tqdm(
        total=total,
        initial=done,
        desc="training",
        unit=unit.removeprefix("env_")[:4],
        unit_scale=True,
        disable=None,
    )

    with closing(MetricsLog(folder, logged)) as log, bar, deferred_interrupt() as pressed:

        def report(metrics: dict[str, float]) -> None:
            nonlocal saved_at
            now, done = time.perf_counter(), int(metrics[unit])
            log.write(done, {**metrics, "wall_seconds": now - began})
            shown = next(({name: metrics[name]} for name in ("success", "return") if name in metrics), {})
            bar.set_postfix(shown, refresh=False)
            bar.update(done - bar.n)
            if pressed.is_set() or now - saved_at >= every:
                state = {"method": snapshot(method), "logged": log.size, "done": done, "seconds": now - began}
                save_checkpoint(folder, state)
                saved_at = time.perf_counter()
            if pressed.is_set():
                raise Stopped

        try:
            method.run(report)
        except Stopped:
            raise KeyboardInterrupt(f"To go on, repeat the command with --out {folder} --resume") from None
    return began
