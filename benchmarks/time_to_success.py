"""The time to a policy that succeeds in 90% of 50 episodes, beside peers that are told more.

python benchmarks/time_to_success.py metaworld/door-open [SEED]

Ours is `gpil train` without the demos' actions or the success signal, at the smallest budget that is enough,
from the command's start until it has saved its policy. Stable-Baselines3 gets the task's reward, and GAIL the
demos with their actions. A peer is stopped at ten times our time. Its imports do not count, and nobody's
evaluations do. GAIL runs only after `pip install --no-deps imitation seals`.
"""

import json
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gpil_data import build_dataset
from gpil_data.loading import read_episodes
from gpil_data.store import exists
from gpil_data.tasks.resolve import resolve_task
from gpil_rl.runtime import available_cores

BUDGETS = [1000 * n for n in (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)]
EPISODES, ENOUGH, TIMES = 50, 0.9, 10


def ours(task, dataset, seed):
    """The seconds of the first budget that is enough."""
    for steps in BUDGETS:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "gpil_rl", "train", task, "--dataset", dataset, "--out", out]
            command += f"--steps {steps} --seed {seed} --no-success-signal --no-video".split()
            began = time.time()
            subprocess.run([*command, "--set", f"eval_episodes={EPISODES}"], check=True, capture_output=True)
            whole, took = time.time() - began, Path(out, "policy.safetensors").stat().st_mtime - began
            rate = json.loads(Path(out, "result.json").read_text())["success_rate"]
        print(f"gpil-plus: {rate:.0%} in {took:.1f} s, or {whole:.1f} s with evaluation ({steps:,} steps)")
        if rate >= ENOUGH:
            return took
    sys.exit(f"no budget was enough for {task}")


def sac(make, dataset, seed):
    """Meta-World's published networks and rate, which are also the library's."""
    torch.set_num_threads(available_cores())
    agent = SAC("MlpPolicy", DummyVecEnv([make]), learning_starts=1000, seed=seed, device="cpu")
    return agent, lambda: agent.learn(100, reset_num_timesteps=False)


def ppo(make, dataset, seed):
    """The library's defaults with normalised inputs, as its zoo has for MuJoCo, on every core."""
    torch.set_num_threads(1)
    env = VecNormalize(SubprocVecEnv([make] * 8, start_method="fork"))
    agent = PPO("MlpPolicy", env, n_steps=256, seed=seed, device="cpu")
    return agent, lambda: agent.learn(2048, reset_num_timesteps=False)


def gail(make, dataset, seed):
    """The discriminator of the library's tutorial. It and the policy each normalise their own inputs."""
    from imitation.algorithms.adversarial.gail import GAIL
    from imitation.data.types import Trajectory
    from imitation.policies.base import NormalizeFeaturesExtractor
    from imitation.rewards.reward_nets import BasicRewardNet
    from imitation.util.logger import configure
    from imitation.util.networks import RunningNorm

    torch.set_num_threads(1)
    env = SubprocVecEnv([make] * 8, start_method="fork")
    inputs = {"features_extractor_class": NormalizeFeaturesExtractor}
    agent = PPO("MlpPolicy", env, 4e-4, 256, n_epochs=5, gamma=0.95, policy_kwargs=inputs, seed=seed)
    trainer = GAIL(
        demonstrations=[Trajectory(x.observations, x.actions, None, False) for x in read_episodes(dataset)],
        demo_batch_size=128,
        n_disc_updates_per_round=8,
        venv=env,
        gen_algo=agent,
        reward_net=BasicRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm),
        custom_logger=configure(tempfile.mkdtemp(), []),
        allow_variable_horizon=True,
    )
    return agent, lambda: trainer.train(2048)


def success_rate(agent, env):
    """It stops once 90% is out of reach, and then gives the rate so far."""
    norm, won = agent.get_vec_normalize_env(), []
    while len(won) < EPISODES and won.count(False) <= round(EPISODES * (1 - ENOUGH)):
        obs, success, ended = env.reset()[0], False, False
        while not (success or ended):
            action = agent.predict(norm.normalize_obs(obs) if norm else obs, deterministic=True)[0]
            obs, _, terminated, truncated, info = env.step(action)
            success, ended = bool(info["is_success"]), terminated or truncated
        won.append(success)
    return np.mean(won)


def theirs(peer, task, dataset, seed, unit):
    """It is evaluated after each multiple of our time."""
    make, began = resolve_task(task).make, time.perf_counter()
    agent, train = peer(make, dataset, seed)
    spent, env, best = time.perf_counter() - began, make(), 0.0
    env.reset(seed=10**6 + seed)
    for multiple in range(1, TIMES + 1):
        while spent < multiple * unit:
            began = time.perf_counter()
            train()
            spent += time.perf_counter() - began
        if (best := max(best, success_rate(agent, env))) >= ENOUGH:
            break
    agent.get_env().close()
    outcome = (
        f"between {multiple - 1}x and {spent / unit:.1f}x"
        if best >= ENOUGH
        else f"over {TIMES}x, at best {best:.0%}"
    )
    return f"{outcome} ({agent.num_timesteps:,} steps)"


def main(task, seed=0):
    dataset = f"timed/{task}-seed{seed}-v0"
    if not exists(dataset):
        episodes = 10 if task.startswith("metaworld/") else None  # and otherwise the task's usual number
        build_dataset(task, episodes=episodes, seed=seed, dataset_id=dataset)
    took = ours(task, dataset, seed)
    for peer in (sac, ppo, gail):
        installed = peer is not gail or find_spec("imitation")
        print(
            f"{peer.__name__}: {theirs(peer, task, dataset, seed, took) if installed else 'not run'}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
