"""The off-policy loop: act briefly, store, and update from the replay buffer."""

from collections.abc import Callable

import numpy as np

from gpil_models.data.replay import ReplayBuffer
from gpil_models.data.rollouts import Rollout
from gpil_rl.algorithms.critics import Transitions
from gpil_rl.algorithms.ddpg import Ddpg
from gpil_rl.algorithms.policy import Policy
from gpil_rl.algorithms.sac import Sac, SoftQ
from gpil_rl.config import OffPolicyConfig
from gpil_rl.envs.simulator import Simulator

REPORT_EVERY = 2000  # environment steps


class OffPolicyLoop:
    STATE: tuple[str, ...] = ("simulator", "policy", "agent", "replay", "rng")
    agent: SoftQ | Sac | Ddpg

    def __init__(
        self, simulator: Simulator, policy: Policy, config: OffPolicyConfig, steps: int, seed: int
    ) -> None:
        self.simulator, self.policy, self.config, self.steps = simulator, policy, config, steps
        self.rng = np.random.default_rng(seed)
        self.replay = ReplayBuffer(min(config.buffer, steps))

    def store(self, rollout: Rollout) -> None:
        obs, actions, next_obs = rollout.transitions()
        actions, terminated = self.simulator.actions.clip(actions), rollout.terminated[rollout.valid]
        self.replay.add(obs=obs, actions=actions, next_obs=next_obs, terminated=terminated)

    def batch(self) -> dict[str, np.ndarray]:
        """The fields of `Transitions`, with the method's rewards."""
        raise NotImplementedError

    def act(self, rows: np.ndarray) -> np.ndarray:
        if self.simulator.steps < self.config.random_steps:
            return self.simulator.actions.random(len(rows), self.rng)
        return self.agent.act(rows, self.rng)

    def run(self, report: Callable[[dict[str, float]], None]) -> None:
        simulator, config, tensor = self.simulator, self.config, self.policy.tensor
        while left := simulator.steps_left(self.steps):
            before, metrics = simulator.steps, {}
            rollout = simulator.collect(self.act, min(left, max(1, config.round_steps // simulator.count)))
            self.store(rollout)
            if simulator.steps <= config.random_steps:
                self.policy.encoder.observe(tensor(rollout.obs.reshape(rollout.valid.size, -1)))
            elif len(self.replay):
                for _ in range(config.updates):
                    batch = Transitions(**{name: tensor(column) for name, column in self.batch().items()})
                    metrics["value_loss"] = self.agent.update(batch, 1 - config.anneal * before / self.steps)
            if before // REPORT_EVERY < simulator.steps // REPORT_EVERY or not simulator.steps_left(
                self.steps
            ):
                report({**simulator.summary(), **metrics})
