"""Each interface that users call, on a small and a large input. Its datasets go to a temporary folder."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from measuring import seconds, step_rates, table, timed_run

from gpil_data import TASKS, build_dataset, load_demos
from gpil_models import load_reward
from gpil_rl import ProximityReward, TrainConfig, VectorProximityReward, evaluate, load_policy, train
from gpil_rl.algorithms import off_policy
from gpil_rl.presets import METHODS
from gpil_rl.pretraining import pretrain_folder
from gpil_rl.runtime import available_cores

# Just long enough for a few rounds.
SHORT = {
    "bc": (None, "bc.epochs=4"),
    "bco": (30_000,),
    "sqil": (384, "off_policy.random_steps=64"),
    "goal-gail": (1_200, "off_policy.random_steps=400"),
}


def duration(taken: float) -> str:
    if taken >= 1:
        return f"{taken:.1f} s"
    return f"{taken * 1e3:.3g} ms" if taken >= 1e-3 else f"{taken * 1e6:.0f} µs"


def step_seconds(env: gym.Env | gym.vector.VectorEnv) -> float:
    env.reset(seed=0)
    action = 0.1 * env.action_space.sample() if isinstance(env.action_space, gym.spaces.Box) else 0

    def step() -> None:
        if any(ended is True for ended in env.step(action)[2:4]):  # a vector environment resets itself
            env.reset()

    return seconds(step, at_least=0.5)


def environments() -> Iterator[list[str]]:
    for task, (_, title, _) in TASKS.items():
        single = 1 / step_seconds(gym.make(f"gpil/{title}-v0"))
        batched, physics = step_rates(task, 64)
        rates = [single, batched, step_rates(task, 512)[0], physics, step_rates(task, 64, reduced=True)[1]]
        yield [task, *(f"{rate:,.0f}" if np.isfinite(rate) else "" for rate in rates)]


@patch.object(off_policy, "REPORT_EVERY", 1)
def methods() -> list[list[str]]:
    """`time_training` has gpil-plus."""
    rows = []
    for method in list(METHODS)[1:]:
        steps, *changes = SHORT.get(method, (12_288, "cloning.explore_steps=0"))
        options = {
            "method": method,
            "steps": steps,
            "set": (*changes, "eval_episodes=1", "pretrain_epochs=0"),
        }
        rates = [timed_run(task, **options).rate for task in ("maze2d", "hand-rotate")]
        rows.append([f"`{method}`", *(f"{x:.1f} epochs" if method == "bc" else f"{x:,.0f}" for x in rates)])
    return rows


def calls(folder: Path) -> Iterator[list[str]]:
    def row(name: str, sizes: tuple[int, int], unit: str, time_one: Callable[[int], float]) -> list[str]:
        return [name, *(f"{duration(time_one(size))} for {size:,}" for size in sizes), unit]

    def building(episodes: int) -> float:
        return seconds(
            partial(build_dataset, "fetch-push", episodes=episodes, dataset_id=f"push{episodes}-v0")
        )

    def pretraining(episodes: int) -> float:
        return seconds(partial(pretrain_folder, f"push{episodes}-v0", folder / f"reward{episodes}"))

    def scoring(count: int) -> float:
        return seconds(partial(reward.reward, states[:count], states[1 : count + 1]), at_least=0.5)

    def wrapping(count: int) -> float:
        plain = gym.make("gpil/Maze2D-v0") if count == 1 else gym.make_vec("gpil/Maze2D-v0", count)
        wrapped = (ProximityReward if count == 1 else VectorProximityReward)(plain, folder / "run")
        return step_seconds(wrapped) - step_seconds(plain)

    torch.set_num_threads(1)
    yield row("`build_dataset`, Fetch Push", (20, 1000), "episodes", building)
    yield row("`load_demos`", (20, 1000), "episodes", lambda n: seconds(partial(load_demos, f"push{n}-v0")))
    yield row("Pretraining, Fetch Push", (20, 1000), "episodes", pretraining)
    reward, states = load_reward(folder / "reward1000"), load_demos("push1000-v0").rows
    yield row("`reward(obs, next_obs)`", (1, 4096), "transitions", scoring)
    train(TrainConfig(task="maze2d", steps=20_000, out=folder / "run", video=False))
    yield row("What the wrapper adds to a step, Maze2D", (1, 1024), "environments", wrapping)
    policy, places = load_policy(folder / "run"), np.zeros((4096, 6), np.float32)
    yield row("`policy(obs)`", (1, 4096), "observations", lambda n: seconds(partial(policy, places[:n]), 0.5))
    evaluating = partial(evaluate, policy, "maze2d", threads=available_cores())
    yield row("`evaluate`, Maze2D", (10, 2000), "episodes", lambda count: seconds(partial(evaluating, count)))


def main() -> None:
    header = [
        "Steps per second",
        "`gym.make`",
        "64 at once",
        "512 at once",
        "Physics alone",
        "Reduced physics",
    ]
    table(header, environments())
    table(["Steps per second", "Maze2D (6 columns)", "Hand (68 columns)"], methods())
    with (
        tempfile.TemporaryDirectory() as root,
        patch.dict(os.environ, MINARI_DATASETS_PATH=f"{root}/datasets"),
    ):
        table(["Call", "Small", "Large", "Counting"], calls(Path(root)))
