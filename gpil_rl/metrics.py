"""A run's metrics, as CSV and for TensorBoard, and its learning curve."""

import csv
import os
from pathlib import Path

METRICS = "metrics.csv"
COLUMNS = (
    *("env_steps", "epoch", "wall_seconds", "success", "return", "length", "reward", "reward_loss"),
    *("value_loss", "surrogate", "entropy", "imitation_loss", "validation_loss"),
)


class MetricsLog:
    """`size` is how much of the CSV file to keep: a resumed run drops the rows after its checkpoint."""

    def __init__(self, folder: Path, size: int = 0) -> None:
        from tensorboard.summary import Writer

        self.file = (folder / METRICS).open("a", newline="", encoding="ascii")
        self.file.truncate(min(size, self.size))
        self.table = csv.DictWriter(self.file, COLUMNS)
        if not self.size:
            self.table.writeheader()
        self.board = Writer(str(folder / "tensorboard"))

    @property
    def size(self) -> int:
        self.file.flush()
        return os.fstat(self.file.fileno()).st_size

    def write(self, step: int, metrics: dict[str, float]) -> None:
        self.table.writerow({name: f"{x:.5g}" if isinstance(x, float) else x for name, x in metrics.items()})
        self.file.flush()
        for name, value in metrics.items():
            self.board.add_scalar(name, value, step)

    def close(self) -> None:
        self.board.close()
        self.file.close()


def read_metrics(folder: Path) -> list[dict[str, float]]:
    with (folder / METRICS).open(newline="", encoding="ascii") as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def draw_curve(folder: Path, title: str, final_success: float | None) -> None:
    """Plot success, or else the task's return, or else the cloning loss."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    rows = read_metrics(folder)
    x = "epoch" if rows and "epoch" in rows[0] else "env_steps"
    y = next((name for name in ("success", "return") if any(name in row for row in rows)), "imitation_loss")
    rows = [row for row in rows if y in row]
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([row[x] for row in rows], [row[y] for row in rows], label="training episodes")
    if y == "success" and final_success is not None:
        axes.plot(rows[-1][x], final_success, "o", label="final policy")
        axes.set_ylim(-0.03, 1.03)
        axes.legend(frameon=False)
    axes.set(xlabel="environment steps" if x == "env_steps" else x, ylabel=y.replace("_", " "))
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(folder / "curve.png", dpi=110)
