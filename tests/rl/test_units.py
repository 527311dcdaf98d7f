"""A task is learned as well under any order, scale and offset of its columns, and any size of its actions."""

import gymnasium as gym
import numpy as np
import pytest
from own_envs import NAMES

from gpil_data import import_arrays
from gpil_rl import TrainConfig, train

SMALL = (
    *("policy.hidden=[32,32]", "proximity.hidden=[32,32]", "eval_episodes=100", "pretrain_updates=150"),
    *("ppo.envs=16", "ppo.rollout_steps=40", "ppo.epochs=4", "ppo.lr=5e-3", "online.updates=4"),
)


class Point(gym.Env):
    """Move a point to a goal one unit away, which random actions seldom reach."""

    def __init__(self, seed=None, strength=None):
        rng = np.random.default_rng(seed)
        self.order, self.scale, self.offset = (
            rng.permutation(4),
            10 ** rng.uniform(-5, 4, 4),
            rng.uniform(-50, 50, 4),
        )
        if seed is None:
            self.order, self.scale, self.offset = np.arange(4), 1, 0
        self.strength, bound = strength or 1, np.inf if strength else 1
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.action_space = gym.spaces.Box(-bound, bound, (2,), np.float32)

    def show(self):
        return (np.concatenate([self.place, self.goal])[self.order] + self.offset) * self.scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, angle = self.np_random.uniform(-1, 1, 2), self.np_random.uniform(0, 6.3)
        self.goal = self.place + np.array([np.cos(angle), np.sin(angle)])
        return self.show(), {}

    def step(self, action):
        self.place = self.place + 0.2 * np.clip(action / self.strength, -1, 1)
        return self.show(), 0.0, False, False, {"success": np.linalg.norm(self.goal - self.place) < 0.2}

    def demo(self, seed):
        rows = [self.reset(seed=seed)[0]]
        while np.linalg.norm(self.goal - self.place) > 0.06:
            rows.append(
                self.step(self.strength * (2 * (self.goal - self.place) + self.np_random.normal(0, 0.1, 2)))[
                    0
                ]
            )
        return np.array(rows)


def success(kwargs, *changes, ablation=()):
    name = f"Units{next(NAMES)}-v0"
    gym.register(name, lambda: Point(**kwargs), max_episode_steps=20, disable_env_checker=True)
    import_arrays(name, [Point(**kwargs).demo(seed) for seed in range(100)])
    options = {"steps": 12_800, "success_signal": False, "threads": 1, "video": False, "ablation": ablation}
    return train(TrainConfig(task=name, dataset=name, set=(*SMALL, *changes), **options))["success_rate"]


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_the_reward_alone_teaches_the_task_in_any_units(seed):
    assert success({"seed": seed}, "cloning.explore_steps=0") >= 0.9


def test_an_untrained_reward_does_not():
    assert (
        success(
            {"seed": 0},
            "cloning.explore_steps=0",
            "pretrain_updates=0",
            "online.updates=0",
            ablation=("untrained",),
        )
        <= 0.3
    )


@pytest.mark.parametrize("strength", [0.002, 300])
def test_unbounded_actions_of_any_size_are_inferred(strength):
    changes = (
        "cloning.explore_steps=6400",
        "cloning.first_updates=150",
        "cloning.clone_updates=150",
        "ppo.epochs=0",
    )
    assert success({"seed": 3, "strength": strength}, *changes) >= 0.9
