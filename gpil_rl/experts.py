"""Train the Ant and Hand experts with PPO on their tasks' own rewards."""

from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gpil_data.layout import Layout
from gpil_data.tasks import make_task
from gpil_models.encoders import VectorEncoder
from gpil_rl.config import PolicyConfig, PpoConfig
from gpil_rl.policy import ACTOR, Actions, Policy, PolicySpec
from gpil_rl.ppo import Ppo
from gpil_rl.simulator import Simulator

PPO = PpoConfig(envs=128, rollout_steps=32, epochs=4, minibatches=4, lr=7e-4, discount=0.95, gae_lambda=0.9)
# Steps on reduced physics, then on unreduced physics.
STAGES = {"ant-reach": (2_500_000, 700_000), "hand-rotate": (1_500_000, 200_000)}
# Episodes end on success here, so every step must cost something and arriving must pay.
STEP_COST = {"ant-reach": 1.0, "hand-rotate": 0.0}
BONUS = 10.0


def train_expert(task: str, out: Path, seed: int = 0) -> None:
    """Write the actor's weights to `out`, in the form that `gpil_data.tasks.trained` reads."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    probe = make_task(task)
    layout = Layout.of(probe.single_observation_space)
    policy = Policy(
        PolicySpec(layout, Actions.of(probe.single_action_space), PolicyConfig(std=0.6, scaling="standard"))
    )
    ppo = Ppo(policy, PPO, PPO.envs, rng)
    with tqdm(total=sum(STAGES[task]), unit="step", unit_scale=True, mininterval=5) as bar:
        for reduced, steps in zip((True, False), STAGES[task], strict=True):
            options = {
                "end_on_success": True,
                "threads": torch.get_num_threads(),
                "autoreset_mode": "SameStep",
            }
            env = make_task(task, PPO.envs, reduced=reduced, **options)
            simulator = Simulator(env, layout, seed)
            while simulator.steps < steps:
                improve(policy, ppo, simulator, STEP_COST[task], progress=min(1.0, bar.n / bar.total))
                bar.set_postfix(simulator.monitor.summary(), refresh=False)
                bar.update(PPO.envs * PPO.rollout_steps)
    np.savez_compressed(out, allow_pickle=False, **actor_arrays(policy))


def improve(policy: Policy, ppo: Ppo, simulator: Simulator, step_cost: float, progress: float) -> None:
    rewards = []

    def act(rows: np.ndarray) -> np.ndarray:
        rewards.append(simulator.monitor.last_rewards)  # of the step before this one
        return policy.act(rows, ppo.rng)

    rollout = simulator.collect(act, PPO.rollout_steps)
    earned = np.stack([*rewards[1:], simulator.monitor.last_rewards])
    ppo.update(rollout, earned - step_cost + BONUS * rollout.terminated, progress)
    policy.encoder.observe(policy.tensor(rollout.obs[rollout.valid]))


def actor_arrays(policy: Policy) -> dict[str, np.ndarray]:
    encoder: VectorEncoder = policy.encoder.parts[0][0]
    tensors = {"mean": encoder.standardiser.mean, "std": encoder.standardiser.std}
    for index, layer in enumerate(policy.networks.layers):
        tensors |= {f"weight{index}": layer.weight[ACTOR], f"bias{index}": layer.bias[ACTOR, 0]}
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}
