"""The commands that train and evaluate."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from gpil_data.tasks.resolve import resolve_task
from gpil_rl.config import MethodName, TrainConfig
from gpil_rl.presets import RECIPE, ablations, resolve


def outcome(result: dict[str, Any]) -> str:
    physics = " on unreduced physics" if resolve_task(result["task"]).has_reduced_physics else ""
    episodes = f"over {result['eval_episodes']} episodes{physics}"
    if result["success_rate"] is None and result["mean_return"] is None:
        return f"No score {episodes}: the task has no success flag, and its rewards are not finite numbers"
    if result["success_rate"] is None:
        return f"Mean return {result['mean_return']:.1f} {episodes}; the task has no success flag"
    return f"Success {result['success_rate']:.1%} {episodes}"


def train(config: Annotated[TrainConfig, tyro.conf.arg(name="")]) -> None:
    """Learn a reward and a policy from demonstrations, evaluate the policy, and write a run folder."""
    began = time.perf_counter()
    resolve(config.task, config.method, config.ablation, config.set)  # refuse mistakes before torch loads
    from gpil_rl.workflows.train import train as run

    result = run(config, began)
    signal = "on" if result["success_signal"] else "off"
    print(outcome(result))
    print(f"{result['env_steps']:,} steps in {result['wall_seconds']:.0f} s, success signal {signal}")
    print(f"Wrote {result['folder']}")


def evaluate(
    folder: Path, /, episodes: int | None = None, noise: float | None = None, seed: int | None = None
) -> None:
    """Evaluate a run's final policy again. The defaults repeat the run's own evaluation.

    Args:
        folder: A run folder.
        episodes: How many fresh episodes.
        noise: Another noise level than the run's.
        seed: Other episodes than the run's.
    """
    from gpil_rl.workflows.evaluate import evaluate_run

    print(outcome(evaluate_run(folder, episodes=episodes, noise=noise, seed=seed)))


def recipe(task: str, /, method: MethodName = "gpil-plus") -> None:
    """Print the settings that `gpil train` would use, in the form that --set takes.

    It tries no simulator, so it leaves out what a run changes to suit one, such as the learner.

    Args:
        task: As in `gpil train`.
        method: As in `gpil train`.
    """
    for section, value in RECIPE.dump_python(resolve(task, method), mode="json").items():
        named = (
            {f"{section}.{key}": x for key, x in value.items()}
            if isinstance(value, dict)
            else {section: value}
        )
        for name, setting in named.items():
            print(f"{name}={json.dumps(setting, separators=(',', ':'))}")
    print(f"\nAblations: {', '.join(ablations(method)) or 'none'}")


def expert(task: Literal["ant-reach", "hand-rotate"], /, out: Path, seed: int = 0) -> None:
    """Train one of the two shipped RL experts again, on its task's reward.

    Args:
        task: The task.
        out: The .npz file to write.
        seed: Seeds the network and the simulator.
    """
    from gpil_rl.workflows.experts import train_expert

    train_expert(task, out, seed)
    print(f"Wrote {out}")


COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "eval": evaluate,
    "recipe": recipe,
    "expert": expert,
}
