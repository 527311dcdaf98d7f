"""Record 50 demos of MountainCarContinuous, a task that gpil-plus was not tuned on. No action is kept."""

import gymnasium as gym
import numpy as np

from gpil_data import Episode, write_dataset

env, episodes, returns = gym.make("MountainCarContinuous-v0"), [], []
for seed in range(50):
    states, total, arrived = [env.reset(seed=seed)[0]], 0.0, False
    while not arrived:  # push the way the car is rolling
        obs, reward, arrived, _, _ = env.step(np.array([1.0 if states[-1][1] > 0 else -1.0], np.float32))
        states.append(obs)
        total += float(reward)
    episodes.append(Episode(np.stack(states)))
    returns.append(total)
print(
    write_dataset("car/expert-v0", episodes, env.observation_space).id, f"mean return {np.mean(returns):.1f}"
)
