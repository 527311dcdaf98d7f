"""Run cells on a Ray cluster that is already up. No disk is shared: files travel through Ray.

Nothing here starts a Ray instance, since one started with Ray's defaults contacts cloud metadata servers.
"""

import logging
import os
import re
import socket
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from gpil_data.errors import GpilError
from gpil_data.files import replacing, scratch
from gpil_data.store import data_folder
from gpil_rl.runs import folder as runs
from gpil_rl.runs.metrics import BOARD
from gpil_rl.sweeps.grid import Cell
from gpil_rl.sweeps.local import Outcome, attempt

BLOCK = 2**26  # bytes per object, so that a large dataset never has to fit in memory
RETRIES = 3  # of a cell whose worker died
Parcel = dict[str, list[Any]]  # a folder: the references to each file's blocks


def check_address(address: str) -> None:
    """Ray itself would start an instance for some addresses, and retry a dead one for minutes."""
    found = re.fullmatch(r"(?:ray://)?\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if address != "auto" and not found:
        raise GpilError(
            f"--ray takes a running cluster as HOST:PORT, ray://HOST:PORT or auto; got {address!r}"
        )
    if find_spec("ray") is None:
        raise GpilError("--ray needs a package that is not installed: pip install ray")
    if found:
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise GpilError(f"no Ray cluster answers at {address}: {error}") from error


@contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except Exception as error:
        raise GpilError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()  # leaves the cluster up, and ends this sweep's tasks


def files_in(folder: Path) -> dict[str, Path]:
    found = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path for path in found}


def send(folder: Path) -> Parcel:
    import ray

    parcel = {}
    for name, path in files_in(folder).items():
        with path.open("rb") as file:
            parcel[name] = [ray.put(block) for block in iter(partial(file.read, BLOCK), b"")]
    return parcel


def receive(parcel: Parcel, folder: Path) -> None:
    import ray

    for name, blocks in parcel.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            for block in blocks:
                file.write(cast(bytes, ray.get(block)))


def work(cell: Cell, dataset: Parcel, begun: Parcel, ours: str) -> tuple[Outcome, dict[str, bytes]]:
    """Train on a worker, from what was `begun` of the run, and return the run folder's files."""
    if version("gpil") != ours:
        return Outcome(f"the worker has gpil {version('gpil')}, but the sweep began on {ours}"), {}
    try:
        with scratch(Path(tempfile.gettempdir())) as folder:
            os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
            receive(dataset, folder / "datasets" / cell.dataset_id / "data")
            receive(begun, folder / "run")
            outcome = attempt(replace(cell.config, out=folder / "run"))
            return outcome, {name: path.read_bytes() for name, path in files_in(folder / "run").items()}
    except KeyboardInterrupt:  # a SIGTERM: Ray tries again after a worker's death, but not after an exception
        os._exit(1)


def store(files: dict[str, bytes], folder: Path) -> None:
    """The result goes last, since it marks the run as finished."""
    with runs.locked(folder):
        for name in sorted(files, key=lambda name: (name != runs.CONFIG, name == runs.RESULT)):
            with replacing(folder / name) as path:
                path.write_bytes(files[name])
        if runs.RESULT in files:
            for name in files_in(folder).keys() - files.keys():
                if name == runs.CHECKPOINT or name.startswith(f"{BOARD}/"):
                    (folder / name).unlink()


def run_on_ray(
    cells: list[Cell], address: str, jobs: int | None
) -> Generator[tuple[Cell, Outcome], None, None]:
    """Yield cells as they end, with their folders back on this machine."""
    import ray

    with connected(address):
        task = ray.remote(max_retries=RETRIES)(work)
        dataset = cache(lambda dataset_id: send(data_folder(dataset_id)))
        waiting = list(reversed(cells))
        running: dict[Any, tuple[Cell, Path]] = {}
        while waiting or running:
            while waiting and len(running) < (jobs or len(cells)):
                cell = waiting.pop()
                config = cell.config
                assert config.out is not None
                sized = task.options(num_cpus=config.threads or 1, num_gpus=int(config.device == "cuda"))
                parcels = dataset(cell.dataset_id), send(config.out)
                running[sized.remote(cell, *parcels, version("gpil"))] = cell, config.out
            for reference in ray.wait(list(running))[0]:
                cell, folder = running.pop(reference)
                try:
                    outcome, files = ray.get(reference)
                except ray.exceptions.RayError as error:
                    cause = str(error).strip().splitlines()[-1]
                    outcome, files = Outcome(f"{type(error).__name__}: {cause}", str(error)), {}
                if files:
                    store(files, folder)
                yield cell, outcome
