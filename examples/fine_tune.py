"""Fine-tune the ensemble of fit_proximity.py online, while PPO learns from its reward."""

import gymnasium as gym
import pytorch_lightning as pl

from gpil_models import DemoDataModule, RolloutDataModule, load_reward
from gpil_rl import FinalPolicy, Learner, evaluate

demos = DemoDataModule("mine/rooms-v0")
learner = Learner(gym.make_vec("gpil/Navigation-v0", 64), demos, steps=50_000, success_signal=True)
trainer = pl.Trainer(max_epochs=-1, devices=1, callbacks=[pl.callbacks.ModelCheckpoint(every_n_epochs=10)])
trainer.fit(load_reward("rooms-reward"), RolloutDataModule(learner, demos))
scores = evaluate(FinalPolicy(learner.policy), "navigation")
print(scores)
