"""`gpil pretrain`: a proximity ensemble from a dataset alone."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from gpil_data import GpilError, dataset_info, load_demos, read_episodes
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo
from gpil_data.stored import content_hash
from gpil_models import DemoDataModule, save_reward
from gpil_models.config import DEFAULT_BACKBONE
from gpil_models.data.contrast import ContrastDataModule, failed_rows
from gpil_models.rewards.saving import reward_class
from gpil_models.trainer import choose_device, pretrain
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.footage import Footage, has_cameras, read_footage
from gpil_rl.config import Recipe
from gpil_rl.envs.spaces import check_observations
from gpil_rl.presets import resolve
from gpil_rl.runs.folder import claimed, describe, require_empty, write_json
from gpil_rl.runtime import keep_freed_memory

# The reward that td3 learns from, fitted with no learner. Two members would leave near misses to the seed.
SUPPORT = "learner=td3", "pretrain_updates=2500", "proximity.members=5"
MOST_FRAMES = 16_000  # that a backbone reads of one dataset
MOST_FAILURES = 2000


def pretrain_folder(
    dataset_id: str,
    out: Path,
    *,
    backbone: str | None = None,
    failures: str | None = None,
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
    changes = [*changes, *([f"backbone={json.dumps(backbone)}"] if backbone else [])]
    recipe = pretraining_recipe(info, method, changes, with_failures=failures is not None)
    require_empty(out)
    keep_freed_memory()
    data = pretraining_data(info, recipe, failures, seed, device)
    torch.manual_seed(seed)
    model = reward_class(recipe.reward)(data.profile, recipe.proximity)
    device = choose_device(device, data.profile.layout)
    described: dict[str, Any] = {**describe(recipe, info), "method": method, "seed": seed}
    if isinstance(data, ContrastDataModule) and data.failures:
        described["failures"] = len(data.failures)
    if failures:
        described["earlier_datasets"] = [{"dataset_id": failures, "dataset_hash": content_hash(failures)}]
    with claimed(out):
        epochs, updates = recipe.pretrain_epochs, recipe.pretrain_updates
        anneal = isinstance(data, ContrastDataModule)
        metrics = pretrain(model, data, epochs, updates, device, processes, anneal)
        save_reward(model, out)
        write_json(out / "config.json", described | metrics)
    return metrics


def pretraining_recipe(info: DatasetInfo, method: str, changes: Sequence[str], with_failures: bool) -> Recipe:
    """In `gpil-plus`, cameras get a backbone, and a backbone or failures get the support reward."""
    task, given = info.details.get("task", ""), {change.partition("=")[0].strip() for change in changes}
    recipe = resolve(task, method, changes=changes)
    if method == "gpil-plus":
        if "backbone" not in given and has_cameras(Layout.of(info.observation_space)):
            changes = [f"backbone={DEFAULT_BACKBONE}", *changes]
            recipe = resolve(task, method, changes=changes)
        if (recipe.backbone != "none" or with_failures) and not given & {"reward", "learner"}:
            recipe = resolve(task, method, changes=[*SUPPORT, *changes])
    if with_failures and recipe.reward != "support":
        raise GpilError(
            f"--failures needs the support reward, and these settings have reward={recipe.reward}"
        )
    return recipe


def pretraining_data(
    info: DatasetInfo, recipe: Recipe, failures: str | None, seed: int, device: str
) -> DemoDataModule | ContrastDataModule:
    if failures:
        if failures == info.id:
            raise GpilError(f"{failures} cannot be both the demos and the failures")
        space = dataset_info(failures).observation_space
        check_observations(space, failures, Layout.of(info.observation_space), info.id)
    footage: Footage | None = None
    if recipe.backbone != "none":
        footage = read_footage(
            info.id, Backbone.named(recipe.backbone, device=device), most_frames=MOST_FRAMES
        )
    demos = footage.demos if footage else load_demos(info.id)
    if recipe.reward == "support" and demos.layout.is_vector:
        marked = (episode for episode in read_episodes(info.id) if episode.steps_to_goal is None)
        failed = chain(
            read_episodes(failures) if failures else (), marked if len(demos.lengths) < info.episodes else ()
        )
        if (negatives := failed_rows(islice(failed, MOST_FAILURES), demos.layout)) or footage:
            return ContrastDataModule(footage or demos, negatives, seed)
    return DemoDataModule(demos, replace(recipe.demos, infer_goal=False) if footage else recipe.demos, seed)
