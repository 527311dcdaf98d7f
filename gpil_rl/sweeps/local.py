"""Run cells on this machine, each in a process of its own, so that a crash costs one cell."""

import io
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from tqdm import tqdm

from gpil_data.errors import GpilError, within_memory
from gpil_rl.config import TrainConfig
from gpil_rl.runtime import all_cores
from gpil_rl.sweeps.grid import Cell


@dataclass(frozen=True)
class Outcome:
    error: str | None = None  # one line, if the cell failed
    log: str = ""  # whatever the cell printed


def attempt(config: TrainConfig) -> Outcome:
    """Train in this process. A failure comes back as text."""
    from gpil_rl.workflows.train import train

    log, cause = io.StringIO(), None
    with redirect_stdout(log), redirect_stderr(log):
        try:
            with within_memory():
                train(config)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, GpilError | OSError) else repr(error)
    return Outcome(cause and " ".join(cause.split()), log.getvalue())


def work(config: TrainConfig, variables: dict[str, str], driver: Connection) -> None:
    def stop_with_driver() -> None:
        wait([driver])  # the driver sends nothing, so this returns when it hangs up or dies
        os.kill(os.getpid(), signal.SIGTERM)

    os.environ.clear()  # those of the fork server, which may date from an earlier sweep
    os.environ.update(variables)
    tqdm.set_lock(threading.RLock())  # its default is a system semaphore, which a killed cell would leak
    threading.Thread(target=stop_with_driver, daemon=True).start()
    try:
        outcome = attempt(config)
    except KeyboardInterrupt:
        outcome = Outcome("a signal stopped it")
    with suppress(ConnectionError):
        driver.send(outcome)


def default_jobs(cells: list[Cell]) -> int:
    return max(1, all_cores() // max((cell.config.threads or 1 for cell in cells), default=1))


def worker_context() -> Any:
    """Forks processes from one that has imported torch and Lightning, where the system can fork."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gpil_rl.workflows.train", "matplotlib.figure", __name__])
    return context


def run_locally(cells: list[Cell], jobs: int) -> Generator[tuple[Cell, Outcome], None, None]:
    """Yield cells as they end. When closed, it waits for the running ones to save."""
    context, waiting = worker_context(), list(reversed(cells))
    running: dict[Any, tuple[Cell, multiprocessing.Process]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                cell, (ours, theirs) = waiting.pop(), context.Pipe()
                process = context.Process(target=work, args=(cell.config, dict(os.environ), theirs))
                process.start()
                running[ours] = cell, process
                theirs.close()
            for line in wait(list(running)):
                cell, process = running.pop(line)
                yield cell, outcome_of(process, line)
    finally:
        for line in running:
            line.close()
        for _, process in running.values():
            process.join()


def outcome_of(process: multiprocessing.Process, line: Any) -> Outcome:
    with line:
        try:
            return line.recv()
        except (EOFError, ConnectionError):
            pass
        finally:
            process.join()
    code = process.exitcode or 0
    how = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with exit status {code}"
    return Outcome(f"its process ended early, {how}")
