"""The `gpil` command. Commands import what they need when they run, so that --help answers at once."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gpil_data.errors import GpilError, within_memory

DESCRIPTION = "Learn a reward, then a policy, from demonstrations that hold no actions."
# name: (the module whose COMMANDS holds it, its line in the help)
COMMANDS = {
    "train": ("training", "Learn a reward and a policy in a simulator"),
    "eval": ("training", "Evaluate a run's policy again"),
    "pretrain": ("reward", "Learn a reward from states or video, with no simulator"),
    "score": ("reward", "Judge a reward on held-out episodes"),
    "finetune": ("reward", "Fine-tune a reward on archived rollouts"),
    "label": ("label", "Find a dataset's failed episodes, and score every frame"),
    "export": ("sharing", "Write a policy or a reward as an ONNX file"),
    "publish": ("sharing", "Send a trained policy and reward, with a card"),
    "pull": ("sharing", "Fetch a published policy or reward"),
    "sweep": ("sweeps", "Run a grid of tasks, methods, settings and seeds"),
    "report": ("sweeps", "Turn runs into a page, tables and curves"),
    "settings": ("settings", "List every key of --set, with its default and meaning"),
    "recipe": ("training", "Print a task's settings and ablations"),
    "expert": ("training", "Train one of the shipped RL experts again"),
    "data build": ("data", "Record a task's expert"),
    "data import": ("data", "Turn your own demonstrations into a dataset"),
    "data list": ("data", "List the datasets"),
    "data show": ("data", "Print a dataset's card"),
    "data check": ("data", "Find NaNs, duplicates, idle tails and overlap"),
    "data split": ("data", "Hold out episodes by where they start or end"),
    "data publish": ("data", "Send a dataset and its card"),
    "data pull": ("data", "Fetch a published dataset"),
}
HELP = {"-h", "--help"}


def overview(prefix: str) -> str:
    lines = [f"  {name:<14}{about}" for name, (_, about) in COMMANDS.items() if name.startswith(prefix)]
    usage = "usage: gpil COMMAND [OPTIONS]    (--help after a command gives its options)"
    return "\n".join([usage, f"\n{DESCRIPTION}\n", *lines])


def run(args: list[str]) -> None:
    prefix, args = ("data ", args[1:]) if args[:1] == ["data"] else ("", args)
    word, *options = ["--help" if word == "--help-all" else word for word in args or ["--help"]]
    if word in HELP:
        print(overview(prefix))
        return
    if (name := prefix + word) not in COMMANDS:
        raise GpilError(f"there is no command {name!r}; `gpil --help` lists them")
    module = import_module(f"{__name__}.{COMMANDS[name][0]}")
    if name == "train" and HELP & {*args}:
        print(module.TRAIN_HELP)
    else:
        import tyro

        tyro.cli(module.COMMANDS[word], prog=f"gpil {name}", args=options)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with within_memory():
            run(list(sys.argv[1:] if argv is None else argv))
        print(end="", flush=True)  # unlike sys.stdout.flush, it works with no stdout
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; Python flushes again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        from pydantic import ValidationError

        from gpil_rl.presets import explain

        if not isinstance(error, GpilError | OSError | ValidationError):
            raise
        message = explain(error) if isinstance(error, ValidationError) else str(error)
        print(f"gpil: {' '.join(message.split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"gpil: interrupted. {interrupt}".strip(), file=sys.stderr)
        return 130
    return 0
