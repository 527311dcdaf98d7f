"""Decide which cells are left, hand them to workers, and keep the sweep's folder up to date."""

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ValidationError
from tqdm import tqdm

from gpil_data import GpilError, build_dataset, dataset_info
from gpil_data.store import exists
from gpil_rl.presets import RECIPE, recipe_of
from gpil_rl.runs import folder as runs
from gpil_rl.sweeps.cluster import check_address, run_on_ray
from gpil_rl.sweeps.grid import Cell, read_cells
from gpil_rl.sweeps.local import Outcome, default_jobs, run_locally


def run_sweep(
    file: str | Path,
    out: str | Path | None = None,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    only: Sequence[str] = (),
    video: bool = True,
    dry_run: bool = False,
) -> dict[str, str]:
    """Run the file's unfinished cells into `out`. Returns the cause of each failure, by the cell's name."""
    if jobs is not None and jobs < 1:
        raise GpilError(f"--jobs must be at least 1; got {jobs}")
    folder = sweep_folder(Path(file), out)
    cells = placed(read_cells(Path(file)), folder, video)
    chosen = [cell for cell in cells if any(fnmatchcase(cell.name, f"*{part}*") for part in only or [""])]
    if not chosen:
        raise GpilError(f"no cell's name matches {' or '.join(only)}; --dry-run lists the names")
    left = [cell for cell in chosen if not (folder / cell.name / runs.RESULT).exists()]
    print(f"{len(chosen)} cells in {folder}: {len(chosen) - len(left)} finished, {len(left)} to run")
    if stale := [cell.name for cell in chosen if is_stale(cell, folder / cell.name)]:
        advice = "delete their folders to run them again"
        print(f"{len(stale)} of them, such as {stale[0]}, began with other presets or demos; {advice}")
    if dry_run:
        for cell in left:
            print(cell.name, *cell.config.set)
    if dry_run or not left:
        return {}
    if ray is not None:
        check_address(ray)
    with runs.locked(folder), closing(outcomes(left, jobs, ray)) as ended:
        try:
            return follow(ended, cells, left, folder)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("To go on, repeat the command.") from None


def sweep_folder(file: Path, out: str | Path | None) -> Path:
    return Path("runs", file.stem) if out is None else Path(out)


def placed(cells: list[Cell], folder: Path, video: bool) -> list[Cell]:
    """Each cell resumes in its own folder, and the lowest seed of each row gets a video."""
    rows, result = set(), []
    for cell in cells:
        row = cell.name.rpartition("_")[0]
        config = replace(cell.config, out=folder / cell.name, resume=True, video=video and row not in rows)
        result.append(Cell(config))
        rows.add(row)
    return result


def is_stale(cell: Cell, folder: Path) -> bool:
    """Whether the presets or the dataset have changed since the cell began."""
    try:
        stored = runs.read_json(folder / runs.CONFIG)
        recipe = recipe_of(cell.config, cell.config.task, stored.get("fitted_to_simulator", {}))
        if RECIPE.validate_python(runs.stored_recipe(stored)) != recipe:
            return True
        return runs.other_demos(stored, cell.dataset_id)
    except (GpilError, ValidationError):  # it has not begun, or its dataset is not on this machine
        return False


def outcomes(
    cells: list[Cell], jobs: int | None, ray: str | None
) -> Generator[tuple[Cell, Outcome], None, None]:
    """Build missing datasets once, here, and then run the cells that have theirs."""
    troubles: dict[str, str] = {}
    for dataset_id, cell in {cell.dataset_id: cell for cell in cells}.items():
        config, kwargs = cell.config, cell.task.env_kwargs
        try:
            if config.dataset is None and not exists(dataset_id):
                build_dataset(config.task, coverage=config.coverage, env_kwargs=kwargs, threads=jobs or 0)
            dataset_info(dataset_id)
        except (GpilError, OSError) as error:
            troubles[dataset_id] = str(error)
    yield from ((cell, Outcome(troubles[cell.dataset_id])) for cell in cells if cell.dataset_id in troubles)
    ready = [cell for cell in cells if cell.dataset_id not in troubles]
    if ray is None:
        yield from run_locally(ready, jobs or default_jobs(ready))
    else:
        yield from run_on_ray(ready, ray, jobs)


def follow(
    ended: Generator[tuple[Cell, Outcome], None, None], cells: list[Cell], left: list[Cell], folder: Path
) -> dict[str, str]:
    """Print each cell as it ends, and keep the list from which a report learns what is missing."""
    before = runs.listed_cells(folder)
    listed = {
        cell.name: cell.identity() | {"error": before.get(cell.name, {}).get("error")} for cell in cells
    }
    for cell in left:
        listed[cell.name]["error"] = None
    runs.write_json(folder / runs.SWEEP, {"cells": listed})
    failures = {}
    for cell, outcome in tqdm(ended, total=len(left), desc="sweep", unit="run", disable=None, smoothing=0):
        if outcome.log:
            (folder / "logs").mkdir(exist_ok=True)
            (folder / "logs" / f"{cell.name}.txt").write_text(outcome.log, "utf-8", errors="replace")
        if outcome.error is None:
            result = runs.read_json(folder / cell.name / runs.RESULT)
            rate, total = result["success_rate"], result["mean_return"]
            earned = "no score" if total is None else f"return {total:.1f}"
            score = earned if rate is None else f"success {rate:.1%}"
            tqdm.write(f"{cell.name}: {score} in {result['wall_seconds']:.0f} s")
        else:
            failures[cell.name] = listed[cell.name]["error"] = outcome.error
            runs.write_json(folder / runs.SWEEP, {"cells": listed})
            tqdm.write(f"{cell.name} failed: {outcome.error}")
        sys.stdout.flush()
    return failures
