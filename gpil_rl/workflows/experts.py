"""Train the Ant and Hand experts with PPO on task rewards."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gpil_data.layout import Layout
from gpil_data.tasks.ant import OFFSET, expert_view
from gpil_data.tasks.base import unbounded
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.encoders import VectorEncoder
from gpil_rl.algorithms.policy import ACTOR, Policy, PolicySpec
from gpil_rl.algorithms.ppo import Ppo
from gpil_rl.config import PolicyConfig, PpoConfig
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.spaces import Actions

PPO = PpoConfig(envs=128, rollout_steps=32, epochs=4, minibatches=4, lr=7e-4, gae_lambda=0.9, entropy=0.0)
NETWORK = PolicyConfig(hidden=(128, 128), activation="tanh", scaling="standard")


@dataclass(frozen=True)
class Schedule:
    policy: PolicyConfig
    ppo: PpoConfig
    steps: tuple[int, int]  # on reduced physics, then on unreduced physics
    reward: Callable[[Rollout, np.ndarray], np.ndarray]  # from a rollout and the task's rewards
    view: Callable[[np.ndarray], np.ndarray] = np.asarray  # what the expert sees of an observation


def ant_reward(rollout: Rollout, task_rewards: np.ndarray) -> np.ndarray:
    """Metres gained, less tilt and effort. On the task's reward alone the ant leaps and lands on its back."""
    before, after = (np.linalg.norm(obs[..., OFFSET], axis=2) for obs in (rollout.obs, rollout.next_obs))
    tilt = (rollout.next_obs[..., 2:5] ** 2).sum(axis=2)  # 0 as it starts, 1 upside down or turned round
    effort = (rollout.actions**2).mean(axis=2)
    return before - after - 0.3 * tilt - 0.03 * effort + 2.0 * rollout.terminated


def hand_reward(rollout: Rollout, task_rewards: np.ndarray) -> np.ndarray:
    return task_rewards + 10.0 * rollout.terminated


SCHEDULES = {
    "ant-reach": Schedule(
        replace(NETWORK, std=0.35),
        replace(PPO, epochs=6, lr=1e-3, discount=0.92, gae_lambda=0.85),
        (1_000_000, 700_000),
        ant_reward,
        expert_view,
    ),
    "hand-rotate": Schedule(replace(NETWORK, std=0.6), PPO, (1_500_000, 200_000), hand_reward),
}


def train_expert(task: str, out: Path, seed: int = 0) -> None:
    """Write the actor's weights to `out`, in the form that `gpil_data.tasks.trained` reads."""
    out.parent.mkdir(parents=True, exist_ok=True)  # now, so that a bad path costs no training
    torch.manual_seed(seed)
    schedule, probe = SCHEDULES[task], make_env(task, 1)
    seen = Layout.of(unbounded(schedule.view(probe.reset(seed=seed)[0]).size))
    policy = Policy(PolicySpec(seen, Actions.of(probe.single_action_space), schedule.policy))
    ppo = Ppo(policy, schedule.ppo, PPO.envs, np.random.default_rng(seed))
    with tqdm(total=sum(schedule.steps), unit="step", unit_scale=True, mininterval=5) as bar:
        for reduced, steps in zip((True, False), schedule.steps, strict=True):
            env: Any = make_env(task, PPO.envs, reduced=reduced, threads=torch.get_num_threads())
            env.end_on_success = True
            simulator = Simulator(env, Layout.of(env.single_observation_space), seed)
            while simulator.steps < steps:
                improve(ppo, simulator, schedule, progress=min(1.0, bar.n / bar.total))
                bar.set_postfix(simulator.monitor.summary(), refresh=False)
                bar.update(PPO.envs * PPO.rollout_steps)
    np.savez_compressed(out, allow_pickle=False, **actor_arrays(policy))


def collect_rewarded(
    simulator: Simulator, act: Callable[[np.ndarray], np.ndarray], steps: int
) -> tuple[Rollout, np.ndarray]:
    """A rollout and the task's own `[T, N]` rewards, which no imitation method may see."""
    rewards = []

    def noting(rows: np.ndarray) -> np.ndarray:
        rewards.append(simulator.monitor.last_rewards)  # of the step before this one
        return act(rows)

    rollout = simulator.collect(noting, steps)
    return rollout, np.stack([*rewards[1:], simulator.monitor.last_rewards])


def improve(ppo: Ppo, simulator: Simulator, schedule: Schedule, progress: float) -> None:
    policy = ppo.policy
    rollout, task_rewards = collect_rewarded(
        simulator, lambda rows: policy.act(schedule.view(rows), ppo.rng), PPO.rollout_steps
    )
    earned = schedule.reward(rollout, task_rewards)
    rollout = replace(rollout, obs=schedule.view(rollout.obs), next_obs=schedule.view(rollout.next_obs))
    ppo.update(rollout, earned, progress)
    policy.encoder.observe(policy.tensor(rollout.obs[rollout.valid]))


def actor_arrays(policy: Policy) -> dict[str, np.ndarray]:
    encoder: VectorEncoder = policy.encoder.parts[0][0]
    tensors = {"mean": encoder.standardiser.mean, "std": encoder.standardiser.std}
    for index, layer in enumerate(policy.networks.layers):
        tensors |= {f"weight{index}": layer.weight[ACTOR], f"bias{index}": layer.bias[ACTOR, 0]}
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}
