"""From paths to the report's files."""

from collections.abc import Sequence
from pathlib import Path

from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_rl.report import csv_files, page, plots, tables
from gpil_rl.report.grouping import Setting, summarise
from gpil_rl.report.records import Run, find_runs

PAGE = "report.html"


def write_report(
    paths: Sequence[str | Path],
    out: str | Path | None = None,
    *,
    html: bool = True,
    pool: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write report.html, table.md, table.csv, runs.csv, curves.csv and curves.png. Returns their folder."""
    sources = [Path(path) for path in paths]
    if not sources:
        raise GpilError("name at least one folder of runs")
    runs = [run for source in sources for run in runs_in(source)]
    if out is None:
        out = sources[0] / "report" if len(sources) == 1 and sources[0].is_dir() else "report"
    folder = Path(out)
    if not overwrite:
        require_nothing_lost(folder, runs)
    results = summarise(runs, pool)
    shown = by_outcome(results.runs)
    repeats = [run for key, run in by_outcome(runs).items() if key not in shown]
    texts = csv_files.kept_files([*results.runs, *repeats])
    texts |= {"table.md": tables.markdown(results), "table.csv": tables.summary_csv(results)}
    if html:
        tops = dict.fromkeys(run.name.partition("/")[0] for run in runs)
        texts[PAGE] = page.render(results, ", ".join(tops) if len(tops) <= 3 else f"{len(tops)} folders")
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, content in (contents | {"curves.png": plots.all_settings(results)}).items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    return folder


def runs_in(source: Path) -> list[Run]:
    if not source.exists():
        raise GpilError(f"{source} does not exist")
    found = csv_files.read_kept(source) if source.is_file() else list(find_runs(source))
    if not found and (source / csv_files.RUNS).is_file():
        return runs_in(source / csv_files.RUNS)
    if not found:
        raise GpilError(
            f"{source} holds no runs; a run folder has config.json and result.json or metrics.csv"
        )
    return found


def by_outcome(runs: list[Run]) -> dict[object, Run]:
    """The finished runs, by what they are and what they scored, which may differ when a seed is repeated."""

    def key(run: Run) -> object:
        figures = csv_files.csv_text([[run.success_rate, run.mean_return]])  # as precise as they are kept
        return Setting.of(run), run.method, run.ablation, run.set, run.seed, run.settings, figures

    return {key(run): run for run in runs if run.status == "finished"}


def require_nothing_lost(folder: Path, runs: list[Run]) -> None:
    """An earlier report may be all that is left of its runs, and other files may be the user's own."""
    advice = "choose another --out, or add --overwrite"
    if not (folder / csv_files.RUNS).exists():
        for name in (PAGE, "table.md", "table.csv", csv_files.CURVES, "curves.png"):
            if (folder / name).exists():
                raise GpilError(f"{folder / name} is not part of a report by gpil; {advice}")
        return
    now, earlier = by_outcome(runs), by_outcome(csv_files.read_kept(folder / csv_files.RUNS))
    if lost := [run.name for key, run in earlier.items() if key not in now]:
        raise GpilError(
            f"{folder / csv_files.RUNS} holds {len(lost)} runs that this report lacks, such as {lost[0]}; "
            f"name that file too to keep them, {advice}"
        )
