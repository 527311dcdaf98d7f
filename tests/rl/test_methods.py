"""Every method and ablation runs on every task that it applies to."""

from pathlib import Path

import numpy as np
import pytest

from gpil_data import TASKS, GpilError, build_dataset, make_task
from gpil_rl import TrainConfig, load_policy, train
from gpil_rl.presets import METHODS, ablations, resolve

TINY = (
    *("policy.hidden=[8]", "eval_episodes=1", "ppo.envs=2", "ppo.rollout_steps=10", "ppo.epochs=1"),
    *("ppo.minibatches=2", "online.batch_size=4", "discriminator.batch_size=8", "bc.epochs=1"),
    *("bc.round_steps=20", "cloning.first_updates=2", "cloning.updates=2", "off_policy.envs=2"),
    *("off_policy.round_steps=20", "off_policy.updates=2", "off_policy.random_steps=20"),
    "off_policy.batch_size=8",
    "demos.check_fit=false",  # the demos outlast these tests' short episodes
)


def run(task, dataset, method, ablation=()):
    recipe = resolve(task, method, ablation)
    capped = {
        "pretrain_epochs": min(1, recipe.pretrain_epochs),
        "pretrain_updates": 0,
        "online.updates": min(2, recipe.online.updates),
        "cloning.clone_updates": min(2, recipe.cloning.clone_updates),
        "cloning.explore_steps": min(20, recipe.cloning.explore_steps),
    }
    changes = (*TINY, *(f"{name}={value}" for name, value in capped.items()))
    options = {"dataset": dataset, "steps": 60, "ablation": ablation, "set": changes, "video": False}
    result = train(TrainConfig(task=task, method=method, threads=1, **options))
    assert result["env_steps"] == (0 if method == "bc" else 60)
    return Path(result["folder"])


@pytest.fixture
def dataset(task, monkeypatch):
    """Two demos, after which episodes last eight steps."""
    name = build_dataset(task, episodes=2).id
    monkeypatch.setitem(TASKS, task, (*TASKS[task][:2], 8))
    return name


@pytest.mark.parametrize("task", TASKS)
def test_every_method_gives_a_policy(task, dataset):
    env = make_task(task, 3)
    for method in METHODS:
        if (task, method) == ("navigation", "goal-gail"):
            with pytest.raises(GpilError, match="no goal coordinates"):
                run(task, dataset, method)
            continue
        actions = load_policy(run(task, dataset, method))(env.reset(seed=0)[0])
        assert env.action_space.contains(actions), method


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["gpil", "gaifo-s"])
def test_every_ablation_changes_what_is_learned(task, dataset, method):
    plain = load_policy(run(task, dataset, method)).policy.networks.layers[0].weight
    for name in ablations(method):
        if name == "no-sparsity" and not resolve(task, method).cloning.explore_steps:
            continue  # there is no inverse model
        if resolve(task, method, [name]) != resolve(task, method):
            changed = load_policy(run(task, dataset, method, (name,))).policy.networks.layers[0].weight
            assert not np.array_equal(changed.detach(), plain.detach()), name
