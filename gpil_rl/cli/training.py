"""The commands that train and evaluate."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from gpil_data.tasks.resolve import resolve_task
from gpil_rl.config import MethodName, TrainConfig
from gpil_rl.presets import RECIPE, ablations, parse_kwargs, resolve
from gpil_rl.runtime import load_lightning

TRAIN_HELP = """\
usage: gpil train TASK [OPTIONS]

Learn a reward and a policy from demonstrations, and write a run folder.
TASK is navigation, maze2d, ant-reach, fetch-pick, fetch-push, hand-rotate,
metaworld/NAME, robosuite/NAME, or a Gymnasium id (module:Id imports yours).

  --dataset ID          Your demos. A built-in task builds its own by default.
  --method NAME         gpil-plus (default), gpil, or a baseline such as bc.
  --coverage C          Navigation and Maze2D: the share that the demos cover.
  --noise K             Other built-in tasks: how widely the resets scatter.
  --no-success-signal   Hide success from training. --success-signal shows it.
  --steps N             Environment steps in all. By default the preset's.
  --seed S              0 by default.
  --out DIR             The run folder. By default a new one under runs/.
  --resume              Continue the run in --out. More --steps extend it.
  --reward DIR          Start from an earlier reward.
  --policy DIR          Start from an earlier policy.
  --eval-every N        Evaluate after every N steps.
  --patience N          Stop when estimated success is level for N evaluations.
  --set NAME=VALUE ...  Change settings, which `gpil settings` lists.
  --help-all            Show every option."""


def outcome(result: dict[str, Any]) -> str:
    physics = " on unreduced physics" if resolve_task(result["task"]).has_reduced_physics else ""
    episodes = f"over {result['eval_episodes']} episodes{physics}"
    if result["success_rate"] is None and result["mean_return"] is None:
        return f"No score {episodes}: the task has no success flag, and its rewards are not finite numbers"
    if result["success_rate"] is None:
        return f"Mean return {result['mean_return']:.1f} {episodes}; the task has no success flag"
    return f"Success {result['success_rate']:.1%} {episodes}"


def estimate(result: dict[str, Any]) -> str:
    """What the run's reward makes of the same episodes."""
    if (share := result.get("estimated_success")) is None:
        return (
            "No estimate of success, which needs a proximity reward that rises along the demos "
            "and reads no video through a backbone"
        )
    said = f"By the reward alone, an estimated {share:.1%} succeed"
    if share == 0:
        return f"{said}: the learner never came near the demos' ends"
    if result.get("estimated_by") == "proximity":
        return f"{said}; that may be far too high, since the reward has no goal test or support term"
    return said


def train(config: Annotated[TrainConfig, tyro.conf.arg(name="")]) -> None:
    """Learn a reward and a policy from demonstrations, evaluate the policy, and write a run folder."""
    began = time.perf_counter()
    resolve(config.task, config.method, config.ablation, config.set)  # refuse mistakes before torch loads
    load_lightning()
    from gpil_rl.workflows.train import train as run

    result = run(config, began)
    signal = "on" if result["success_signal"] else "off"
    print(outcome(result), estimate(result), sep="\n")
    early = "; stopped as the estimate levelled off" if result.get("levelled_off") else ""
    print(f"{result['env_steps']:,} steps in {result['wall_seconds']:.0f} s, success signal {signal}{early}")
    print(f"Wrote {result['folder']}")


def evaluate(
    folder: Path,
    /,
    task: str | None = None,
    noise: float | None = None,
    env_kwargs: tuple[str, ...] = (),
    max_episode_steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    video: bool = True,
) -> None:
    """Evaluate a run's final policy, and write a row per episode and a video.

    The defaults repeat the run's own evaluation.

    Args:
        folder: A run folder or, with --task, one from `gpil pull` or `save_policy`.
        task: Another task with the same observations and actions.
        noise: Another noise level than the run's.
        env_kwargs: Changes to the environment's arguments, such as gravity=5.
        max_episode_steps: Another time limit.
        episodes: How many fresh episodes.
        seed: Other episodes than the run's.
        out: An empty folder to write to. By default a new one under FOLDER/evals/.
        video: Record the policy, where rendering works.
    """
    load_lightning()
    from gpil_rl.workflows.reevaluate import chosen_task, write_evaluation

    chosen = chosen_task(folder, task, noise, parse_kwargs(env_kwargs), max_episode_steps)
    scores = write_evaluation(folder, chosen, episodes, seed, out, video)
    print(outcome(scores), estimate(scores), f"Wrote {scores['folder']}", sep="\n")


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
