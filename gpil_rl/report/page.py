"""The report as one HTML file, with its pictures inside it and no script."""

import base64
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from gpil_data.errors import GpilError
from gpil_rl.maps import GOALS, proximity_map
from gpil_rl.report import plots, tables
from gpil_rl.report.grouping import Results, Row
from gpil_rl.report.records import Run

VIDEO_BYTES = 30 * 2**20  # of all videos together, so that the page stays quick to open and to send


@dataclass(frozen=True)
class Exhibit:
    caption: str
    source: str = ""  # empty if the caption says why there is no picture


def inlined(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def first_with(row: Row, file: str) -> Run | None:
    """The lowest seed that has the file, whatever its result."""
    return next((run for run in row.finished if run.folder and (run.folder / file).is_file()), None)


def maps(rows: list[Row]) -> Iterator[Exhibit]:
    for row in rows:
        run = first_with(row, "reward.safetensors") if row.setting.task in GOALS else None
        if run and run.folder:
            from gpil_models import load_reward

            try:
                drawn = plots.picture(proximity_map(load_reward(run.folder), run.task), "png")
                yield Exhibit(f"Proximity of {row.label}, seed {run.seed}", inlined(drawn, "png"))
            except GpilError as error:
                yield Exhibit(f"No proximity map of {row.label}: {error}")


def videos(results: Results) -> dict[str, Exhibit]:
    """By the name of the run."""
    found, room = {}, VIDEO_BYTES
    for row in sorted(results.rows, key=lambda row: results.labels.index(row.label)):
        run = first_with(row, "video.gif")
        if not (run and run.folder):
            continue
        path, caption = run.folder / "video.gif", f"{row.label}, seed {run.seed}"
        if path.stat().st_size > room:
            found[run.name] = Exhibit(f"The video of {caption} is left out to keep this page small.")
        elif (content := path.read_bytes()).startswith(b"GIF8"):
            room -= len(content)
            found[run.name] = Exhibit(f"Final policy of {caption}", inlined(content, "gif"))
        else:
            found[run.name] = Exhibit(f"The video of {caption} is damaged.")
    return found


def run_list(rows: list[Row]) -> tables.Cells:
    cells = [["Run", "Seed", "Status", "Result", "Episodes", "Steps", "Seconds", "Dataset", "Cause"]]
    for run in (run for row in rows for run in row.runs):
        numbers = run.score, run.eval_episodes, run.env_steps, run.wall_seconds
        shown = ["" if number is None else f"{round(number, 1):,}" for number in numbers]
        cells.append([run.name, str(run.seed), run.status, *shown, run.dataset_id, run.error or ""])
    return tables.without_blank_columns(cells)


def render(results: Results, title: str) -> str:
    recorded, plotted = videos(results), plots.with_results(results)
    sections = [
        {
            "setting": setting,
            "curves": inlined(plots.one_setting(setting, results), "svg+xml") if setting in plotted else "",
            "methods": tables.details(rows, with_setting=False),
            "maps": list(maps(rows)),
            "videos": [recorded[run.name] for row in rows for run in row.runs if run.name in recorded],
            "runs": run_list(rows),
        }
        for setting, rows in results.settings.items()
    ]
    template = (files("gpil_rl.report") / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        counts=Counter(run.status for run in results.runs),
        overview=tables.overview(results),
        notes=tables.notes(results),
        sections=sections,
    )
