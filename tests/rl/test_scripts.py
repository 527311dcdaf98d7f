"""The online phase under a user's own Trainer, and a user's own parts."""

import csv
import logging
import re
import sys
import types
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import toy
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from tiny import SETTINGS, TD3
from torch.utils.data import DataLoader

from gpil_data import GpilError, build_dataset
from gpil_models import (
    DemoConfig,
    DemoDataModule,
    OnlineConfig,
    ProximityEnsemble,
    RolloutDataModule,
    load_reward,
)
from gpil_models.rewards.base import warn_of_other_lightning
from gpil_models.rewards.support import SupportEnsemble
from gpil_rl import (
    CloningConfig,
    Learner,
    Plugins,
    PolicyConfig,
    PpoConfig,
    TrainConfig,
    assemble,
    load_policy,
    train,
)
from gpil_rl.presets import resolve

pytestmark = pytest.mark.filterwarnings("ignore")
both_learners = pytest.mark.parametrize("learner", [(), TD3], ids=["ppo", "td3"])
STOPS = ("epoch=0", "epoch=2", "step=3", "step=6", "step=9", "after5", "after6")
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 4)).astype(np.float32)


def trainer(*callbacks, **options):
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"max_epochs": -1, "accelerator": "cpu", "enable_checkpointing": saves}
    return pl.Trainer(callbacks=list(callbacks), **(quiet | usual | options))


def weights(*modules):
    return torch.cat([x.flatten().float() for module in modules for x in module.state_dict().values()])


@pytest.fixture
def config(point):
    options = {"task": point, "dataset": build_dataset(point, episodes=10).id, "threads": 1, "video": False}
    return lambda *changes, **more: TrainConfig(
        set=(*SETTINGS, *changes), **(options | {"steps": 300} | more)
    )


@pytest.fixture
def parts(config):
    with assemble(config()) as parts:
        yield parts


def script(demos, seed=0, steps=416, envs=4):
    """The README's script on Navigation, made small. Its learner collects a round ahead, in a thread."""
    torch.manual_seed(seed)
    env = gym.make_vec("gpil/Navigation-v0", envs)
    env.thread_safe = True
    few = {"first_updates": 2, "updates": 2, "clone_updates": 2, "batch_size": 16}
    cloning = CloningConfig(explore_steps=32, hidden=(8,), linear=False, **few)
    settings = {
        "policy": PolicyConfig(hidden=(8,)),
        "ppo": PpoConfig(epochs=1, minibatches=1),
        "cloning": cloning,
    }
    learner = Learner(env, demos, steps, seed=seed, threads=2, **settings)
    online = RolloutDataModule(
        learner, demos, OnlineConfig(updates=3, batch_size=8, buffer=200, shortcuts=8), seed
    )
    return ProximityEnsemble(demos.profile, {"hidden": (8,)}), online


def test_a_script_resumes_to_the_same_weights_wherever_it_was_stopped():
    demos = DemoDataModule(build_dataset("navigation", episodes=10).id, DemoConfig(check_fit=False))
    model, online = script(demos)
    every = {"save_top_k": -1, "dirpath": "saved"}
    trainer(
        ModelCheckpoint(filename="{epoch}", **every),
        ModelCheckpoint(filename="{step}", every_n_train_steps=3, **every),
    ).fit(model, online)
    whole = weights(model, online.source.policy)

    for steps in (5, 6):  # in mid-round and at a round's end
        stopped = trainer(max_steps=steps)
        stopped.fit(*script(demos))
        stopped.save_checkpoint(f"saved/after{steps}.ckpt")
    # Lightning resumes in another way when it counts steps.
    for name, most in zip(STOPS, cycle([-1, 99]), strict=False):
        model, online = script(demos, seed=1)
        trainer(max_steps=most).fit(model, online, ckpt_path=f"saved/{name}.ckpt")
        assert torch.equal(weights(model, online.source.policy), whole), name

    model, online = script(demos, steps=544)
    trainer().fit(model, online, ckpt_path="saved/epoch=2.ckpt")
    assert online.metrics["env_steps"] == 544
    with pytest.raises(GpilError, match="number of environments is 4, not 2"):
        trainer().fit(*script(demos, envs=2), ckpt_path="saved/epoch=0.ckpt")


@both_learners
def test_assembled_parts_end_as_the_command_does_also_when_resumed(config, learner):
    train(config(*learner, out=Path("run")))
    commands = weights(load_reward("run"), load_policy("run").policy)
    with assemble(config(*learner)) as parts:
        trainer(ModelCheckpoint(".", "{step}", every_n_train_steps=3, save_top_k=-1)).fit(
            parts.model, parts.online
        )
    assert torch.equal(weights(parts.model, parts.policy), commands)
    with assemble(config(*learner), pretrain=False) as parts:
        trainer().fit(parts.model, parts.online, ckpt_path="step=3.ckpt")
    assert torch.equal(weights(parts.model, parts.policy), commands)
    assert type(parts.model).load_from_checkpoint("step=3.ckpt").proximity(STATES).shape == (20,)


def test_a_script_by_hand_ends_as_the_command_does_with_the_same_settings(config, point):
    train(asked := config(out=Path("run")))
    recipe, demos = resolve(point, "gpil-plus", changes=asked.set), DemoDataModule(asked.dataset)
    torch.manual_seed(0)
    model = ProximityEnsemble(demos.profile, recipe.proximity)
    sections = {"policy": recipe.policy, "ppo": recipe.ppo, "cloning": recipe.cloning}
    env = toy.Point(2, max_episode_steps=20, autoreset_mode="SameStep")
    learner = Learner(env, demos, asked.steps, success_signal=True, **sections)
    trainer(max_epochs=recipe.pretrain_epochs).fit(model, demos)
    trainer().fit(model, RolloutDataModule(learner, demos, recipe.online))
    assert torch.equal(weights(model, learner.policy), weights(load_reward("run"), load_policy("run").policy))


def test_a_scripts_default_settings_are_the_commands(point):
    demos, recipe = DemoDataModule(toy.write_demos("toy/good-v0")), resolve(point, "gpil-plus")
    learner = Learner(toy.Point(16, max_episode_steps=20), demos, 10_000)
    assert learner.ppo.config == replace(recipe.ppo, rollout_steps=128)  # in rounds of the same size
    assert (learner.policy.spec.config, learner.cloning) == (recipe.policy, recipe.cloning)
    assert (demos.config, RolloutDataModule(learner, demos).config) == (recipe.demos, recipe.online)
    assert ProximityEnsemble(demos.profile).config == replace(recipe.proximity, members=5)


def test_callbacks_and_loggers_see_the_learners_metrics(parts):
    best, logger = ModelCheckpoint("saved", monitor="env_steps", mode="max"), CSVLogger("logs")
    stop = EarlyStopping("env_steps", mode="max", stopping_threshold=200)
    light = ModelCheckpoint("light", save_weights_only=True)
    trainer(best, light, stop, logger=logger).fit(parts.model, parts.online)
    rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
    assert [float(row["env_steps"]) for row in rows] == [100, 160, 220]
    assert all(rows[-1][name] for name in ("success", "return", "reward", "reward_loss", "value_loss"))
    loaded = ProximityEnsemble.load_from_checkpoint(best.best_model_path)
    assert best.best_model_score == 220 and torch.equal(weights(loaded), weights(parts.model))
    assert "gpil" not in torch.load(light.best_model_path)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_validate_and_predict(parts, precision):
    model, demos, fit = parts.model, parts.online.demos, trainer(precision=precision)
    (batch,) = demos.val_dataloader()
    (scores,) = fit.validate(model, demos, verbose=False)
    assert scores["val_loss"] == pytest.approx(model.loss(batch).item(), rel=0.05)
    np.testing.assert_array_equal(torch.cat(fit.predict(model, demos)), model.proximity(demos.demos.rows))
    own = torch.cat(fit.predict(model, DataLoader(STATES, batch_size=10)))
    np.testing.assert_allclose(own, model.proximity(STATES), atol=1e-6)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_precision_and_clipping_apply_to_the_rewards_steps(parts, precision):
    model, norms, types = parts.model, [], set()
    model.members.register_forward_hook(lambda _, __, out: types.add((out.requires_grad, out.dtype)))
    model.optimizer.register_step_post_hook(
        lambda *_: norms.append(torch.nn.utils.get_total_norm(x.grad for x in model.parameters()).item())
    )
    parts.online.experience.patience = 0  # so that the first round has something to fit
    trainer(precision=precision, gradient_clip_val=1e-3, max_epochs=2).fit(model, parts.online)
    assert norms == pytest.approx([1e-3] * 4, rel=0.01)
    assert {(True, torch.bfloat16 if "16" in precision else torch.float32), (False, torch.float32)} <= types


def test_a_trainer_that_cuts_epochs_short_changes_no_round(config):
    ends = []
    for options in ({}, {"limit_train_batches": 1}):
        with assemble(config()) as parts:
            trainer(**options).fit(parts.model, parts.online)
        ends.append(weights(parts.model, parts.policy))
    assert torch.equal(*ends)


def test_what_cannot_work_is_refused_in_a_line(parts, config, monkeypatch):
    model, online = parts.model, parts.online
    pretraining = trainer(max_epochs=1)
    pretraining.fit(model, online.demos)
    pretraining.save_checkpoint("offline.ckpt")

    with monkeypatch.context() as patch, pytest.raises(GpilError, match="pass devices=1"):
        patch.setattr(pl.Trainer, "world_size", 2)
        trainer().fit(model, online)
    for attempt, cause in [
        (lambda: trainer().fit(model, online, ckpt_path="offline.ckpt"), "holds no learner"),
        (lambda: trainer(precision="64-true").fit(model, online), "pass precision='32-true'"),
        (lambda: trainer(precision="bf16-true").fit(model, online.demos), "pass precision='32-true'"),
        (lambda: trainer().validate(model, online), "pass the DemoDataModule"),
        (lambda: trainer().fit(model, online.train_dataloader()), "the data module, not its loader"),
        (lambda: assemble(config(patience=2)).__enter__(), "takes no `patience`"),
        (lambda: assemble(config(method="gaifo")).__enter__(), "call train"),
    ]:
        with pytest.raises(GpilError, match=cause):
            attempt()
    assert next(model.parameters()).dtype == torch.float32


def test_a_script_that_imports_the_other_lightning_is_told_the_cause(parts, monkeypatch, caplog):
    warn_of_other_lightning.cache_clear()
    monkeypatch.setitem(sys.modules, "lightning.pytorch", types.ModuleType("lightning.pytorch"))
    ProximityEnsemble(parts.model.profile), ProximityEnsemble(parts.model.profile)
    ((_, level, line),) = caplog.record_tuples
    assert level == logging.WARNING and "import pytorch_lightning as pl" in line


class Doubled(ProximityEnsemble):
    def form(self, before, after, uncertainty):
        return 2 * after + 5


class Attentive(Learner):
    given = []

    def learn(self, rollout, rewards, shortcuts=None):
        self.given.append(rewards)
        return super().learn(rollout, rewards, shortcuts)


def test_a_scripts_own_encoder_reward_form_and_learner_plug_in(config):
    encoder = torch.nn.Linear(4, 5)
    before, plugins = weights(encoder), Plugins(encoder=encoder, reward=Doubled, learner=Attentive)
    result = train(config(out=Path("run")), plugins=plugins)
    assert result["plugins"] == {"encoder": "Linear", "reward": "Doubled", "learner": "Attentive"}
    assert not torch.equal(weights(encoder), before)
    assert len(Attentive.given) == 5 and min(x.min() for x in Attentive.given) >= 5

    with pytest.raises(GpilError, match="kind=Doubled"):  # rather than score in another way
        load_reward("run", torch.nn.Linear(4, 5))
    loaded = load_reward("run", torch.nn.Linear(4, 5), Doubled)
    np.testing.assert_allclose(loaded.reward(STATES, STATES), 2 * loaded.proximity(STATES) + 5, rtol=1e-6)
    assert train(config(out=Path("run"), resume=True, steps=360), plugins=plugins)["env_steps"] == 360
    assert train(config(reward=Path("run")), plugins=plugins)["from_reward"] == "run"
    with pytest.raises(GpilError, match="holds another run: its plugins"):
        train(config(out=Path("run"), resume=True, steps=420))


def test_the_manuals_scripts_run(config, monkeypatch):
    """As they are printed, but on the toy task and with small settings."""
    monkeypatch.setattr("gpil_rl.TrainConfig", lambda **_: config())
    page = (Path(__file__).parents[2] / "docs/scripts.md").read_text()
    assembling, resuming, plugging = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(assembling, names := {"config": config(steps=360)})
    names["trainer"].save_checkpoint("saved/latest.ckpt")
    exec(resuming, names)
    assert names["parts"].online.metrics["env_steps"] == 360
    exec(plugging, names)
    assert not names["reward"].reward(STATES, STATES).any() and load_policy("models")(STATES).shape == (20, 2)


def test_a_plug_in_that_would_be_ignored_is_refused(config):
    class Formed(SupportEnsemble):
        form = Doubled.form

    with pytest.raises(GpilError, match="would ignore your reward's form"):
        train(config(*TD3), plugins=Plugins(reward=Formed))
    with pytest.raises(GpilError, match="no place for a plug-in reward"):
        train(config(method="gaifo"), plugins=Plugins(reward=Doubled))
