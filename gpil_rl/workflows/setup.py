"""From a plan to what its method is given: demos that fit the environment, and no undeclared signal."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import VectorEnv
from pydantic import TypeAdapter

from gpil_data import Demos, GpilError, load_demos
from gpil_data.layout import Layout
from gpil_models import DemoDataModule
from gpil_models.data.demos import shortened
from gpil_models.goals.rule import GoalRule, described_rule
from gpil_models.trainer import choose_device
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.footage import read_footage
from gpil_models.vision.sight import Vision
from gpil_rl.envs.filming import PIXELS
from gpil_rl.envs.fit import EPISODES, check_fit, compared_columns
from gpil_rl.envs.make import make_env, most_copies
from gpil_rl.envs.simulator import Simulator, check_actions
from gpil_rl.envs.spaces import Actions
from gpil_rl.methods.base import Method, Setup
from gpil_rl.presets import METHODS
from gpil_rl.runtime import available_cores
from gpil_rl.workflows.plan import Plan

RULE = TypeAdapter[GoalRule | None](GoalRule | None)


def fitting_demos(plan: Plan) -> Demos:
    """A new run's demos are tried against environments of their own, which leaves the run's untouched."""
    if plan.recipe.backbone != "none":
        known = next((x for x in (plan.start.seen, plan.start.layout) if x and x.sight), None)
        reader = known or Backbone.named(plan.recipe.backbone, device=plan.config.device)
        return read_footage(plan.dataset.id, reader, reshoot=False).demos
    task, demos = plan.task, load_demos(plan.dataset.id, actions="actions" in plan.signals)
    if plan.begun:  # before format 4, every column was measured from zero
        return demos if plan.begun["format_version"] >= 4 else demos.measured_as(Layout(demos.layout.parts))
    if plan.recipe.demos.check_fit and compared_columns(demos.layout):
        count = most_copies(task, EPISODES) if task.batched else 1
        with closing(make_env(task, count, reduced=plan.recipe.reduced_physics)) as env:
            check_fit(env, demos, task.horizon, f"the demos in {plan.dataset.id}")
    return demos


def with_learners_actions(demos: Demos, stored: gym.Space, space: gym.Space) -> Demos:
    theirs, ours = Actions.of(stored), Actions.of(space)
    assert demos.actions is not None
    if ours.parts and ours.width == theirs.width:
        numbers = demos.actions.reshape(len(demos.actions), -1) + theirs.start
        return replace(demos, actions=ours.from_env(numbers))
    if ours.parts or theirs.parts or (theirs.size, theirs.discrete) != (ours.size, ours.discrete):
        raise GpilError(f"the environment's actions are {space}, but the dataset's are {stored}")
    return demos


def demo_data(plan: Plan, demos: Demos) -> DemoDataModule:
    """A run keeps the goal test that its reward was built on, even if another is inferred now."""
    settings, goal = plan.recipe.demos, None
    if demos.layout.sight:  # no distance between features is a goal test
        return DemoDataModule(demos, replace(settings, infer_goal=False), plan.config.seed)
    if plan.start.layout:
        demos, settings = plan.start.reading(demos), replace(settings, entities=False)
    if plan.begun:
        if "goal_rule" in plan.begun:
            goal = RULE.validate_python(plan.begun["goal_rule"])
        elif text := plan.begun.get("inferred_goal"):
            goal = described_rule(text)
        settings = replace(settings, infer_goal=goal is not None)
    elif plan.start.reward:
        goal = plan.start.reward.profile.goal
        settings = replace(settings, infer_goal=goal is not None)
    return DemoDataModule(demos, settings, plan.config.seed, goal)


def joint_layout(seen: Layout, env: VectorEnv) -> Layout:
    """Of a filmed environment that also gives its states: a frame's features, and then the state."""
    assert isinstance(seen.sight, Vision)
    sight = replace(seen.sight, codes={PIXELS: seen.sight.codes[""]})
    return replace(Layout.of(env.single_observation_space), sight=sight)


def make_setup(plan: Plan, demos: Demos, env: VectorEnv, threads: int) -> Setup:
    config, signals = plan.config, plan.signals
    data = demo_data(plan, demos)
    layout = data.profile.layout
    # Small perceptrons gain nothing from more threads, and with one their results ignore the core count.
    torch.set_num_threads(1 if layout.is_vector else threads)
    observed = joint_layout(layout, env) if plan.recipe.policy_sees == "states" else layout
    simulator = Simulator(env, observed, config.seed, reveal_success="success" in signals)
    if "actions" in signals and (stored := plan.dataset.action_space) is not None:
        demos = with_learners_actions(demos, stored, env.single_action_space)
    if plan.start.policy:
        check_actions(plan.start.policy.spec.actions, simulator.actions, plan.task.name)
    simulator.check_budget(plan.recipe.steps)
    return Setup(
        recipe=plan.recipe,
        data=data,
        demos=replace(data.demos, actions=shortened(demos, data.demos.lengths).actions),
        simulator=simulator,
        goal_structure=plan.task.goal_structure(layout) if "goal_structure" in signals else None,
        seed=config.seed,
        device=choose_device(config.device, layout),
        threads=threads,
        plugins=plan.plugins,
        earlier_reward=plan.start.reward,
        earlier_policy=plan.start.policy,
    )


def physics_threads(plan: Plan, threads: int) -> int:
    """Light physics that runs beside the learner leaves it a core."""
    light = plan.task.light_physics and plan.recipe.reduced_physics
    return max(1, threads - 1) if light and plan.recipe.ppo.overlap else threads


@contextmanager
def built(plan: Plan) -> Iterator[tuple[Method, Setup]]:
    """The plan's method, ready to run, on environments that stay open for the block."""
    config, recipe = plan.config, plan.recipe
    family, threads = METHODS[config.method][0], config.threads or available_cores()
    count = {"bc": 1, "sqil": recipe.off_policy.envs, "goal_gail": recipe.off_policy.envs}.get(
        family, recipe.td3.envs if recipe.replays else recipe.ppo.envs
    )
    options: dict[str, Any] = {"success_signal": plan.success_signal, "reduced": recipe.reduced_physics}
    with closing(make_env(plan.task, count, threads=physics_threads(plan, threads), **options)) as env:
        setup = make_setup(plan, fitting_demos(plan), env, threads)  # while the workers start
        torch.manual_seed(config.seed)
        yield import_module(f"gpil_rl.methods.{family}").build(setup), setup
