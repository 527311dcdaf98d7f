"""Watch a method train: log each round, show progress, save checkpoints, and stop cleanly when asked to."""

import os
import shlex
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import torch
from tqdm import tqdm

from gpil_data.errors import GpilError
from gpil_models.data.state import restore, snapshot
from gpil_rl.envs.simulator import Simulator
from gpil_rl.methods.base import Method
from gpil_rl.runs.checkpoint import all_finite, load_checkpoint, save_checkpoint
from gpil_rl.runs.folder import CHECKPOINT
from gpil_rl.runs.metrics import MetricsLog
from gpil_rl.workflows.watch import Watch

HUNG_SECONDS = 5  # that a run which is told to end waits for one step or reset


class Stopped(BaseException):
    """Carries a Ctrl-C through Lightning, which would exit the process on a KeyboardInterrupt."""


class LevelledOff(BaseException):
    """Ends a method's training before its steps are spent."""


@contextmanager
def ending_if_hung(simulator: Simulator) -> Iterator[None]:
    """After SIGTERM, end the process if the environment does not answer. Its last checkpoint stays.

    A thread sees the signal through a socket, since a Python handler waits for native code to return.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    over = threading.Event()

    def watch() -> None:
        with reader:
            while (numbers := reader.recv(64)) and signal.SIGTERM not in numbers:
                pass
            while not over.wait(0.1):
                if (since := simulator.waiting_since) and time.monotonic() - since > HUNG_SECONDS:
                    with suppress(OSError):
                        os.write(2, b"gpil: terminated while the environment hung; --resume goes on\n")
                    os._exit(128 + signal.SIGTERM)

    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        over.set()
        writer.close()


@contextmanager
def deferred_stop(simulator: Simulator) -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, for the loop to act on. A second Ctrl-C stops at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise Stopped
        received.append(number)
        if number == signal.SIGINT and os.isatty(2):
            with suppress(OSError):  # not through sys.stderr, which the interrupted code may be writing to
                os.write(2, b"\nSaving after this round. Press Ctrl-C again to stop without saving.\n")

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with ending_if_hung(simulator):
            yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """However the block is interrupted, say how to go on."""
    try:
        yield
    except (Stopped, KeyboardInterrupt):
        out = shlex.quote(str(folder))
        raise KeyboardInterrupt(f"To go on, repeat the command with --out {out} --resume") from None


def resume(method: Method, watch: Watch, folder: Path) -> tuple[int, int, float]:
    """Restore the checkpoint. Returns the bytes logged, the work done and the seconds spent until then."""
    if not (folder / CHECKPOINT).exists():
        return 0, 0, 0.0
    state = load_checkpoint(folder)
    try:
        restore(method, state["method"])
        watch.take_up(state.get("watch"))
        torch.set_rng_state(state["torch_rng"])
        return state["logged"], state["done"], state["seconds"]
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise GpilError(f"{folder / CHECKPOINT} does not fit this run: {error!r:.200}") from error


def supervise(
    method: Method,
    simulator: Simulator,
    folder: Path,
    total: int,
    unit: str,
    every: float,
    began: float,
    watch: Watch,
) -> float:
    """Run `method` to its end, from the folder's checkpoint if there is one. Call it under `resumable`.

    `total` counts the metric `unit`. `began` is this process's start on the `perf_counter` clock; the
    return value is that start moved back by the time that earlier processes spent on the run.
    """
    logged, done, seconds = resume(method, watch, folder)
    began, saved_at, saved_done = began - seconds, time.perf_counter(), done
    shown_unit = unit.removeprefix("env_")[:4]
    bar = tqdm(total=total, initial=done, desc="training", unit=shown_unit, unit_scale=True, disable=None)

    def save() -> None:
        nonlocal saved_at, saved_done
        state = snapshot(method)
        if not all_finite(state):
            raise GpilError("a network's weights became NaN or infinite; check the data, or lower its lr")
        position = {"logged": log.size, "done": done, "seconds": time.perf_counter() - began}
        state = {"method": state, "watch": watch.state(), "torch_rng": torch.get_rng_state()}
        save_checkpoint(folder, state | position)
        saved_at, saved_done = time.perf_counter(), done

    def report(metrics: dict[str, float]) -> None:
        nonlocal done
        metrics = metrics | watch.look(int(metrics[unit]))
        now, done = time.perf_counter(), int(metrics[unit])
        log.write({**metrics, "wall_seconds": now - began})
        shown = next(({name: metrics[name]} for name in ("success", "return") if name in metrics), {})
        bar.set_postfix(shown, refresh=False)
        bar.update(done - bar.n)
        if stop or now - saved_at >= every:
            save()
        if stop and saved_done == done:
            raise Stopped
        if watch.level:
            raise LevelledOff

    try:
        with bar, closing(MetricsLog(folder, logged)) as log, deferred_stop(simulator) as stop:
            with suppress(LevelledOff):
                if not watch.level:
                    method.run(report)
            if saved_done != done:  # so that a failure in the evaluation costs no training
                save()
        if stop:
            raise Stopped
    except (GpilError, OSError) as error:
        kept = f"; its checkpoint at {unit} {saved_done:,} is kept for --resume" if saved_done else ""
        raise GpilError(f"{error}. The run in {folder} stopped{kept}") from error
    return began
