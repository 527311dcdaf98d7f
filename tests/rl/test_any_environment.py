"""Other libraries' conventions, environments that ignore their seed, and heavy ones."""

import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import WrapperSpec
from gymnasium.vector import AutoresetMode
from own_envs import BOX, NAMES, QUICK, Walk, register, write_walks
from PIL import Image

from gpil_data import GpilError, import_arrays
from gpil_data.layout import Layout
from gpil_rl import TrainConfig, load_policy
from gpil_rl.cli import main
from gpil_rl.envs import make
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.workflows.plan import make_plan


def registered(entry_point=None, limit=5, **options):
    name = f"Other{next(NAMES)}-v0"
    gym.register(name, entry_point, max_episode_steps=limit, disable_env_checker=True, **options)
    return name


def walk_on(task, count=2, steps=5):
    with closing(make_env(task, count)) as env:
        simulator = Simulator(env, Layout.of(BOX), seed=0)
        return simulator, simulator.collect(lambda rows: np.ones(count, int), steps)


class NoMetadata(Walk):
    metadata = None


class TensorsInABatchOfOne(Walk):
    num_envs, single_observation_space = 1, BOX

    def __init__(self):
        super().__init__()
        self.observation_space = gym.vector.utils.batch_space(BOX, 1)

    def show(self):
        return torch.tensor([[float(self.x)]])

    def step(self, action):
        obs, *rest, info = super().step(action)
        return obs, *(torch.tensor([x]) for x in rest), {"success": torch.tensor([info["is_success"]])}


class TensorBatch(gym.vector.VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = BOX, Walk.action_space

    def __init__(self, num_envs, max_episode_steps):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.x = torch.zeros(self.num_envs, 1)
        return self.x, {}

    def step(self, actions):
        self.x = self.x + 1
        late, info = self.x[:, 0] == 5, {"success": self.x[:, 0] == 3}
        if late.all():
            info = {**info, "final_info": info, "final_observation": self.x}
            self.reset()
        return self.x, -torch.ones(self.num_envs), torch.zeros_like(late), late, info


LIMIT = WrapperSpec("TimeLimit", "gymnasium.wrappers:TimeLimit", {"max_episode_steps": 5})


@pytest.mark.parametrize(
    "options",
    [
        {"entry_point": lambda: NoMetadata()},
        {
            "entry_point": TensorsInABatchOfOne,
            "vector_entry_point": TensorBatch,
            "additional_wrappers": [LIMIT],
        },
        {"vector_entry_point": TensorBatch},
    ],
    ids=["robosuite's wrapper", "ManiSkill's registration", "ManiSkill's vector environment"],
)
def test_a_peers_conventions_give_the_same_steps(options):
    simulator, rollout = walk_on(registered(**options), steps=6)
    assert rollout.next_obs[:, 1, 0].tolist() == [1, 2, 3, 4, 5, 1]
    assert simulator.summary() == {"env_steps": 12, "return": -5, "length": 5, "success": 1}


def test_stock_minigrid_trains_without_its_mission():
    pytest.importorskip("minigrid")
    env = gym.make("MiniGrid-Empty-5x5-v0")
    shown = [env.reset(seed=0)[0], *(env.step(action)[0] for action in (2, 2, 1, 2, 2))]
    import_arrays("grid-v0", [{key: np.array([x[key] for x in shown]) for key in ("image", "direction")}] * 4)
    assert main(["train", "MiniGrid-Empty-5x5-v0", "--dataset", "grid-v0", "--out", "run", *QUICK]) == 0
    stock = gym.make_vec("MiniGrid-Empty-5x5-v0", 3)
    assert stock.action_space.contains(load_policy("run")(stock.reset()[0]))


def test_a_scalar_observation_matches_a_column():
    class Scalar(Walk):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Box(-9, 9, ())

        def show(self):
            return np.float32(self.x)

    assert walk_on(registered(Scalar))[1].next_obs[:, 0, 0].tolist() == [1, 2, 3, 4, 5]


class Stubborn(Walk):
    """Starts where its own generator says, whatever seed it is reset with."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(7)

    def reset(self, *, seed=None, options=None):
        self.x, self.t = self.rng.uniform(-50, -10), 0
        return self.show(), {}


class SeededWhenBuilt(Stubborn):
    def __init__(self, seed=3):
        super().__init__()
        self.rng = np.random.default_rng(seed)


class SeededByAMethod(Stubborn):
    def seed(self, seed):
        self.rng = np.random.default_rng(seed)


@pytest.mark.parametrize("kind", [SeededWhenBuilt, SeededByAMethod])
def test_copies_that_ignore_their_seed_are_made_distinct(kind):
    task = registered(kind)

    def starts(seed):
        simulator = Simulator(make_env(task, 4), Layout.of(BOX), seed)
        return set(simulator.collect(lambda rows: np.zeros(4, int), 15).obs.ravel())

    assert len(starts(0)) == 12 and starts(0) == starts(0) and not starts(0) & starts(1)


def test_copies_that_cannot_be_made_distinct_are_refused():
    with pytest.raises(GpilError, match="same episodes whatever its seed"):
        make_env(registered(Stubborn), 4)


def plan(task, **options):
    return make_plan(TrainConfig(task=task, dataset=write_walks(f"walks{next(NAMES)}-v0"), **options)).recipe


def test_copies_fit_in_memory(monkeypatch):
    class Large(Walk):
        def __init__(self):
            super().__init__()
            self.ballast = np.ones(2**27, np.uint8)

    monkeypatch.setattr(make, "free_memory", lambda: 2**31)  # 40% of which holds six copies
    task = registered(Large)
    recipe = plan(task)
    assert (recipe.ppo.envs, recipe.ppo.rollout_steps, recipe.eval_envs) == (4, 512, 4)
    with pytest.raises(GpilError, match=r"64 copies of \S+ need [78]\.\d GiB"):
        make_env(task, 64)


def test_a_slow_simulator_gets_few_copies_unless_the_user_says_otherwise():
    class Slow(Walk):
        def step(self, action):
            time.sleep(0.001)
            return super().step(action)

    assert plan(registered(Slow)).ppo.envs == 8
    assert plan(registered(Slow), set=("ppo.envs=32",)).ppo.envs == 32


def test_long_episodes_end_within_the_budget():
    assert plan(register(limit=2000), steps=40_000).ppo.envs == 4
    assert plan(register(limit=20_000)).steps == 2_000_000


@pytest.mark.parametrize("written", [["ends_at=3", "flag=None"], ['{"ends_at": 3, "flag": null}']])
def test_arguments_and_a_time_limit_reach_training_and_a_later_evaluation(written, capsys):
    options = ["--dataset", write_walks(), "--out", "run", "--max-episode-steps", "2", *QUICK]
    task = register(limit=None)
    assert main(["train", task, "--env-kwargs", *written, *options]) == 0
    assert main(["eval", "run", "--no-video"]) == 0
    assert capsys.readouterr().out.count("Mean return -2.0 over 20 episodes; the task has no success") == 2
    assert main(["train", task, "--resume", *options]) == 1
    assert "its env_kwargs is {'ends_at': 3, 'flag': None}, not {}" in capsys.readouterr().err


def test_an_environment_that_renders_is_filmed_and_one_that_does_not_loses_nothing(capsys):
    options = ["--dataset", write_walks(), *QUICK, "--video"]
    assert main(["train", registered("own_envs:Drawn"), "--out", "drawn", *options]) == 0
    with Image.open("drawn/video.gif") as video:
        video.seek(video.n_frames - 1)
        assert video.size == (3 * 384, 192) and video.convert("L").getpixel((0, 0)) == pytest.approx(
            150, abs=9
        )
    assert main(["train", register(), "--out", "plain", *options]) == 0
    assert "No video" in capsys.readouterr().err and Path("plain/result.json").exists()
