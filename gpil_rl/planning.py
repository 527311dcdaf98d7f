"""Check a request to train, and settle everything that it leaves open, before any work is done."""

from dataclasses import dataclass, replace
from typing import Any

from gpil_data import GpilError, build_dataset, dataset_info
from gpil_data.build import standard_id
from gpil_data.store import DatasetInfo, exists
from gpil_data.tasks import GYM_IDS, TASKS, task_class
from gpil_rl.config import Recipe, TrainConfig
from gpil_rl.environments import find_spec
from gpil_rl.presets import METHODS, resolve
from gpil_rl.probing import reports_success


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: TrainConfig
    recipe: Recipe
    dataset: DatasetInfo
    success_signal: bool

    @property
    def signals(self) -> list[str]:
        """What the learner has."""
        family, given = METHODS[self.config.method]
        return ["states", *given, *(["success"] if self.success_signal and family != "bc" else [])]

    def identity(self) -> dict[str, Any]:
        """What tells this run from others. Both config.json and result.json start with it."""
        config = self.config
        split = self.dataset.details.get("split", {}) if config.task in TASKS else {}
        noises = task_class(config.task).noises if config.task in TASKS else ()
        return {
            "task": config.task,
            "method": config.method,
            "ablation": list(config.ablation),
            "set": list(config.set),
            "coverage": split.get("coverage"),
            "noise": next(iter(noises), None) if config.noise is None else config.noise,
            "seed": config.seed,
            "dataset_id": self.dataset.id,
            "success_signal": self.success_signal,
            "signals": self.signals,
        }


def dataset_id_of(config: TrainConfig) -> str:
    """The dataset that a run reads. A standard one is built here if it is missing."""
    if config.task not in TASKS:
        find_spec(config.task)
        if config.dataset is None:
            raise GpilError(f"{config.task} has no built-in expert, so name your demos with --dataset")
        if config.coverage is not None or config.noise is not None:
            raise GpilError("--coverage and --noise apply to the built-in tasks; see `gpil data split`")
        return config.dataset
    task_class(config.task).check_level(config.coverage, config.noise)
    if config.dataset is not None:
        if config.coverage is not None:
            raise GpilError("--coverage chooses a standard dataset, so it cannot go with --dataset")
        return config.dataset
    dataset_id = standard_id(config.task, config.coverage)
    if not exists(dataset_id):
        try:
            build_dataset(config.task, coverage=config.coverage, threads=config.threads or 0)
        except (GpilError, OSError):
            if not exists(dataset_id):  # or else a run beside this one has just built it
                raise
    return dataset_id


def success_signal_of(config: TrainConfig, dataset: DatasetInfo, needed: bool) -> bool:
    """By default as in the paper for its tasks, and otherwise on if the environment reports success."""
    if config.task in TASKS:
        default = task_class(config.task).ends_on_success
    else:
        default = reports_success(config.task, dataset)
        if config.success_signal and not default and not needed:
            raise GpilError(
                f"--success-signal needs info['is_success'] or info['success'], and {config.task} gave "
                "neither in a whole episode; set the flag on failures too"
            )
    return needed or (default if config.success_signal is None else config.success_signal)


def make_plan(config: TrainConfig) -> Plan:
    config = replace(config, task=GYM_IDS.get(config.task, config.task))
    recipe = resolve(config.task, config.method, config.ablation, config.set)
    recipe = replace(recipe, steps=config.steps or recipe.steps)
    given = METHODS[config.method][1]
    if "goal_structure" in given and config.success_signal is False:
        raise GpilError(f"{config.method} is rewarded by the true goal test, so it needs the success signal")
    dataset = dataset_info(dataset_id_of(config))
    if "actions" in given and dataset.action_space is None:
        raise GpilError(f"{config.method} needs the expert's actions, and {dataset.id} holds none")
    if config.archive and METHODS[config.method][0] == "bc":
        raise GpilError("bc takes no steps in the simulator, so it has no rollouts to archive")
    signal = success_signal_of(config, dataset, needed="goal_structure" in given)
    return Plan(config=config, recipe=recipe, dataset=dataset, success_signal=signal)
