"""Every method learns a toy task, and fails it when what it learns from is taken away."""

import pytest
import toy

from gpil_rl import TrainConfig, train

SMALL = ("policy.hidden=[32,32]", "eval_episodes=100")
PPO = ("ppo.envs=64", "ppo.rollout_steps=20", "ppo.epochs=4", "ppo.minibatches=4", "ppo.lr=5e-3")
ADVERSARIAL = (*PPO, "ppo.discount=0.8", "discriminator.lr=5e-3", "discriminator.batch_size=64")
OFF_POLICY = tuple(
    f"off_policy.{change}"
    for change in ("lr=3e-3", "critic_lr=3e-3", "discount=0.8", "random_steps=640", "target_rate=0.05")
)
NO_CLONING = ("cloning.explore_steps=0", "pretrain_updates=150", "online.updates=4")
RECIPES = {
    "gpil-plus": (25_600, (*PPO, *NO_CLONING)),
    "gpil": (
        38_400,
        (
            *PPO,
            "ppo.discount=0.8",
            "pretrain_epochs=80",
            "proximity.lr=1e-2",
            "proximity.delta=0.7",
            "online.updates=1",
        ),
    ),
    "bc": (100, ("bc.epochs=40", "bc.lr=1e-2")),
    "bco": (
        3840,
        ("bc.round_steps=1280", "bc.epochs=10", "bc.lr=1e-2", "cloning.lr=3e-3", "cloning.updates=100"),
    ),
    "gail": (38_400, ADVERSARIAL),
    "gaifo": (38_400, ADVERSARIAL),
    "gaifo-s": (38_400, ADVERSARIAL),
    "sqil": (2560, (*OFF_POLICY, "off_policy.updates=16", "off_policy.batch_size=64")),
    "goal-gail": (3000, (*OFF_POLICY, "off_policy.updates=25")),
}


def success(task, method, dataset, *changes, ablation=()):
    steps, recipe = RECIPES[method]
    config = TrainConfig(
        task=task,
        method=method,
        dataset=dataset,
        steps=steps,
        success_signal=method == "goal-gail",
        set=(*SMALL, *recipe, *changes),
        ablation=ablation,
        threads=1,
        video=False,
    )
    return train(config)["success_rate"]


@pytest.mark.curve
@pytest.mark.parametrize("method", RECIPES)
def test_a_method_learns_from_good_demos(point, method):
    assert success(point, method, toy.write_demos("toy/good-v0")) >= 0.8


@pytest.mark.parametrize("method", [method for method in RECIPES if method != "goal-gail"])
def test_a_method_fails_on_misleading_demos(point, method):
    assert success(point, method, toy.write_demos("toy/misleading-v0", toy.misleading)) <= 0.3


def test_goal_gail_fails_without_relabelling_and_imitation(point):
    changes = ("off_policy.relabel=0", "off_policy.imitation_weight=0")
    assert success(point, "goal-gail", toy.write_demos("toy/good-v0"), *changes) <= 0.5


def test_an_untrained_reward_teaches_nothing(point):
    changes = ("pretrain_updates=0", "online.updates=0")
    assert (
        success(point, "gpil-plus", toy.write_demos("toy/good-v0"), *changes, ablation=("untrained",)) <= 0.3
    )


def test_inferred_actions_alone_can_be_cloned(point):
    changes = ("cloning.explore_steps=23000", "cloning.first_updates=150", "cloning.clone_updates=150")
    dataset = toy.write_demos("toy/good-v0", actions=False)
    assert success(point, "gpil-plus", dataset, *changes, "ppo.epochs=0") >= 0.8
