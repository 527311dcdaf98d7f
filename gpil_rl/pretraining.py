"""`gpil pretrain`: a proximity ensemble from a dataset alone."""

from collections.abc import Sequence
from pathlib import Path

import torch

from gpil_data import GpilError, dataset_info
from gpil_models import DemoDataModule, ProximityEnsemble, save_reward
from gpil_rl.fitting import choose_device, keep_freed_memory, pretrain
from gpil_rl.presets import resolve
from gpil_rl.runs import describe, require_empty, write_json


def pretrain_folder(
    dataset_id: str,
    out: Path,
    *,
    method: str = "gpil-plus",
    seed: int = 0,
    changes: Sequence[str] = (),
    processes: int = 1,
    device: str = "auto",
) -> dict[str, float]:
    """Write a folder that `load_reward` opens, and return the final losses."""
    if processes < 1 or seed < 0:
        raise GpilError(
            f"pretraining needs at least one process and a seed from 0; got {processes} and {seed}"
        )
    info = dataset_info(dataset_id)
    recipe = resolve(info.details.get("task", ""), method, changes=changes)
    require_empty(out)
    keep_freed_memory()
    data = DemoDataModule(dataset_id, recipe.demos, seed)
    torch.manual_seed(seed)
    model = ProximityEnsemble(data.profile, recipe.proximity)
    metrics = pretrain(model, data, recipe, choose_device(device, data.profile.layout), processes)
    save_reward(model, out)
    write_json(out / "config.json", {**describe(recipe, info), "method": method, "seed": seed, **metrics})
    return metrics
