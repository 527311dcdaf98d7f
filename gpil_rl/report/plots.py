"""Learning curves: a line for the mean of the seeds, and a band from the lowest to the highest."""

import io
import textwrap
from math import ceil
from statistics import fmean
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from gpil_rl.report.grouping import Results, Row, Setting

STYLE: Any = {
    "text.parse_math": False,  # names are the user's text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "gpil",
}
PAPER = "paper's gpil at 5M steps"
MOST_PANELS = 60


def draw_row(axes: Axes, row: Row, index: int) -> None:
    marker = "osD^v"[index // 10 % 5]
    look: dict[str, Any] = {"color": f"C{index % 10}", "label": textwrap.fill(row.label, 40)}
    final, end = fmean(row.scores), max(run.env_steps or 0 for run in row.finished)
    if not end:  # cloning takes no steps
        axes.axhline(final, linestyle="--", linewidth=1.2, **look)
        return
    axes.plot(end, final, marker, markersize=5, markeredgecolor="white", clip_on=False, zorder=3, **look)
    curves = [np.array(run.curve).T for run in row.finished if run.curve]
    if curves:
        at = np.linspace(max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves), 120)
        seeds = np.array([np.interp(at, x, y) for x, y in curves]) * (1 if row.by_return else 100)
        axes.plot(at, seeds.mean(axis=0), color=look["color"], linewidth=1.5)
        axes.fill_between(at, seeds.min(axis=0), seeds.max(axis=0), color=look["color"], alpha=0.15, lw=0)


def draw_panel(axes: Axes, setting: Setting, results: Results) -> None:
    rows = [row for row in results.settings[setting] if row.scores]
    for row in rows:
        draw_row(axes, row, results.labels.index(row.label))
    if setting.paper and setting.mode == setting.paper_mode:
        axes.axhline(setting.paper["gpil"], color="0.3", linestyle=":", linewidth=1.2, label=PAPER)
    if any(row.by_return for row in rows):
        axes.set_ylabel("return")
    else:
        axes.set(ylabel="success (%)", ylim=(-3, 103))
    end = max(run.env_steps or 0 for row in rows for run in row.finished)
    axes.set(xlabel="environment steps", xlim=(0, 1.03 * end or 1))
    axes.xaxis.set(
        major_locator=MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep="")
    )
    axes.grid(alpha=0.25)


def add_legend(figure: Figure, results: Results, place: Any, columns: int) -> None:
    found: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        found |= dict(zip(labels, handles, strict=True))
    order = [*(textwrap.fill(label, 40) for label in results.labels), PAPER]
    labels = sorted(found, key=order.index)
    figure.legend([found[label] for label in labels], labels, loc=place, ncols=columns, frameon=False)


def picture(figure: Figure, kind: Literal["png", "svg"]) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)
    return content.getvalue()


def with_results(results: Results) -> list[Setting]:
    return [setting for setting, rows in results.settings.items() if any(row.scores for row in rows)]


def one_setting(setting: Setting, results: Results) -> bytes:
    """An SVG for the page."""
    with mpl.rc_context(STYLE):
        height = max(3, 0.22 * len(results.settings[setting]) + 0.5)
        figure = Figure(figsize=(7.5, height), layout="constrained")
        draw_panel(figure.subplots(), setting, results)
        add_legend(figure, results, "outside right upper", 1)
        return picture(figure, "svg")


def all_settings(results: Results) -> bytes:
    """A PNG with a panel for each setting that has a finished run."""
    every = with_results(results)
    shown = every[:MOST_PANELS]
    columns = 2 if len(shown) == 4 else 4 if len(shown) > 9 else max(1, min(3, len(shown)))
    lines, across = max(1, ceil(len(shown) / columns)), max(2, columns + 1)
    size = max(5.5, 3.3 * columns), 2.6 * lines + 0.25 * ceil((len(results.labels) + 1) / across) + 0.2
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=size, layout="constrained")
        for index, setting in enumerate(shown, start=1):
            axes = figure.add_subplot(lines, columns, index)
            draw_panel(axes, setting, results)
            title = textwrap.fill(f"{setting.task}, {setting.level}", 40)
            axes.set_title(f"{title}\nsuccess signal {setting.mode}", fontsize=9)
        if len(every) > len(shown):
            figure.suptitle(f"The first {len(shown)} of {len(every)} settings")
        if shown:
            add_legend(figure, results, "outside lower center", across)
        else:
            figure.text(0.5, 0.5, "No run has finished.", horizontalalignment="center")
        return picture(figure, "png")
