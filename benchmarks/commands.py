"""Times the commands as a user types them, start-up included.

python benchmarks/commands.py

Each gets a small input, one of the usual size, and one ten times that. Times are CPU seconds.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from gymnasium.spaces import Box

from gpil_data.layout import Layout

EPISODES = (20, 500, 5000)  # of 50 states and 16 columns
DATA = {
    "`gpil data import`, CSV": "data import {n}.csv --id bench/csv{n}-v0",
    "`gpil data import`, npz": "data import {n}.npz --id bench/n{n}-v0",
    "`gpil data import`, robomimic": "data import {n}.hdf5 --id bench/hdf{n}-v0",
    "`gpil data import`, zarr": "data import {n}.zarr --id bench/zarr{n}-v0",
    "`gpil data import`, LeRobot": "data import lerobot{n} --id bench/lerobot{n}-v0",
    "`gpil data show`": "data show bench/n{n}-v0",
    "`gpil data check`": "data check bench/n{n}-v0",
    "`gpil data split`": "data split bench/n{n}-v0 --goal 0 1 --coverage 0.75",
    "`gpil data publish`, to a zip": "data publish bench/n{n}-v0 --to {n}.zip",
    "`gpil data pull`, from it": "data pull bench/n{n}-v0 --from {n}.zip --new-id bench/pulled{n}-v0",
    "`gpil data build maze2d`": "data build maze2d --episodes {n} --id bench/maze{n}-v0",
}
# Those mazes' episodes have about 180 states.
LEARNING = {
    "`gpil pretrain`": "pretrain bench/maze{n}-v0 --out reward{n}",
    "`gpil score`": "score reward20 bench/maze{n}-v0",
    "`gpil label`": "label bench/maze{n}-v0 --out labels{n}",
    "`gpil label --cleaned --rewarded`, afterwards": (
        "label bench/maze{n}-v0 --out labels{n} --cleaned bench/clean{n}-v0 --rewarded bench/paid{n}-v0"
    ),
    "`gpil train`, 20k steps": (
        "train maze2d --dataset bench/maze{n}-v0 --steps 20000 --out run{n} --no-video"
    ),
    "`gpil eval`, for so many episodes": "eval run20 --episodes {n} --no-video",
}
STEPS = (20_000, 200_000)
RUNS = {
    "`gpil train --reward --policy --archive`": (
        "train maze2d --dataset bench/maze20-v0 --reward run20 --policy run20 --archive "
        "--steps {n} --out more{n} --no-video"
    ),
    "`gpil finetune`, on that archive": "finetune reward20 more{n} --out tuned{n}",
    "`gpil report`, of that run": "report more{n}",
}
WIDTHS = (256, 820)  # of three hidden layers; the second has ten times the weights
MODELS = {
    "`gpil export`": "export {n} --out {n}.onnx",
    "`gpil publish`, to a zip": "publish {n} --id bench/policy-v0 --to policy{n}.zip",
    "`gpil pull`, from it": "pull bench/policy-v0 --from policy{n}.zip --out pulled{n}",
}


def seconds(command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "gpil_rl", *command.split()], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def table(commands: dict[str, str], sizes: tuple[int, ...], heading: str) -> None:
    print(f"\n| Command | {' | '.join(map(heading.format, sizes))} |\n|---|{'---|' * len(sizes)}")
    for name, command in commands.items():
        print(f"| {name} | {' | '.join(f'{seconds(command.format(n=n)):.2f}' for n in sizes)} |", flush=True)


def write_recordings(episodes: int) -> None:
    rows, index = np.random.default_rng(0).random((50 * episodes, 16), np.float32), np.arange(50 * episodes)
    header = ",".join(["episode", *(f"x{column}" for column in range(16))])
    np.savetxt(
        f"{episodes}.csv", np.column_stack([index // 50, rows]), "%.6g", ",", header=header, comments=""
    )
    np.savez(f"{episodes}.npz", observations=rows, terminals=index % 50 == 49)
    with h5py.File(f"{episodes}.hdf5", "w") as file:
        for at, episode in enumerate(np.split(rows, episodes)):
            file[f"data/demo_{at}/obs/state"] = episode
    buffer = zarr.open_group(f"{episodes}.zarr", mode="w")
    buffer["data/state"], buffer["meta/episode_ends"] = rows, 50 * np.arange(1, episodes + 1)
    write_lerobot(Path(f"lerobot{episodes}"), np.split(rows, episodes))


def write_lerobot(folder: Path, episodes: list[np.ndarray]) -> None:
    """In version 2.1, which has a file for each episode."""
    (folder / "meta").mkdir(parents=True)
    info = {
        "codebase_version": "v2.1",
        "total_episodes": len(episodes),
        "chunks_size": 1000,
        "fps": 10,
        "data_path": "{episode_index}.parquet",
        "features": {"observation.state": {"dtype": "float32", "shape": [16]}},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    with (folder / "meta/episodes.jsonl").open("w") as listing:
        for at, rows in enumerate(episodes):
            print(json.dumps({"episode_index": at, "length": len(rows)}), file=listing)
            indices = {"episode_index": [at] * len(rows), "frame_index": range(len(rows))}
            pq.write_table(pa.table({"observation.state": list(rows), **indices}), folder / f"{at}.parquet")


def write_policy(width: int) -> None:
    from gpil_rl import PolicyConfig, save_policy
    from gpil_rl.algorithms.policy import Policy, PolicySpec
    from gpil_rl.envs.spaces import Actions

    layout, actions = Layout.of(Box(-1, 1, (16,))), Actions.of(Box(-1, 1, (4,)))
    save_policy(Policy(PolicySpec(layout, actions, PolicyConfig(hidden=(width,) * 3))), str(width))


def main() -> None:
    for command in ("--help", "data --help", "data list", "train --help"):
        print(f"gpil {command}: {np.median([seconds(command) for _ in range(5)]):.2f} s, the median of five")
    for episodes in EPISODES:
        write_recordings(episodes)
    table(DATA, EPISODES, "{:,} episodes")
    table(LEARNING, EPISODES, "{:,} episodes")
    table(RUNS, STEPS, "{:,} steps")
    for width in WIDTHS:
        write_policy(width)
    table(MODELS, WIDTHS, "Layers {} wide")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        os.environ["MINARI_DATASETS_PATH"] = f"{root}/datasets"
        main()
