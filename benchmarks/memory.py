"""Watch the resident memory of a Maze2D run of ten times the usual steps, with small networks. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpil_rl.presets import resolve

SMALL = "policy.hidden=[16] proximity.hidden=[16] ppo.epochs=1 ppo.minibatches=2 online.updates=2"
SMALL += " cloning.hidden=[16] cloning.updates=1"


def steps_logged(log: Path) -> int:
    rows = log.read_text().split("\n")[1:-1] if log.exists() else []
    return int(rows[-1].partition(",")[0]) if rows else 0


if __name__ == "__main__":
    usual = resolve("maze2d", "gpil-plus").steps
    with tempfile.TemporaryDirectory() as scratch:
        command = f"-m gpil_rl train maze2d --steps {10 * usual} --threads 1 --no-video --set {SMALL} --out"
        variables = os.environ | {"MINARI_DATASETS_PATH": f"{scratch}/datasets"}
        with subprocess.Popen([sys.executable, *command.split(), f"{scratch}/run"], env=variables) as run:
            peaks = [0] * 10
            while (
                run.poll() is None and (steps := steps_logged(Path(scratch, "run/metrics.csv"))) < 10 * usual
            ):
                resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())
                peaks[steps // usual] = max(peaks[steps // usual], int(resident[1]) if resident else 0)
                time.sleep(0.5)
    print(f"Highest resident MiB in each {usual:,} steps:", *(f"{peak / 1024:.1f}" for peak in peaks))
    sys.exit(run.returncode)
