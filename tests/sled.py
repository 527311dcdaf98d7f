"""A user's environment with momentum, its demos, and ways to train on both in a fraction of a second."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from own_envs import NAMES, QUICK

from gpil_data import import_arrays
from gpil_rl.cli import main


class Sled(gym.Env):
    """The state is a goal, a position and a velocity in the plane, and the action a force."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float64)
    action_space = gym.spaces.Box(-2, 2, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(-3, 3, 4), [0, 0])
        return self.show(), {}

    def show(self):
        return self.state.copy()

    def step(self, action):
        self.state[4:] = 0.7 * self.state[4:] + 0.3 * action
        self.state[2:4] += 0.2 * self.state[4:]
        return self.show(), -1.0, False, False, {"success": np.hypot(*self.state[:2] - self.state[2:4]) < 0.3}


def demos(count=20, keep=lambda start: True):
    episodes, env = [], Sled()
    env.reset(seed=99)
    while len(episodes) < count:
        rows, arrived = [env.reset()[0]], False
        while not arrived:
            obs, *_, info = env.step((3 * (rows[-1][:2] - rows[-1][2:4]) - rows[-1][4:]).clip(-2, 2))
            arrived = info["success"]
            rows.append(obs)
        episodes += [np.array(rows)] * bool(keep(rows[0]))
    return episodes


def registered(kind=Sled, limit=30):
    name = f"Sled{next(NAMES)}-v0"
    gym.register(name, kind, max_episode_steps=limit, disable_env_checker=True)
    return name


def stored(episodes=None):
    return import_arrays(f"sled{next(NAMES)}-v0", episodes or demos()).info.id


def train(task, dataset, *options, out="run"):
    """Options that follow QUICK's `--set` are settings, up to the first flag."""
    return main(["train", task, "--dataset", dataset, "--out", out, *QUICK, *options])


def result(folder="run"):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(Path(folder, "result.json").read_text(), parse_constant=refuse)
