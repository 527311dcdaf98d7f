"""Environments as users write them, and a reward whose values are known."""

import itertools
import os
import time

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gpil_data import Episode, write_dataset
from gpil_data.layout import Layout

BOX = gym.spaces.Box(-100, 100, (1,), np.float32)
SPACES = {
    "box": BOX,
    "discrete": gym.spaces.Discrete(12, start=-1),
    "dict": gym.spaces.Dict({"at": BOX, "more": gym.spaces.Dict({"odd": gym.spaces.Discrete(2)})}),
}
MODES = list(AutoresetMode)
NAMES = itertools.count()


def observe(kind, x):
    if kind == "discrete":
        return x
    at = np.array(x, np.float32)[..., None]
    return at if kind == "box" else {"at": at, "more": {"odd": x % 2}}


class Walk(gym.Env):
    """Action 1 moves a step on from 0, and action 0 stays. Place 3 is the goal. Every step costs 1."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, kind="box", flag="is_success", ends_at=None, truncates_after=None, quirk=None):
        self.kind, self.flag, self.ends_at, self.quirk = kind, flag, ends_at, quirk
        self.truncates_after, self.observation_space = truncates_after, SPACES[kind]
        self.buffer, self.home = np.zeros(1, np.float32), os.environ.get("WALK_HOME")

    def show(self):
        if self.quirk == "reuses its buffer":
            self.buffer[:] = self.x
            return self.buffer
        return observe(self.kind, np.nan if self.quirk == "nan" and self.x == 2 else self.x)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(-1, 2)) if self.quirk == "slow" else 0, 0
        return self.show(), {self.flag: True} if self.quirk == "flags its resets" else {}

    def step(self, action):
        self.x, self.t = self.x + int(action), self.t + 1
        in_worker = self.home not in (None, str(os.getpid()))
        if self.quirk == "slow":
            time.sleep(0.001)
        if (self.quirk == "raises" and self.x == 2) or (self.quirk == "raises in a worker" and in_worker):
            raise RuntimeError("the motor stalled")
        if self.quirk == "exits in a worker" and in_worker:
            os._exit(7)
        terminated, truncated = self.x == self.ends_at, self.t == self.truncates_after
        silent = self.flag is None or (self.quirk == "flags last" and not truncated)
        info = {"ragged": np.zeros(self.x + 2)} if self.quirk == "slow" else {}
        return self.show(), -1.0, terminated, truncated, info if silent else {**info, self.flag: self.x == 3}


class Drawn(Walk):
    """Its picture grows brighter with every place."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 16, 3), 50 * self.x, np.uint8)


def walks(num_envs, mode, max_episode_steps=5, **options):
    def make():
        return gym.wrappers.TimeLimit(Walk(**options), max_episode_steps)

    return SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def register(mode=None, limit=5, **options):
    """The id of a new kind of `Walk`: a single environment, or with `mode` a vector one."""
    name = f"Walk{next(NAMES)}-v0"
    entry = {"entry_point": Walk} if mode is None else {"vector_entry_point": walks}
    kwargs = options if mode is None else {**options, "mode": mode}
    gym.register(name, max_episode_steps=limit, kwargs=kwargs, disable_env_checker=True, **entry)
    return name


def write_walks(dataset_id="walks-v0", kind="box", paths=((0, 1, 2, 3),) * 10, marked=False):
    paths = [np.array(path) for path in paths]
    episodes = [Episode(observe(kind, path), success=path == 3 if marked else None) for path in paths]
    return write_dataset(dataset_id, episodes, SPACES[kind]).id


def tenth(kind="box"):
    """A reward whose proximity is a tenth of the place, and whose two members differ by 0.2."""
    # Imported here, since worker processes load this module and should start without torch.
    from gpil_models import ProximityEnsemble
    from gpil_models.data.demos import DemoProfile

    config = {
        "members": 2,
        "hidden": (),
        "scaling": "raw",
        "form": "difference",
        "uncertainty": 0,
        "step_cost": 0,
    }
    model = ProximityEnsemble(DemoProfile(Layout.of(SPACES[kind]), None, 3.0, 3), config)
    weight, bias = model.members.state_dict().values()
    weight.zero_()[:, 0] = 0.1
    bias[0], bias[1] = -0.1, 0.1
    return model


# Settings under which `gpil train` takes a fraction of a second.
QUICK = [
    *("--steps", "400", "--threads", "1", "--no-video", "--set", "eval_episodes=20", "pretrain_updates=5"),
    *("ppo.envs=4", "ppo.rollout_steps=25", "ppo.epochs=1", "online.updates=2", "online.batch_size=8"),
    *(
        "cloning.explore_steps=100",
        "cloning.first_updates=40",
        "cloning.clone_updates=40",
        "cloning.updates=1",
    ),
]
