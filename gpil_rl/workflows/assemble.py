"""The parts of `gpil train`, for a script that runs the online phase with its own Trainer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

import torch

from gpil_data.errors import GpilError
from gpil_rl.config import TrainConfig
from gpil_rl.methods.base import Plugins
from gpil_rl.methods.proximity import Proximity
from gpil_rl.presets import METHODS
from gpil_rl.runtime import keep_freed_memory
from gpil_rl.workflows.plan import make_plan
from gpil_rl.workflows.setup import built

OF_A_RUN_FOLDER = ("out", "resume", "archive", "eval_every", "patience")


@contextmanager
def assemble(
    config: TrainConfig, plugins: Plugins | None = None, pretrain: bool = True
) -> Iterator[Proximity]:
    """Give what `gpil train` would build, with the environments open for the block.

    `trainer.fit(parts.model, parts.online)` is then the command's online phase. It trains `parts.policy`
    through `parts.learner`.

    Args:
        config: the command's options, less those that need a run folder.
        plugins: your own encoder, reward or learner.
        pretrain: whether to pretrain the reward first. A fit with `ckpt_path` has no need of that.
    """
    if METHODS[config.method][0] != "proximity":
        raise GpilError(f"assemble builds gpil and gpil-plus; for {config.method}, call train")
    for field in fields(config):
        if field.name in OF_A_RUN_FOLDER and getattr(config, field.name) != field.default:
            raise GpilError(f"assemble writes no run folder, so it takes no `{field.name}`")
    keep_freed_memory()
    threads = torch.get_num_threads()
    try:
        with built(make_plan(config, plugins)) as (parts, _):
            assert isinstance(parts, Proximity)
            if pretrain:
                parts.pretrain()
            yield parts
    finally:
        torch.set_num_threads(threads)
