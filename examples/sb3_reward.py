"""Train Stable-Baselines3's PPO on a saved proximity reward, with no success signal.

It needs `pip install stable-baselines3`. With --untrained, the reward is a control that saw no gradient.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gpil_data import build_dataset, list_datasets, make_task
from gpil_rl import ProximityReward, pretrain_folder

DEMOS = "gpil/maze2d/coverage100-v0"

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=60_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--untrained", action="store_true")
args = parser.parse_args()
torch.set_num_threads(1)  # networks this small run faster on one

if DEMOS not in list_datasets():
    build_dataset("maze2d")

with tempfile.TemporaryDirectory() as folder:
    changes = ["pretrain_epochs=0", "pretrain_updates=0"] if args.untrained else []
    pretrain_folder(DEMOS, Path(folder), seed=args.seed, changes=changes)  # as `gpil pretrain` does
    envs = DummyVecEnv([lambda: ProximityReward(gym.make("gpil/Maze2D-v0"), folder)] * 16)

# The rewards are small, so they are scaled. The wrapper sits inside, where observations are still raw.
envs = VecNormalize(envs, gamma=0.95)
agent = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, learning_rate=1e-3, gamma=0.95, seed=args.seed)
agent.learn(args.steps)

test = make_task("maze2d", 200)
obs, _ = test.reset(seed=1_000_000 + args.seed)
for _ in range(test.horizon):
    obs, _, _, _, info = test.step(agent.predict(envs.normalize_obs(obs), deterministic=True)[0])
print(f"Success {info['is_success'].mean():.1%} over 200 episodes, success signal off")
