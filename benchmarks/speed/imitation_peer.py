"""Time `imitation`'s state-only GAIL with the paper's networks and PPO schedule. It runs in its own .venv.

Prints a JSON object of steps per second for each kind of vector environment.
"""

import json
import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

ENVS, DEMO_STEPS, BATCH = 32, 20_000, 128
SECONDS = 5
# task: (the stock environment, its horizon, steps per environment and round)
STOCK = {
    "maze2d": ("PointMaze_Medium-v3", 400, 128),
    "ant-reach": ("Ant-v4", 50, 500),
    "fetch-pick": ("FetchPickAndPlace-v2", 50, 128),
    "hand-rotate": ("HandManipulateBlockRotateZ-v1", 50, 128),
}
KINDS = {"in-process": DummyVecEnv, "subprocess": partial(SubprocVecEnv, start_method="fork")}


def make(task: str) -> gym.Env:
    name, horizon, _ = STOCK[task]
    if task != "ant-reach":
        return gym.wrappers.FlattenObservation(gym.make(name, max_episode_steps=horizon))
    env = gym.make(name, max_episode_steps=horizon, terminate_when_unhealthy=False, use_contact_forces=True)
    env.unwrapped.model.opt.timestep = 0.02
    return env


def trainer(task: str, kind: str, logs: str) -> GAIL:
    env = VecNormalize(KINDS[kind]([partial(make, task)] * ENVS), norm_reward=False)
    spaces, steps = (env.observation_space, env.action_space), STOCK[task][2]
    networks = {"net_arch": {"pi": [256, 256], "vf": [256, 256]}}
    ppo = PPO(
        "MlpPolicy", env, n_steps=steps, batch_size=steps, clip_range_vf=0.2, policy_kwargs=networks, seed=0
    )
    # What the demos hold does not change the time, so they are noise.
    obs, acts = (np.random.default_rng(0).random((DEMO_STEPS, *space.shape), np.float32) for space in spaces)
    demos = Transitions(obs, acts, np.array([{}] * DEMO_STEPS), obs, np.zeros(DEMO_STEPS, bool))
    options = {"hid_sizes": (64, 64), "activation": torch.nn.Tanh, "normalize_input_layer": RunningNorm}
    return GAIL(
        demonstrations=demos,
        demo_batch_size=BATCH,
        n_disc_updates_per_round=ENVS * steps // BATCH,
        venv=env,
        gen_algo=ppo,
        reward_net=BasicRewardNet(*spaces, use_action=False, **options),
        custom_logger=logger.configure(logs, []),
        log_dir=logs,
    )


def rate(task: str, kind: str, threads: int) -> float:
    """Times whole rounds for `SECONDS`, after a short one that pays for everything that happens once."""
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as logs:
        gail = trainer(task, kind, logs)
        PPO("MlpPolicy", gail.venv, n_steps=2, n_epochs=1).learn(1)
        began, steps, taken = time.perf_counter(), 0, 0.0
        while taken < SECONDS:
            gail.train(gail.gen_train_timesteps)
            steps, taken = steps + gail.gen_train_timesteps, time.perf_counter() - began
        gail.venv.close()
    return steps / taken


if __name__ == "__main__":
    # Torch gains from every core in one process, and loses beside workers.
    threads = {"subprocess": 1, "in-process": int(sys.argv[2])}
    print(json.dumps({kind: rate(sys.argv[1], kind, count) for kind, count in threads.items()}))
