"""Times the data commands, export and publishing as a user types them, start-up included.

python benchmarks/commands.py

Each gets a small input, one of the usual size, and one ten times that. Times are CPU seconds.
"""

import os
import resource
import subprocess
import sys
import tempfile

import numpy as np
from gymnasium.spaces import Box

from gpil_data.layout import Layout

EPISODES = (20, 500, 5000)  # of 50 states and 16 columns
DATA = {
    "`gpil data import`, CSV": "data import {n}.csv --id bench/csv{n}-v0",
    "`gpil data import`, npz": "data import {n}.npz --id bench/n{n}-v0",
    "`gpil data show`": "data show bench/n{n}-v0",
    "`gpil data check`": "data check bench/n{n}-v0",
    "`gpil data split`": "data split bench/n{n}-v0 --goal 0 1 --coverage 0.75",
    "`gpil data publish`, to a zip": "data publish bench/n{n}-v0 --to {n}.zip",
    "`gpil data pull`, from it": "data pull bench/n{n}-v0 --from {n}.zip --new-id bench/pulled{n}-v0",
    "`gpil data build navigation`": "data build navigation --episodes {n}",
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
    for width in WIDTHS:
        write_policy(width)
    table(MODELS, WIDTHS, "Layers {} wide")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        os.environ["MINARI_DATASETS_PATH"] = f"{root}/datasets"
        main()
