"""The earlier reward and policy that a run starts from, and what they had seen."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gpil_data import Demos, GpilError
from gpil_data.files import replacing
from gpil_data.layout import Layout
from gpil_data.store import DatasetInfo
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.saving import REWARD_FILE, load_reward, load_tensors, save_tensors
from gpil_models.vision.sight import sight_tensors, with_vision
from gpil_rl.algorithms.policy import POLICY_FILE, Policy, load_policy
from gpil_rl.config import Recipe, TrainConfig
from gpil_rl.envs.spaces import check_observations
from gpil_rl.methods.base import Plugins
from gpil_rl.presets import METHODS, Table
from gpil_rl.runs import folder as runs

START = "start"  # the run's own copies, so that resuming needs no other folder
SIGHT = "sight.safetensors"  # how it reads frames, which another machine would fit a little differently
LAYOUT = TypeAdapter(Layout)
FILES = {"reward": REWARD_FILE, "policy": POLICY_FILE}
# The settings that trained weights are bound to, where those are not all of a section.
SHAPE = {"proximity": ("members", "hidden", "activation", "scaling"), "flow": ("chunk", "executed", "width")}


@dataclass(frozen=True, kw_only=True)
class Start:
    reward: ProximityEnsemble | None = None
    policy: Policy | None = None
    folders: dict[str, Path] = field(default_factory=dict)  # by "reward" and "policy"
    signals: frozenset[str] = frozenset()
    datasets: tuple[dict[str, str], ...] = ()  # the ids and hashes of the demos that the reward has seen
    seen: Layout | None = None  # that of the run that goes on, if it has a backbone

    @property
    def layout(self) -> Layout | None:
        """How the models read observations, which the run must keep to."""
        if self.reward:
            return self.reward.profile.layout
        return self.policy.spec.layout if self.policy else None

    def configs(self) -> Iterator[tuple[str, Any]]:
        """Each model's section of a recipe."""
        if self.reward:
            yield "proximity", self.reward.config
        if self.policy:
            yield "policy", self.policy.spec.config
        if self.policy and self.policy.spec.flow:
            yield "flow", self.policy.spec.flow

    def settings(self, asked: Table) -> Table:
        """The models' own settings, named as in --set, but for those that the request changes."""
        return {
            f"{section}.{name}": value
            for section, config in self.configs()
            for name, value in vars(config).items()
            if name not in asked.get(section, ())
        }

    def check(self, recipe: Recipe, dataset: DatasetInfo) -> None:
        if self.layout and (self.reward or recipe.policy_sees == "demos"):
            if (theirs := self.layout.sight.backbone if self.layout.sight else "none") != recipe.backbone:
                raise GpilError(f"the model to start from has backbone={theirs}, and must keep it")
            kind, folder = next(iter(self.folders.items()))
            check_observations(dataset.observation_space, dataset.id, self.layout, f"the {kind} in {folder}")
        for section, config in self.configs():
            for name in SHAPE.get(section, vars(config)):
                if (was := getattr(config, name)) != getattr(getattr(recipe, section), name):
                    raise GpilError(f"the model to start from has {section}.{name}={was}, and must keep it")

    def reading(self, demos: Demos) -> Demos:
        """The demos in the rows that the models take."""
        if (layout := self.layout) is None:
            return demos
        rows = demos.measured_as(layout).rows
        rows = layout.refine(rows[:]) if layout.entities else rows
        return Demos(layout=layout, rows=rows, lengths=demos.lengths, actions=demos.actions)

    def copy_to(self, run: Path) -> None:
        """A model's file goes last, since it marks the copy as whole."""
        for kind, folder in self.folders.items():
            for name in (runs.CONFIG, FILES[kind]):
                if (folder / name).exists() and not (run / START / kind / name).exists():
                    with replacing(run / START / kind / name) as scratch:
                        shutil.copyfile(folder / name, scratch)


def keep_sight(layout: Layout, run: Path) -> None:
    if layout.sight and not (run / START / SIGHT).exists():
        save_tensors(run / START / SIGHT, sight_tensors(layout), LAYOUT.dump_python(layout, mode="json"))


def kept_sight(run: Path) -> Layout | None:
    if not (run / START / SIGHT).exists():
        return None
    tensors, description = load_tensors(run / START / SIGHT)
    return with_vision(LAYOUT.validate_python(description), tensors)


def history(folder: Path) -> dict[str, Any]:
    """What a model's config.json says of its training. With no record, it may have known of success."""
    if (folder / runs.CONFIG).exists():
        return runs.read_json(folder / runs.CONFIG)
    print(f"{folder} has no {runs.CONFIG} to say otherwise, so `signals` will list success", file=sys.stderr)
    return {"signals": ["success"]}


def load_start(config: TrainConfig, plugins: Plugins, alike: bool = True) -> Start:
    """With `alike`, the reward and the policy must read the same observations."""
    family, folders = METHODS[config.method][0], {}
    if config.reward and family != "proximity":
        raise GpilError(f"--reward goes with gpil and gpil-plus; {config.method} has no proximity reward")
    if config.policy and family not in ("proximity", "adversarial"):
        raise GpilError(f"--policy goes with the methods that use PPO or td3, and {config.method} does not")
    for kind, file in FILES.items():
        if given := getattr(config, kind):
            copied = config.resume and config.out and config.out / START / kind
            folders[kind] = copied if copied and (copied / file).exists() else given

    reward = load_reward(folders["reward"], plugins.encoder, plugins.reward) if config.reward else None
    policy = load_policy(folders["policy"]).policy if config.policy else None
    if policy and policy.spec.squashed:
        raise GpilError(f"the policy in {config.policy} is SAC's or DDPG's, which PPO and td3 cannot take up")
    if alike and reward and policy and (ours := reward.profile.layout) != (theirs := policy.spec.layout):
        how = f"are {ours} and {theirs}" if ours.parts != theirs.parts else "are read in different ways"
        raise GpilError(f"the observations of the reward in {config.reward} and of the policy {how}")

    records = {kind: history(folder) for kind, folder in folders.items()}
    return Start(
        reward=reward,
        policy=policy,
        folders=folders,
        seen=kept_sight(config.out) if config.resume and config.out else None,
        signals=frozenset(name for record in records.values() for name in record.get("signals", ())),
        datasets=tuple(runs.datasets_seen(records.get("reward", {}))),
    )
