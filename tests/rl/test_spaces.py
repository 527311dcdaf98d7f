"""Spaces beyond a float32 Box: what the environment is given, and what the models are."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from own_envs import Walk, write_walks
from sled import Sled, demos, registered, result, stored, train

from gpil_data import Episode, GpilError, import_arrays, load_demos, read_episodes, write_dataset
from gpil_data.layout import Layout
from gpil_data.store import write_derived
from gpil_models import DemoDataModule, ProximityEnsemble, load_reward, save_reward
from gpil_models.data.demos import DemoProfile
from gpil_models.rewards.saving import load_tensors, save_tensors
from gpil_models.trainer import pretrain
from gpil_rl import ProximityReward, load_policy
from gpil_rl.cli import main
from gpil_rl.envs.spaces import Actions, check_observations

ACTIONS = [
    Box(-3, 7, (2,), np.int16),
    Box(-0.3, 0.1, (2, 2), np.float64),
    Box(-0.3, 0.1, (2,), np.float16),
    MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 0]]),
    MultiDiscrete([9, 9, 9]),
    MultiBinary(3),
    MultiBinary(12),
    Tuple([Discrete(3, start=1), Box(0, 5, (2,))]),
    Dict(turn=Discrete(3), grip=Tuple([MultiBinary(2), Discrete(2)])),
]


@pytest.mark.parametrize("space", ACTIONS, ids=str)
def test_every_action_lies_in_the_space(space):
    actions = Actions.of(space)
    drawn = actions.random(500, np.random.default_rng(0)) * (1 if actions.discrete else 3)
    assert batch_space(space, 500).contains(actions.for_env(drawn))


@pytest.mark.parametrize("space", [space for space in ACTIONS if space.shape and not isinstance(space, Box)])
def test_an_experts_choices_can_be_taken_again(space):
    shown, actions = batch_space(space, 50), Actions.of(space)
    shown.seed(0)
    taken = shown.sample()
    assert np.array_equal(actions.for_env(actions.from_env(taken.reshape(50, -1))), taken)


@pytest.mark.parametrize(
    ("space", "moves"),
    [
        (MultiDiscrete([3, 2]), lambda action: action[0] == 1),
        (MultiBinary(9), lambda action: action[4]),
        (Tuple([Box(-1, 1, (1,)), Discrete(3)]), lambda action: action[1] == 1),
        (Box(-2, 2, (1,), np.int64), lambda action: action[0] > 0),
    ],
)
def test_such_actions_are_learned(space, moves):
    class Driven(Walk):
        action_space = space

        def step(self, action):
            assert space.contains(action)
            return super().step(moves(action))

    settings = ["cloning.first_updates=100", "cloning.clone_updates=100"]
    assert train(registered(Driven, limit=3), write_walks(), *settings) == 0
    assert result()["success_rate"] >= 0.8  # random actions reach an eighth at most


def test_an_experts_joint_actions_are_cloned():
    class Driven(Walk):
        action_space = MultiDiscrete([3, 4])

        def step(self, action):
            return super().step(action.tolist() == [2, 1])

    dataset = import_arrays("joint-v0", [np.arange(4.0)[:, None]] * 9, [np.array([[2, 1]] * 3)] * 9).info.id
    assert train(registered(Driven, limit=3), dataset, "bc.epochs=40", "bc.lr=0.05", "--method", "bc") == 0
    assert result()["success_rate"] >= 0.8


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize(
    ("space", "show"),
    [
        (MultiDiscrete([9, 2]), lambda x: np.array([x, x % 2])),
        (MultiBinary(4), lambda x: (np.arange(4) < x).astype(np.int8)),
        (Tuple([Discrete(9), Box(0, 9, (1,))]), lambda x: (x, np.array([x / 2], np.float32))),
    ],
)
def test_such_observations_are_learned_from(space, show, as_table):
    class Seen(Walk):
        def __init__(self):
            super().__init__()
            self.observation_space = space

        def show(self):
            return show(self.x)

    batch = concatenate(space, [show(x) for x in range(4)], create_empty_array(space, 4))
    if as_table:
        dataset = stored([np.array([np.hstack(show(x)) for x in range(4)])] * 9)
    else:
        dataset = write_dataset("seen-v0", [Episode(batch)] * 9, space).id
    assert train(registered(Seen, limit=3), dataset, "cloning.first_updates=100") == 0
    assert result()["success_rate"] >= 0.7
    assert load_policy("run")(batch).shape == (4,)


def test_a_dataset_of_tuples_can_be_copied():
    space, obs = Tuple([Discrete(9), Box(0, 9, (1,))]), (np.arange(3), np.ones((3, 1), np.float32))
    parent = write_dataset("pairs-v0", [Episode(obs)], space)
    write_derived("copy-v0", read_episodes(parent.id), parent, {})
    assert np.array_equal(load_demos("copy-v0").rows, Layout.of(space).pack(obs))


def test_map_coordinates_keep_their_digits_and_their_goal():
    offset = np.array([7.1e5, 4.3e6, 7.1e5, 4.3e6, 0, 0])

    class Mapped(Sled):
        def show(self):
            return self.state + offset

    episodes = [rows + offset for rows in demos()]
    loaded = load_demos(dataset := stored(episodes))
    assert np.abs(loaded.rows + loaded.layout.origin - np.concatenate(episodes)).max() < 1e-4
    assert not load_demos(stored()).layout.origins
    assert train(registered(Mapped), dataset, "--archive") == 0
    model = load_reward("run")
    assert [(term.achieved, term.desired) for term in model.profile.goal.terms] == [(2, 0), (3, 1)]
    assert model.profile.layout == load_policy("run").policy.spec.layout == loaded.layout

    shift = np.array([900, 0, 900, 0, 0, 0])
    moved = load_demos(elsewhere := stored([rows + shift for rows in episodes]))
    assert moved.layout != loaded.layout
    assert np.allclose(moved.measured_as(loaded.layout).rows, loaded.rows + shift, atol=1e-3)
    with pytest.raises(GpilError, match="different origins"):
        pretrain(model, DemoDataModule(moved), 1, 0, "cpu")
    assert main(["finetune", "run", "run", "--out", "tuned", "--dataset", elsewhere]) == 0


@pytest.mark.parametrize("earlier_format", [False, True])
def test_a_reward_for_bytes_refuses_fractions(earlier_format, capsys, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 16, 20, 3), dtype=np.uint8)
    model = ProximityEnsemble(DemoProfile(Layout.of(Box(0, 255, (16, 20, 3), np.uint8)), None, 2.0, 2))
    model.encoder.part0.standardiser.mean.fill_(127)
    save_reward(model, tmp_path)
    if earlier_format:
        tensors, description = load_tensors(tmp_path / "reward.safetensors")
        del description["profile"]["layout"]["parts"][0]["dtype"]
        save_tensors(tmp_path / "reward.safetensors", tensors, description)
    model = load_reward(tmp_path)
    assert np.array_equal(model.proximity(pixels), model.proximity(pixels.astype(float)))
    for scaled in pixels / 255, pixels / 16 - 8:
        with pytest.raises(GpilError, match="expected uint8 images"):
            model.proximity(scaled)
    assert main(["score", str(tmp_path), stored([pixels / 255])]) == 1
    assert "images are float64, but the reward's are uint8" in capsys.readouterr().err
    camera = gym.Wrapper(Walk())
    camera.observation_space = Box(0, 1, (16, 20, 3))
    with pytest.raises(GpilError, match="images are float32"):
        ProximityReward(camera, model)


def test_a_tuple_of_another_size_is_refused():
    check = partial(check_observations, name="it", layout=Layout.of(Box(0, 1, (3,))), other="the table")
    check(Tuple([Discrete(5), Box(0, 1, (2,))]))
    with pytest.raises(GpilError, match=r"are \(2,\), but the table's are \(3,\)"):
        check(Tuple([Discrete(5), Discrete(5)]))
