"""The paper's equations on hand-worked numbers, and the ensemble under a user's own Trainer."""

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_lightning.loggers import CSVLogger

from gpil_data import Demos, GpilError
from gpil_data.layout import Layout
from gpil_models import (
    DemoConfig,
    DemoDataModule,
    OnlineConfig,
    ProximityConfig,
    ProximityEnsemble,
    RolloutDataModule,
    load_reward,
    save_reward,
)
from gpil_models.rewards.proximity import proximity_reward
from gpil_rl import CloningConfig, Learner, PpoConfig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LINE = gym.spaces.Box(-9, 9, (1,))


def demos_of(space, obs, lengths, **config):
    layout = Layout.of(space)
    demos = Demos(layout=layout, rows=layout.pack(obs), lengths=np.array(lengths))
    return DemoDataModule(demos, DemoConfig(**config))


def constant_members(outputs, **config):
    """An ensemble whose member k predicts `outputs[k]` everywhere."""
    profile = demos_of(LINE, [[0], [1], [2]], [2], infer_goal=False).profile
    model = ProximityEnsemble(profile, ProximityConfig(members=len(outputs), **config))
    model.members.layers[-1].weight.data.zero_()
    model.members.layers[-1].bias.data[:, 0, 0] = torch.tensor(outputs)
    return model


def quiet(**options):
    return pl.Trainer(
        **{"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, **options}
    )


def test_labels_count_back_from_the_goal():
    steps = torch.tensor([3.0, 1, 0])
    assert constant_members([0], delta=0.5).label(steps).tolist() == [0.125, 0.5, 1]
    assert constant_members([0], labels="linear", slope=0.5).label(steps).tolist() == [0, 0.5, 1]


def test_the_papers_loss_adds_a_demo_term_and_a_learner_term():
    model = constant_members([0.0, 0.5], delta=0.5, expectile=0.5)
    batch = {"obs": torch.zeros(2, 1), "steps_left": torch.tensor([1.0, 0])}
    demo_term = (0.25 + 1 + 0 + 0.25) / 4
    assert model.loss(batch).item() == demo_term
    batch |= {"agent_obs": torch.zeros(2, 1), "agent_steps": torch.full((2,), torch.inf)}
    assert model.loss(batch).item() == demo_term + 0.25 / 2


def test_the_mean_is_clipped_and_the_uncertainty_is_not():
    model = constant_members([1.0, 2.0, 3.0], uncertainty=0.25)
    assert model.proximity([[0]]).tolist() == [1]
    assert model.uncertainty([[0]]).tolist() == [1]
    assert model.reward([[0]], [[1]]).tolist() == [-0.25]


@pytest.mark.parametrize(
    ("form", "expected"), [("difference", 0.5), ("absolute", 0.75), ("log-odds", np.log(3))]
)
def test_reward_forms(form, expected):
    config = ProximityConfig(form=form, uncertainty=0.1, step_cost=0.01)
    reward = proximity_reward(np.array(0.25), np.array(0.75), np.array(2.0), config)
    assert reward == pytest.approx(expected - 0.21)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.floats(-3, 3), min_size=2, max_size=20))
def test_rewards_sum_to_the_last_proximity_less_the_first(path):
    torch.manual_seed(0)
    model, obs = constant_members([0.5, 0.5], uncertainty=0, step_cost=0), np.array(path)[:, None]
    model.members.layers[-1].weight.data.normal_()
    first, last = model.proximity(obs[[0, -1]])
    assert model.reward(obs[:-1], obs[1:]).sum() == pytest.approx(last - first, abs=1e-5)


def test_validation_holds_out_whole_episodes():
    episode = np.repeat(np.arange(10.0), 4)[:, None]
    data = demos_of(LINE, episode, [3] * 10, validation=0.3, batch_size=5)
    trained, held_out = (
        torch.cat([batch["obs"][:, 0] for batch in loader]).tolist()
        for loader in (data.train_dataloader(), data.val_dataloader())
    )
    assert sorted(trained + held_out) == episode[:, 0].tolist()
    assert len(set(held_out)) == 3
    assert not set(trained) & set(held_out)


def moving_dot(kind):
    """A space, and the nine observations of a dot that crosses it."""
    place = np.arange(9)
    if kind == "grid":
        obs = np.zeros((9, 2, 9, 9), np.uint8)
        obs[place, 0, place, 4] = 1
        return gym.spaces.Box(0, 1, (2, 9, 9), np.uint8), obs
    image = np.zeros((9, 18, 18, 3), np.uint8)
    image[place, 2 * place] = 255
    pixels = gym.spaces.Box(0, 255, (18, 18, 3), np.uint8)
    if kind == "dict":
        return gym.spaces.Dict(camera=pixels, cell=gym.spaces.Discrete(9)), {"camera": image, "cell": place}
    return (pixels, image) if kind == "image" else (LINE, place[:, None])


@pytest.mark.parametrize("kind", ["vector", "grid", "image", "dict"])
def test_each_kind_of_observation_is_learned_and_reloads_unchanged(kind):
    torch.manual_seed(0)
    space, obs = moving_dot(kind)
    data = demos_of(space, obs, [8], entities=False, infer_goal=False)
    model = ProximityEnsemble(data.profile, ProximityConfig(members=2, delta=0.8, lr=3e-3))
    quiet(max_epochs=100).fit(model, data)
    np.testing.assert_allclose(model.proximity(obs), 0.8 ** np.arange(8, -1, -1), atol=0.08)
    save_reward(model, "saved")
    assert np.array_equal(load_reward("saved").proximity(obs), model.proximity(obs))


def test_a_users_own_encoder_is_trained_and_asked_for_on_loading():
    data, encoder = demos_of(*moving_dot("vector"), [8]), torch.nn.Linear(1, 3)
    before = encoder.weight.clone()
    model = ProximityEnsemble(data.profile, encoder=encoder)
    quiet(max_epochs=2).fit(model, data)
    assert not torch.equal(encoder.weight, before)
    save_reward(model, "saved")
    with pytest.raises(GpilError, match="encoder"):
        load_reward("saved")
    assert load_reward("saved", torch.nn.Linear(1, 3)).uncertainty([[1]]) == model.uncertainty([[1]])


def test_a_users_trainer_logs_and_checkpoints_both_phases():
    data = DemoDataModule(toy.write_demos("toy/good-v0"))
    model = ProximityEnsemble(data.profile)
    best = pl.callbacks.ModelCheckpoint(monitor="val_loss")
    quiet(max_epochs=2, enable_checkpointing=True, callbacks=[best]).fit(model, data)
    model = ProximityEnsemble.load_from_checkpoint(best.best_model_path, weights_only=True)

    options = {"ppo": PpoConfig(rollout_steps=25, epochs=1), "cloning": CloningConfig(explore_steps=0)}
    learner = Learner(toy.Point(8, max_episode_steps=20, autoreset_mode="SameStep"), data, 600, **options)
    rounds, logger = [], CSVLogger("logs")
    note = pl.callbacks.LambdaCallback(
        on_train_epoch_end=lambda *_: rounds.append(online.metrics["env_steps"])
    )
    online = RolloutDataModule(learner, data, OnlineConfig(updates=2, batch_size=8))
    quiet(max_epochs=-1, logger=logger, callbacks=[note]).fit(model, online)
    assert rounds == [200, 400, 600]
    assert {"reward", "env_steps", "reward_loss"} <= set(logger.experiment.metrics_keys)
