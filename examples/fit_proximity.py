"""Fit a proximity ensemble to the dataset of build_dataset.py with your own Trainer."""

import pytorch_lightning as pl

from gpil_models import DemoDataModule, ProximityEnsemble, save_reward

demos = DemoDataModule("mine/rooms-v0")
model = ProximityEnsemble(demos.profile)
pl.Trainer(max_epochs=20).fit(model, demos)
save_reward(model, "rooms-reward")
