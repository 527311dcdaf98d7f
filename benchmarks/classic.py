"""Train with every default on 50 scripted demos of one of Gymnasium's own tasks. No action is kept.

python benchmarks/classic.py Acrobot-v1|MountainCar-v0|MountainCarContinuous-v0 SEED [ABLATION...]
"""

import sys

import gymnasium as gym
import numpy as np

from gpil_data import Episode, write_dataset
from gpil_data.store import exists
from gpil_rl import TrainConfig, train

# Each pushes the way that it is already moving.
EXPERTS = {
    "Acrobot-v1": lambda obs: 2 if obs[5] > 0 else 0,
    "MountainCar-v0": lambda obs: 2 if obs[1] > 0 else 0,
    "MountainCarContinuous-v0": lambda obs: np.float32([1 if obs[1] > 0 else -1]),
}


def demos(env, expert):
    """The episodes that reach the task's end, each with its return."""
    for seed in range(10**6, 10**6 + 50):
        states, total, terminated, truncated = [env.reset(seed=seed)[0]], 0.0, False, False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(expert(states[-1]))
            states.append(obs)
            total += float(reward)
        if terminated:
            yield Episode(np.stack(states)), total


def run(task, seed, **options):
    env, dataset = gym.make(task), f"classic/{task}"
    episodes, returns = zip(*demos(env, EXPERTS[task]), strict=True)
    if not exists(dataset):
        write_dataset(dataset, episodes, env.observation_space)
    result = train(TrainConfig(task=task, dataset=dataset, seed=seed, video=False, **options))
    return result | {"expert_return": float(np.mean(returns))}


if __name__ == "__main__":
    found = run(sys.argv[1], int(sys.argv[2]), ablation=tuple(sys.argv[3:]))
    print(f"mean return {found['mean_return']:.1f}, and the expert's {found['expert_return']:.1f}")
