"""The `gpil` command. Commands import what they need when they run, so that --help answers at once."""

import os
import sys
from collections.abc import Sequence

import tyro
from pydantic import ValidationError

from gpil_data.errors import GpilError, within_memory
from gpil_rl.cli import data, label, reward, sharing, sweeps, training
from gpil_rl.presets import explain

DESCRIPTION = "Learn a reward, then a policy, from demonstrations that hold no actions."
COMMANDS = {**training.COMMANDS, **reward.COMMANDS, **label.COMMANDS, **sharing.COMMANDS, **sweeps.COMMANDS}


def data_commands() -> None:
    """Build, import, split, check, list, show, publish and pull datasets."""


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    try:
        if args[:1] == ["data"]:
            group, prog, about, args = data.COMMANDS, "gpil data", data_commands.__doc__, args[1:]
        else:
            group, prog, about = {**COMMANDS, "data": data_commands}, "gpil", DESCRIPTION
        if args[:1] == ["train"] and {"-h", "--help"} & {*args}:
            print(training.TRAIN_HELP)
        else:
            args = ["--help" if word == "--help-all" else word for word in args or ["--help"]]
            with within_memory():
                tyro.extras.subcommand_cli_from_dict(group, prog=prog, description=about, args=args)
        print(end="", flush=True)  # unlike sys.stdout.flush, it works with no stdout
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; Python flushes again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (GpilError, OSError, ValidationError) as error:
        message = explain(error) if isinstance(error, ValidationError) else str(error)
        print(f"gpil: {' '.join(message.split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"gpil: interrupted. {interrupt}".strip(), file=sys.stderr)
        return 130
    return 0
