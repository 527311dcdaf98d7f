"""A run's metrics, as CSV and for TensorBoard, and its learning curve."""

import csv
import time
from pathlib import Path

from gpil_data.errors import GpilError

METRICS, BOARD = "metrics.csv", "tensorboard"
COLUMNS = (
    *("env_steps", "epoch", "wall_seconds", "success", "return", "length", "reward", "reward_loss"),
    *("value_loss", "surrogate", "entropy", "imitation_loss", "validation_loss"),
    *("eval_success", "eval_return", "estimated_success"),
)


class MetricsLog:
    """`size` is how much of the CSV file to keep: a resumed run drops the rows after its checkpoint.

    TensorBoard's file is written again from the rows that are kept, so that it has no doubled steps.
    """

    def __init__(self, folder: Path, size: int = 0) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        self.path = path = folder / METRICS
        kept = path.read_bytes()[:size] if path.exists() else b""
        self.file = path.open("a", newline="", encoding="ascii")
        self.file.truncate(kept.rfind(b"\n") + 1)  # a power cut can leave less than the checkpoint counted
        columns = kept.splitlines()[0].decode().split(",") if self.size else COLUMNS
        self.table = csv.DictWriter(self.file, columns, extrasaction="ignore", lineterminator="\n")
        if not self.size:
            self.table.writeheader()
        self.file.flush()

        (folder / BOARD).mkdir(exist_ok=True)
        for earlier in (folder / BOARD).glob("events.out.tfevents.*"):
            earlier.unlink()
        self.board = RecordWriter((folder / BOARD / f"events.out.tfevents.{time.time():.0f}").open("wb"))
        self.started = time.time()
        for row in read_metrics(folder):
            self._write_event(row)

    @property
    def size(self) -> int:
        self.file.flush()
        return self.path.stat().st_size

    def write(self, metrics: dict[str, float]) -> None:
        self.table.writerow({name: f"{x:.5g}" if isinstance(x, float) else x for name, x in metrics.items()})
        self.file.flush()
        self._write_event(metrics)

    def _write_event(self, metrics: dict[str, float]) -> None:
        """In this thread, unlike TensorBoard's own writer, so that a full disk raises here."""
        from tensorboard.compat.proto.event_pb2 import Event

        step = int(metrics.get("env_steps", metrics.get("epoch", 0)))
        event = Event(wall_time=self.started + metrics.get("wall_seconds", 0), step=step)
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self.board.write(event.SerializeToString())
        self.board.flush()

    def close(self) -> None:
        with self.file:
            self.board.close()


def read_metrics(folder: Path) -> list[dict[str, float]]:
    with (folder / METRICS).open(newline="", encoding="ascii") as file:
        try:
            return [{name: float(x) for name, x in row.items() if x} for row in csv.DictReader(file)]
        except (ValueError, TypeError, csv.Error) as error:
            raise GpilError(f"{folder / METRICS} is damaged: {error}") from error


def draw_curve(folder: Path, title: str, final_success: float | None) -> None:
    """Plot success, or else the task's return, or else the cloning loss."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    rows = read_metrics(folder)
    x = "epoch" if rows and "epoch" in rows[0] else "env_steps"
    y = next((name for name in ("success", "return") if any(name in row for row in rows)), "imitation_loss")
    rows = [row for row in rows if y in row]
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([row[x] for row in rows], [row[y] for row in rows], label="training episodes")
    if rows and y == "success" and final_success is not None:
        axes.plot(rows[-1][x], final_success, "o", label="final policy")
        axes.set_ylim(-0.03, 1.03)
        axes.legend(frameon=False)
    axes.set_xlim(left=0)
    axes.set(xlabel="environment steps" if x == "env_steps" else x, ylabel=y.replace("_", " "))
    axes.set_title(title, fontsize=10, parse_math=False, wrap=True)
    axes.xaxis.set(
        major_locator=MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]),
        major_formatter=EngFormatter(sep=""),
    )
    axes.grid(alpha=0.3)
    figure.savefig(folder / "curve.png", dpi=110)
