"""`gpil pretrain`: a proximity ensemble from a dataset alone."""

from collections.abc import Sequence
from pathlib import Path

import torch

from gpil_data import GpilError, dataset_info
from gpil_models import DemoDataModule, save_reward
from gpil_models.rewards.saving import reward_class
from gpil_models.trainer import choose_device, pretrain
from gpil_rl.presets import resolve
from gpil_rl.runs.folder import claimed, describe, require_empty, write_json
from gpil_rl.runtime import keep_freed_memory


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
    model = reward_class(recipe.reward)(data.profile, recipe.proximity)
    device = choose_device(device, data.profile.layout)
    described = {**describe(recipe, info), "method": method, "seed": seed}
    with claimed(out):
        metrics = pretrain(model, data, recipe.pretrain_epochs, recipe.pretrain_updates, device, processes)
        save_reward(model, out)
        write_json(out / "config.json", described | metrics)
    return metrics
