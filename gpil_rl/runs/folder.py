"""A run folder: its configuration, lock and result. Every file is replaced whole or not at all."""

import contextlib
import itertools
import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_data.store import LIBRARIES, DatasetInfo
from gpil_data.stored import content_hash
from gpil_rl.config import Recipe
from gpil_rl.presets import RECIPE, merged
from gpil_rl.runs.metrics import METRICS

FORMAT_VERSION = 5
CONFIG, RESULT, CHECKPOINT, LOCK = "config.json", "result.json", "checkpoint.pt", ".lock"
SWEEP = "sweep.json"  # in the folder above a sweep's runs
# The settings that each version added, as earlier runs behaved.
ADDED: dict[int, dict[str, Any]] = {
    2: {
        "policy": {"mixed_precision": False},
        "ppo": {"overlap": False},
        "cloning": {"sparsity": 0.0},
        "off_policy": {"absorbing": False},
    },
    3: {"cloning": {"linear": False}},
    4: {"eval_envs": None, "reward": "proximity", "learner": "ppo", "demos": {"check_fit": True}},
    5: {"td3": {"repeat_weight": 0.0, "impatience": 2.0, "push": 0.0, "smoothing": 0.1}},
}


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise GpilError(f"{path.parent} holds no {path.name}; is it a finished run folder?")
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise GpilError(f"{path} is damaged or was not written by gpil: {error!r}") from error
    if newer:
        raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
    return content


def stored_recipe(config: dict[str, Any]) -> dict[str, Any]:
    """The settings in a config.json of any version."""
    lacking = [settings for since, settings in ADDED.items() if since > config["format_version"]]
    return reduce(merged, [*lacking, config["recipe"]])


def listed_cells(folder: Path) -> dict[str, dict[str, Any]]:
    """The cells of the sweep in this folder, by name."""
    cells = read_json(folder / SWEEP).get("cells") if (folder / SWEEP).exists() else {}
    if not (isinstance(cells, dict) and all(isinstance(cell, dict) for cell in cells.values())):
        raise GpilError(f"{folder / SWEEP} is damaged; delete it, and the sweep writes it again")
    return cells


def describe(recipe: Recipe, dataset: DatasetInfo) -> dict[str, Any]:
    """What it takes to repeat a fit."""
    libraries = {name: version(name) for name in (*LIBRARIES, "torch", "pytorch-lightning")}
    return {
        "dataset_id": dataset.id,
        "dataset_hash": content_hash(dataset.id),
        "recipe": RECIPE.dump_python(recipe, mode="json"),
        "versions": {"python": platform.python_version(), **libraries},
    }


def datasets_seen(config: dict[str, Any]) -> list[dict[str, str]]:
    """The ids and hashes of all the demos that went into the reward that a config.json describes."""
    own = [{key: config[key] for key in ("dataset_id", "dataset_hash")}] if "dataset_id" in config else []
    return config.get("earlier_datasets", []) + own


def other_demos(config: dict[str, Any], dataset_id: str) -> bool:
    """Whether a dataset has changed since a run began. Early runs noted no hash of stock Minari datasets."""
    return config.get("dataset_hash") not in (None, content_hash(dataset_id))


def require_empty(folder: Path) -> None:
    if folder.is_file():
        raise GpilError(f"{folder} is a file; --out names a folder")
    if folder.exists() and any(path.name not in (LOCK, f".{CONFIG}.partial") for path in folder.iterdir()):
        unfinished = (folder / METRICS).exists() and not (folder / RESULT).exists()
        hint = ", or add --resume to continue it" if unfinished else ""
        raise GpilError(
            f"{folder} is not empty, and a run never overwrites another; choose a new --out{hint}"
        )


def new_folder(name: str, parent: Path = Path("runs")) -> Path:
    """Make parent/NAME, or parent/NAME-2 and so on if it is taken."""
    name = re.sub(r"[^\w.-]+", "-", name)
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise GpilError(f"another process is training in {folder}") from None
    with lock:
        yield


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold an empty folder, so that no other process fills it meanwhile."""
    require_empty(folder)
    with locked(folder):
        require_empty(folder)
        yield
