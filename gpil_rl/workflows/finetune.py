"""`gpil finetune`: the online phase of a reward, replayed from an archive with no simulator."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from gpil_data import GpilError, dataset_info, load_demos
from gpil_models import DemoDataModule, RolloutDataModule, load_reward, save_reward
from gpil_models.data.archive import RolloutArchive
from gpil_models.trainer import choose_device, fit_online
from gpil_models.vision.footage import read_footage
from gpil_rl.envs.spaces import check_observations
from gpil_rl.presets import RECIPE, merged, parse_change
from gpil_rl.runs import folder as runs
from gpil_rl.runtime import keep_freed_memory


def finetune_folder(
    folder: Path,
    archive: Path,
    out: Path,
    *,
    dataset_id: str | None = None,
    passes: int = 1,
    seed: int = 0,
    changes: Sequence[str] = (),
    device: str = "auto",
) -> dict[str, float]:
    """Write the fine-tuned reward of `folder` to `out`, and return the last round's metrics."""
    if seed < 0:
        raise GpilError(f"fine-tuning needs a seed from 0; got {seed}")
    runs.require_empty(out)
    keep_freed_memory()
    start = load_reward(folder)
    config = runs.read_json(folder / runs.CONFIG) if (folder / runs.CONFIG).exists() else {}
    if (dataset_id := dataset_id or config.get("dataset_id")) is None:
        raise GpilError(f"{folder} does not say which demos it was fitted on; name them with --dataset")
    info, layout = dataset_info(dataset_id), start.profile.layout
    check_observations(info.observation_space, dataset_id, layout, "the reward")
    tables = [config.get("recipe", {}), {"proximity": start.hparams["config"]}, *map(parse_change, changes)]
    recipe = RECIPE.validate_python(reduce(merged, tables))
    if recipe.online.updates == 0:
        raise GpilError(f"{folder} is set to take no online updates; add --set online.updates=16")

    source = RolloutArchive(archive, layout, recipe.ppo.envs * recipe.ppo.rollout_steps, passes)
    shown = read_footage(dataset_id, layout, reshoot=False).demos if layout.sight else load_demos(dataset_id)
    demos = DemoDataModule(shown.measured_as(layout), recipe.demos, seed)
    if demos.profile.layout != layout:
        raise GpilError(f"the reward reads its grid in another way than these settings read {dataset_id}")
    demos.profile = start.profile  # with the model's own goal rule, even if other demos suggest another
    torch.manual_seed(seed)
    model = type(start)(start.profile, recipe.proximity)
    try:
        model.load_state_dict(start.state_dict())
    except RuntimeError as error:
        raise GpilError("--set cannot change the size of a model that is already trained") from error

    data = RolloutDataModule(source, demos, recipe.online, seed)
    signals = ["states", *config.get("signals", ()), *(["success"] if source.has_success else [])]
    described: dict[str, Any] = {
        **runs.describe(recipe, info),
        "finetuned_from": str(folder),
        "archive": str(source.path),
        "earlier_datasets": runs.datasets_seen(config),
        "signals": list(dict.fromkeys(signals)),
        "seed": seed,
    }
    bar = tqdm(total=len(source.starts), desc="fine-tuning", unit="round", disable=None, leave=False)
    with bar, runs.claimed(out):
        fit_online(model, data, choose_device(device, layout), lambda _: bar.update())
        if "reward_loss" not in data.metrics:
            raise GpilError(
                f"{source.path} holds too few finished episodes for one round of updates; "
                "lower online.updates or online.batch_size with --set"
            )
        save_reward(model, out)
        runs.write_json(out / runs.CONFIG, described | data.metrics)
    return data.metrics
