"""A method gets only the signals it declares, and one seed gives one result."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy

from gpil_data import Episode, GpilError, build_dataset, load_demos
from gpil_models.data.experience import Experience
from gpil_models.goals.inference import infer_goal
from gpil_rl import TrainConfig, train
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator

TINY = (
    *("policy.hidden=[8]", "proximity.hidden=[8]", "cloning.hidden=[8]", "eval_episodes=2"),
    *("pretrain_epochs=1", "pretrain_updates=0", "online.updates=2", "online.batch_size=16"),
    *("cloning.explore_steps=320", "cloning.first_updates=5", "cloning.updates=2"),
    *("ppo.envs=16", "ppo.rollout_steps=25", "ppo.epochs=1", "ppo.minibatches=2"),
)
both_methods = pytest.mark.parametrize("method", ["gpil", "gpil-plus"])


def weights(task, method, dataset, **options):
    changes = (*TINY, "cloning.clone_updates=10") if method == "gpil-plus" else TINY
    config = TrainConfig(
        task=task, method=method, dataset=dataset, steps=1600, set=changes, video=False, **options
    )
    folder = Path(train(config)["folder"])
    return [(folder / f"{name}.safetensors").read_bytes() for name in ("policy", "reward")]


@both_methods
def test_one_seed_gives_one_result(point, method):
    dataset = toy.write_demos("toy/good-v0")
    first, again, other = (weights(point, method, dataset, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first[0] != other[0]


@both_methods
@pytest.mark.parametrize("signal", [True, False])
def test_task_rewards_and_expert_actions_are_never_read(point, method, signal, monkeypatch):
    expected = weights(point, method, toy.write_demos("toy/good-v0"), success_signal=signal)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(toy.Point, "_reward", lambda self, actions, success: rng.normal(size=len(success)))
    scrambled = toy.write_demos(
        "toy/scrambled-v0", lambda x: Episode(x.observations, rng.permuted(x.actions) / 9)
    )
    assert weights(point, method, scrambled, success_signal=signal) == expected


@both_methods
@pytest.mark.parametrize("signal", [True, False])
def test_the_success_flag_matters_only_with_the_signal(point, method, signal, monkeypatch):
    dataset = toy.write_demos("toy/good-v0")
    expected = weights(point, method, dataset, success_signal=signal)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(toy.Point, "_success", lambda self: rng.random(self.num_envs) < 0.3)
    assert (weights(point, method, dataset, success_signal=signal) != expected) == signal


@pytest.mark.parametrize("method", ["bc", "gail", "sqil"])
def test_a_method_that_needs_actions_refuses_a_dataset_without_them(point, method):
    with pytest.raises(GpilError, match="needs the expert's actions"):
        train(TrainConfig(task=point, method=method, dataset=toy.write_demos("toy/bare-v0", actions=False)))
    assert not Path("runs").exists()


@pytest.mark.parametrize("change", ["expert_action_scale=true", "discriminator.inputs=state-action"])
def test_no_setting_hands_actions_to_a_method_without_them(point, change):
    with pytest.raises(GpilError, match="not given the expert's actions"):
        train(TrainConfig(task=point, method="gaifo-s", set=(change,)))


@pytest.mark.parametrize("task", ["maze2d", "ant-reach"])
def test_the_flag_adds_nothing_to_the_inferred_test_where_episodes_never_end_early(task):
    demos = load_demos(build_dataset(task, episodes=20).id)
    experience = Experience(10, demos.rows[0], infer_goal(demos.rows, demos.lengths))
    env = make_env(task, 8, success_signal=True)
    simulator = Simulator(env, demos.layout, seed=0, reveal_success=True)
    rollout = simulator.collect(env.expert(np.random.default_rng(0)), env.horizon)
    arrivals = experience.arrivals(rollout)
    assert arrivals.any() and not rollout.terminated.any()
    assert np.array_equal(arrivals, experience.arrivals(replace(rollout, success=None)))
