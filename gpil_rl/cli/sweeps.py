"""The commands that work on many runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import tyro

from gpil_data.errors import GpilError


def sweep(
    file: Annotated[Path, tyro.conf.arg(metavar="FILE")],
    /,
    out: Path | None = None,
    jobs: int | None = None,
    ray: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None,
    only: tuple[str, ...] = (),
    video: bool = True,
    dry_run: bool = False,
) -> None:
    """Run a grid of tasks, levels, methods, settings and seeds. Repeat the command to finish what is left.

    Args:
        file: A TOML file, like those under sweeps/.
        out: The folder for the runs. By default runs/NAME, after the file.
        jobs: Runs at a time. By default one for each core.
        ray: Run on the Ray cluster at this address: HOST:PORT, ray://HOST:PORT or auto.
        only: Run only the cells whose names hold one of these patterns, such as 'fetch-push*seed0'.
        video: Record the first seed of each row, where rendering works.
        dry_run: Check the file and list the cells that are left, but run nothing.
    """
    from gpil_rl.sweeps.driver import run_sweep, sweep_folder

    failures = run_sweep(file, out, jobs=jobs, ray=ray, only=only, video=video, dry_run=dry_run)
    if failures:
        name, cause = next(iter(failures.items()))
        raise GpilError(f"{len(failures)} failed, which a rerun tries again. The first was {name}: {cause}")
    if not dry_run:
        print(f"Done. `gpil report` shows the runs in {sweep_folder(file, out)}")


def report(
    paths: Annotated[list[Path], tyro.conf.arg(metavar="DIR [DIR ...]")],
    /,
    out: Path | None = None,
    html: bool = True,
    pool: bool = False,
    overwrite: bool = False,
) -> None:
    """Turn runs into one HTML page, Markdown and CSV tables, and a picture of their curves.

    Args:
        paths: Run folders, folders that hold them, or the runs.csv of an earlier report.
        out: The folder for the report. By default DIR/report for one DIR, and otherwise ./report.
        html: Write the page. Without it, the report is a few small files to keep.
        pool: Average seeds even if the presets or the dataset changed between them.
        overwrite: Replace a report in --out even if it holds runs that this one lacks.
    """
    from gpil_rl.report.writing import write_report

    folder = write_report(paths, out, html=html, pool=pool, overwrite=overwrite)
    print((folder / "table.md").read_text(encoding="utf-8"))
    print(f"Wrote {folder / 'report.html'}, with tables and curves beside it" if html else f"Wrote {folder}")


COMMANDS: dict[str, Callable[..., None]] = {"sweep": sweep, "report": report}
