"""Check a request to train, and settle everything that it leaves open, before any work is done."""

import sys
from dataclasses import dataclass
from functools import reduce
from pkgutil import resolve_name
from typing import Any

from gpil_data import GpilError, build_dataset, dataset_info
from gpil_data.build import standard_id
from gpil_data.layout import Layout
from gpil_data.loading import MEMORY_BYTES
from gpil_data.store import DatasetInfo, exists
from gpil_data.tasks.resolve import resolve_task
from gpil_data.tasks.spec import TaskSpec
from gpil_models.config import DEFAULT_BACKBONE, REWARDS
from gpil_models.rewards.saving import reward_class
from gpil_models.rewards.support import SupportEnsemble
from gpil_models.vision.footage import has_cameras
from gpil_rl.algorithms.replaying import suits
from gpil_rl.config import LEARNERS, Recipe, TrainConfig
from gpil_rl.envs.checks import probe
from gpil_rl.envs.filming import FilmedTask, observing
from gpil_rl.envs.fit import ADVICE
from gpil_rl.envs.make import most_copies
from gpil_rl.envs.spaces import Actions
from gpil_rl.envs.trial import try_out
from gpil_rl.methods.base import Plugins
from gpil_rl.presets import METHODS, Table, ablations, merged, parse_change, parse_kwargs, recipe_of
from gpil_rl.workflows.start import Start, load_start

EPISODES_PER_COPY = 5  # that a budget must have room for, so that the learner sees how episodes end
PPO_SETTINGS = ("ppo.", "cloning.", "demos.infer_goal", "learner", "reward")
SHARED_ABLATIONS = {"untrained", "no-online", "no-offline"}
PLUGINS = {"proximity": ("encoder", "reward", "learner"), "adversarial": ("learner",)}  # by family
FEWEST_EPISODES = 100  # in a default budget
MANY_STEPS, LONG_DEMO = 10_000, 64  # of all demos, and of the mean one


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: TrainConfig
    task: TaskSpec
    recipe: Recipe
    fitted: Table  # the settings in `recipe` that were chosen to suit the simulator
    dataset: DatasetInfo
    success_signal: bool
    start: Start
    plugins: Plugins
    begun: dict[str, Any] | None = None  # the config.json of the folder that the run goes on in

    @property
    def extends(self) -> bool:
        """Whether it gives the run in its folder more steps."""
        return self.begun is not None and self.recipe.steps > self.begun["recipe"]["steps"]

    @property
    def signals(self) -> list[str]:
        """What the learner is given in this run."""
        family, given = METHODS[self.config.method]
        return ["states", *given, *(["success"] if self.success_signal and family != "bc" else [])]

    def identity(self) -> dict[str, Any]:
        """What tells this run from others. Both config.json and result.json start with it."""
        config, levels = self.config, self.task.levels
        inherited = sorted(self.start.signals - set(self.signals))
        return {
            "task": self.task.name,
            "method": config.method,
            "ablation": list(config.ablation),
            "set": list(config.set),
            "coverage": self.dataset.details.get("split", {}).get("coverage") if levels else None,
            "noise": levels.get("noise") if config.noise is None else config.noise,
            "env_kwargs": self.task.env_kwargs,
            "max_episode_steps": config.max_episode_steps,
            "seed": config.seed,
            "dataset_id": self.dataset.id,
            "success_signal": self.success_signal,
            "from_reward": config.reward and str(config.reward),
            "from_policy": config.policy and str(config.policy),
            "plugins": self.plugins.names(),
            "signals": self.signals + inherited,
        }


def dataset_id_of(config: TrainConfig, task: TaskSpec) -> str:
    """The dataset that a run reads. A standard one is built here if it is missing."""
    task.check_level(config.coverage, config.noise)
    if config.dataset is not None:
        if config.coverage is not None:
            raise GpilError("--coverage chooses a standard dataset, so it cannot go with --dataset")
        return config.dataset
    if task.demo_episodes is None:
        task.registration()  # which refuses a misspelt name
        raise GpilError(f"{task.name} has no built-in expert, so name your demos with --dataset")
    dataset_id = standard_id(task, config.coverage)
    if not exists(dataset_id):
        try:
            build_dataset(
                task.name, coverage=config.coverage, env_kwargs=task.env_kwargs, threads=config.threads or 0
            )
        except (GpilError, OSError):
            if not exists(dataset_id):  # or else a run beside this one has just built it
                raise
    return dataset_id


def suited_learner(config: TrainConfig, task: TaskSpec, dataset: DatasetInfo, actions: Actions) -> str:
    """PPO, unless a learner with a replay buffer can learn the task and no given setting is meant for PPO.

    Many long demos are then worth a generative policy, and a slow simulator is worth TD3's updates. Cameras
    make any simulator slow.
    """
    layout = Layout.of(dataset.observation_space)
    small = layout.is_vector and 4 * layout.size * (dataset.steps + dataset.episodes) <= MEMORY_BYTES
    seen = has_cameras(layout) and {"backbone": "none"} not in map(parse_change, config.set)
    for_ppo = any(change.strip().startswith(PPO_SETTINGS) for change in config.set)
    plain = config.method == "gpil-plus" and not for_ppo and set(config.ablation) <= SHARED_ABLATIONS
    if plain and seen and suits(actions):
        return "td3"
    if not (plain and small and suits(actions)) or task.batched:
        return "ppo"
    if dataset.steps >= MANY_STEPS and dataset.steps >= LONG_DEMO * dataset.episodes:
        return "flow"
    return "td3" if try_out(task).slow else "ppo"


def fit_to_simulator(
    config: TrainConfig, task: TaskSpec, recipe: Recipe, horizon: int, cameras: bool
) -> Table:
    """A budget and numbers of copies that suit a simulator's memory, speed and episodes.

    What the user has set stays. Rounds keep their size, so fewer copies take longer rollouts.
    """
    given = {change.partition("=")[0].strip() for change in config.set}
    steps = recipe.steps if config.steps or "steps" in given else max(recipe.steps, FEWEST_EPISODES * horizon)
    most = max(1, steps // (EPISODES_PER_COPY * horizon))
    ppo, envs = recipe.ppo, most_copies(task, min(most, recipe.ppo.envs))
    chosen: Table = {
        "steps": steps,
        "eval_envs": most_copies(task, task.eval_envs),
        "td3.envs": most_copies(task, min(most, recipe.td3.envs)),
        "off_policy.envs": most_copies(task, min(most, recipe.off_policy.envs)),
    }
    if cameras and recipe.learner == "td3":  # a frame costs far more than an update
        chosen |= {"td3.envs": min(4, chosen["td3.envs"]), "td3.updates_per_step": 0.4}
    if "ppo.envs" not in given:
        chosen |= {"ppo.envs": envs, "ppo.rollout_steps": ppo.envs * ppo.rollout_steps // envs}
    return {name: value for name, value in chosen.items() if name not in given}


def bound_settings(config: TrainConfig, start: Start, plugins: Plugins) -> Table:
    """The settings that earlier models and plug-ins decide, where the request leaves them open."""
    changes = [*(ablations(config.method)[name] for name in config.ablation), *map(parse_change, config.set)]
    asked, bound = reduce(merged, changes, Table()), Table()
    reward = plugins.reward or (type(start.reward) if start.reward else None)
    if reward:
        names = {reward_class(name): name for name in REWARDS}
        bound["reward"] = next(names[kind] for kind in reward.__mro__ if kind in names)
        if asked.get("reward", bound["reward"]) != bound["reward"]:
            raise GpilError(
                f"the reward that is given is of the kind {bound['reward']}, not {asked['reward']}"
            )
    if plugins.learner:
        kinds = (name for name, path in LEARNERS.items() if issubclass(plugins.learner, resolve_name(path)))
        bound["learner"] = next(kinds, "ppo")
    elif start.policy:
        bound["learner"] = "flow" if start.policy.spec.flow else "ppo" if start.policy.spec.critic else "td3"
    elif plugins.encoder is not None or (reward and not issubclass(reward, SupportEnsemble)):
        bound["learner"] = "ppo"
    if start.layout and (start.reward or asked.get("policy_sees") != "states"):
        bound["backbone"] = start.layout.sight.backbone if start.layout.sight else "none"
    return {name: value for name, value in bound.items() if name not in asked} | start.settings(asked)


def check_vision(config: TrainConfig, task: TaskSpec, recipe: Recipe) -> None:
    if recipe.backbone != "none" and METHODS[config.method][0] != "proximity":
        raise GpilError(f"a backbone goes with gpil and gpil-plus; {config.method} learns its own encoder")
    if recipe.policy_sees == "states":
        if not isinstance(task, FilmedTask):
            raise GpilError("policy_sees=states needs demos of one camera, and a simulator that gives states")
        if recipe.learner != "td3" or recipe.backbone == "none" or config.archive:
            raise GpilError("policy_sees=states needs learner=td3 and a backbone, and keeps no --archive")


def make_plan(config: TrainConfig, plugins: Plugins | None = None) -> Plan:
    plugins = plugins or Plugins()
    task = resolve_task(config.task, config.noise, parse_kwargs(config.env_kwargs), config.max_episode_steps)
    # This also refuses a mistaken setting before any demo is built.
    by_states = recipe_of(config, task.name, {}).policy_sees == "states"
    family, given = METHODS[config.method]
    needs_signal = "goal_structure" in given
    if needs_signal and config.success_signal is False:
        raise GpilError(f"{config.method} is rewarded by the true goal test, so it needs the success signal")
    if config.archive and family == "bc":
        raise GpilError("bc takes no steps in the simulator, so it has no rollouts to archive")
    if (config.eval_every or config.patience) and family == "bc":
        raise GpilError("bc takes no steps in the simulator, which --eval-every and --patience count")
    if unused := set(plugins.names()) - set(PLUGINS.get(family, ())):
        raise GpilError(f"{config.method} has no place for a plug-in {' or '.join(sorted(unused))}")
    start = load_start(config, plugins, alike=not by_states)
    bound = bound_settings(config, start, plugins)
    dataset = dataset_info(dataset_id_of(config, task))
    start.check(recipe_of(config, task.name, bound), dataset)
    if "actions" in given and dataset.action_space is None:
        raise GpilError(f"{config.method} needs the expert's actions, and {dataset.id} holds none")
    recorded_in = dataset.details.get("task", task.name)
    if task.demo_episodes and recorded_in != task.name and recipe_of(config, task.name, {}).demos.check_fit:
        raise GpilError(f"{dataset.id} holds demos of {recorded_in}, not of {task.name}. {ADVICE}")

    layout = Layout.of(dataset.observation_space)
    task, signal, fitted = observing(task, layout), task.default_signal, Table()
    if task.needs_trial:
        found = probe(task, dataset)
        if config.success_signal and not (found.has_flag or needs_signal):
            print(
                f"{task.name} gave no info['is_success'] or info['success'] in a random episode, "
                "so the flag is taken to appear only on success",
                file=sys.stderr,
            )
        signal = found.has_flag
        if (suited := suited_learner(config, task, dataset, found.actions)) != "ppo":
            fitted["learner"] = bound.get("learner", suited)
            if fitted["learner"] == "ppo":
                print(
                    f"{suited} would suit {task.name}, but the parts that are given need PPO, which takes "
                    f"more steps; `gpil pretrain --set learner={suited}` fits a reward for {suited}",
                    file=sys.stderr,
                )
        recipe = recipe_of(config, task.name, fitted | bound)
        fitted |= fit_to_simulator(config, task, recipe, found.horizon, has_cameras(layout))
    recipe = recipe_of(config, task.name, fitted | bound)
    given_backbone = "backbone" in bound or any("backbone" in parse_change(change) for change in config.set)
    if recipe.replays and has_cameras(layout) and not given_backbone:
        fitted["backbone"] = DEFAULT_BACKBONE
        recipe = recipe_of(config, task.name, fitted | bound)
    check_vision(config, task, recipe)
    signal = needs_signal or bool(signal if config.success_signal is None else config.success_signal)
    return Plan(
        config=config,
        task=observing(task, layout, states=True) if by_states else task,
        recipe=recipe,
        fitted=fitted,
        dataset=dataset,
        success_signal=signal,
        start=start,
        plugins=plugins,
    )
