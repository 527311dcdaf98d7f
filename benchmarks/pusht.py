"""Train on the 206 human Push-T demos of Diffusion Policy (Chi et al., 2023), without their actions.

python benchmarks/pusht.py REPLAY_BUFFER.zarr SEED [default|untrained|cloning]

An episode's score is its best coverage, as a share of the 95% that solves it.
"""

import sys

import gymnasium as gym
import numpy as np

from gpil_data import import_dataset
from gpil_data.store import exists
from gpil_rl import TrainConfig, load_policy, train

TASK, DATASET, EPISODES = "gym_pusht/PushT-v0", "pusht/human-v0", 200
VARIANTS = {
    "default": {},
    "untrained": {"ablation": ("untrained",)},
    "cloning": {"set": ("flow.updates_per_step=0",)},
}


def best_coverage(policy, seed, count=25):
    """`[count]`, over one episode in each of so many environments."""
    envs = gym.make_vec(f"gym_pusht:{TASK}", count, "sync", obs_type="state")
    obs, best, playing = envs.reset(seed=seed)[0], np.zeros(count), np.ones(count, bool)
    while playing.any():
        obs, rewards, terminated, truncated, _ = envs.step(policy(obs))
        best = np.where(playing, np.maximum(best, rewards), best)
        playing &= ~(terminated | truncated)
    return best


def run(path, seed, variant="default", **options):
    if not exists(DATASET):
        import_dataset(path, DATASET, keys=("state",), actions=False)
    options = {"steps": 300_000, "success_signal": False, "video": False} | VARIANTS[variant] | options
    options["set"] = ("eval_episodes=8", *options.get("set", ()))  # the scores below take its place
    result = train(
        TrainConfig(task=TASK, dataset=DATASET, env_kwargs=("obs_type=state",), seed=seed, **options)
    )
    firsts = range(2_000_000 + 1000 * seed, 2_000_000 + 1000 * seed + EPISODES, 25)
    scores = np.concatenate([best_coverage(load_policy(result["folder"]), first) for first in firsts])
    return result | {"score": float(scores.mean()), "solved": float((scores == 1).mean())}


if __name__ == "__main__":
    found = run(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    print(found["score"], found["solved"])
