"""Time the toolkit beside its peers, and through each of its interfaces. Run it on idle cores.

python benchmarks/speed                # everything, as Markdown tables
python benchmarks/speed training ppo   # some parts
"""

import platform
import re
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args

import tyro

from gpil_models.nets.precision import HAS_BFLOAT16
from gpil_rl.runtime import available_cores

Part = Literal["training", "ppo", "interfaces"]


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return named[1] if named else platform.processor()


def main(parts: tuple[Part, ...] = get_args(Part), /) -> None:
    print(f"{available_cores()} cores of {processor()}, {'with' if HAS_BFLOAT16 else 'without'} bfloat16")
    for part in parts:
        import_module(f"time_{part}").main()


if __name__ == "__main__":
    tyro.cli(main)
