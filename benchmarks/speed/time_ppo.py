"""PPO alone on stock environments and their own rewards, beside Stable-Baselines3 at equal settings."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

import gymnasium as gym
import numpy as np
import torch
from measuring import seconds, table
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gpil_data.layout import Layout
from gpil_rl import FinalPolicy, PolicyConfig, PpoConfig
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.ppo import Ppo
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.runtime import available_cores
from gpil_rl.workflows.experts import collect_rewarded

Act = Callable[[np.ndarray], np.ndarray]
BUDGETS = {"CartPole-v1": 32_768, "Pendulum-v1": 49_152, "Hopper-v5": 49_152}
SEEDS, EPISODES = range(3), 20
# The networks, round size, epochs and minibatches are Stable-Baselines3's defaults.
NETWORK = PolicyConfig(hidden=(64, 64), activation="tanh", scaling="standard", std=1.0)
SETTINGS = PpoConfig(
    envs=8, rollout_steps=256, epochs=10, minibatches=32, lr=1e-3, discount=0.95, gae_lambda=0.95, entropy=0.0
)
ROUND = SETTINGS.envs * SETTINGS.rollout_steps


def ours(task: str, steps: int, seed: int) -> tuple[float, float]:
    """The seconds of training, and the final policy's mean return."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    with closing(make_env(task, SETTINGS.envs, threads=available_cores())) as env:
        simulator = Simulator(env, Layout.of(env.single_observation_space), seed)
        policy = Policy(PolicySpec(simulator.layout, simulator.actions, NETWORK))
        policy.scale.fill_(1)  # the peer does not scale actions to their range
        ppo, began = Ppo(policy, SETTINGS, SETTINGS.envs, np.random.default_rng(seed)), time.perf_counter()
        for done in range(0, steps, ROUND):
            rollout, rewards = collect_rewarded(
                simulator, lambda rows: policy.act(rows, ppo.rng), SETTINGS.rollout_steps
            )
            ppo.update(rollout, rewards, done / steps)
            policy.encoder.observe(policy.tensor(rollout.obs[rollout.valid]))
        return time.perf_counter() - began, mean_return(task, FinalPolicy(policy))


def theirs(task: str, steps: int, seed: int, kind: type, threads: int) -> tuple[float, float]:
    torch.set_num_threads(threads)
    options = {"start_method": "fork"} if kind is SubprocVecEnv else {}
    vector = make_vec_env(
        task, SETTINGS.envs, seed, vec_env_cls=kind, vec_env_kwargs=options, env_kwargs={"render_mode": None}
    )
    with closing(VecNormalize(vector, gamma=SETTINGS.discount)) as env:
        agent = PPO(
            "MlpPolicy",
            env,
            learning_rate=lambda left: SETTINGS.lr * (left + ROUND / steps),
            n_steps=SETTINGS.rollout_steps,
            gamma=SETTINGS.discount,
            vf_coef=SETTINGS.value_weight / 2,  # its value loss has no factor of a half
            seed=seed,
            device="cpu",
        )
        took = seconds(lambda: agent.learn(steps))
        by_mean = isinstance(env.action_space, gym.spaces.Box)  # as our final policies act
        return took, mean_return(
            task, lambda obs: agent.predict(env.normalize_obs(obs), deterministic=by_mean)[0]
        )


def mean_return(task: str, act: Act) -> float:
    with closing(gym.make_vec(task, EPISODES, "sync")) as env:
        obs, _ = env.reset(seed=1_000_000)
        totals, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
        while playing.any():
            obs, rewards, terminated, truncated, _ = env.step(act(obs))
            totals += rewards * playing
            playing &= ~(terminated | truncated)
    return totals.mean()


def rows() -> Iterator[list[str]]:
    for task, steps in BUDGETS.items():
        setups = [
            (kind, threads) for kind in (DummyVecEnv, SubprocVecEnv) for threads in (1, available_cores())
        ]
        best = min(setups, key=lambda setup: theirs(task, ROUND, 0, *setup)[0])
        peer = np.array([theirs(task, steps, seed, *best) for seed in SEEDS])
        own = np.array([ours(task, steps, seed) for seed in SEEDS])
        peer_rate, rate = (steps / np.median(runs[:, 0]) for runs in (peer, own))
        returns = [", ".join(f"{total:.0f}" for total in runs[:, 1]) for runs in (peer, own)]
        yield [task, f"{steps:,}", f"{peer_rate:,.0f}", f"{rate:,.0f} ({rate / peer_rate:.1f}x)", *returns]


def main() -> None:
    table(["PPO on", "Steps", "SB3, steps per second", "Ours", "SB3, returns by seed", "Ours"], rows())
