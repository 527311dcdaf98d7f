"""How fast datasets load, and how much memory a large one takes. Everything is written to a temporary folder.

python benchmarks/data.py load
python benchmarks/data.py memory --gigabytes 10   # needs three times that on disk; Linux
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro


def cpu_seconds(job: Callable[[], object]) -> float:
    began = time.process_time()
    job()
    return time.process_time() - began


def load(episodes: int = 10_000, repeats: int = 3) -> None:
    """Time `load_demos` beside Minari's own iteration, on episodes of 10 steps and 68 floats."""
    import minari

    from gpil_data import import_arrays, load_demos

    rows = np.random.default_rng(0).random((episodes, 11, 68), np.float32)
    print(f"import: {cpu_seconds(lambda: import_arrays('bench-v0', rows)):.2f} s of CPU")
    np.testing.assert_array_equal(load_demos("bench-v0").rows, rows.reshape(-1, 68))
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(cpu_seconds(lambda: load_demos("bench-v0")))
        theirs.append(cpu_seconds(lambda: [e.observations for e in minari.load_dataset("bench-v0")]))
    print(f"load_demos: {min(ours):.2f} s, Minari: {min(theirs):.2f} s, {min(theirs) / min(ours):.1f}x")


def write_images(path: Path, episodes: int, frames: int, side: int) -> None:
    """An OGBench-style archive of noise, which no compression shrinks."""
    episode = np.random.default_rng(0).integers(256, size=(frames, side, side, 3), dtype=np.uint8)
    header = {"descr": "|u1", "fortran_order": False, "shape": (episodes * frames, side, side, 3)}
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("observations.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for index in range(episodes):
                file.write(episode + np.uint8(index % 256))
        with archive.open("terminals.npy", "w") as file:
            np.save(file, np.arange(episodes * frames) % frames == frames - 1)


def measure(name: str, *arguments: object) -> None:
    child = subprocess.Popen([sys.executable, "-m", "gpil_rl", *map(str, arguments)])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    peak, seconds = usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime
    print(f"{name}: peak memory {peak:.2f} GB, {seconds:.0f} s of CPU", flush=True)


def memory(gigabytes: float = 10, frames: int = 200, side: int = 224) -> None:
    """The peak memory of importing RGB episodes, and of pretraining on them for one epoch."""
    folder = Path(os.environ["MINARI_DATASETS_PATH"])
    episodes = int(np.ceil(gigabytes * 1e9 / (frames * side * side * 3)))
    write_images(source := folder / "images.npz", episodes, frames, side)
    print(f"{episodes} episodes, {source.stat().st_size / 1e9:.2f} GB", flush=True)
    measure("import", "data", "import", source, "--id", "bench-v0")
    source.unlink()
    once = ("--set", "pretrain_epochs=1", "pretrain_updates=0")
    measure("pretrain", "pretrain", "bench-v0", "--out", folder / "reward", "--device", "cpu", *once)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["MINARI_DATASETS_PATH"] = root
        tyro.extras.subcommand_cli_from_dict({"load": load, "memory": memory})
