"""The loop that SQIL and GoalGAIL share: act briefly, store, and update from the replay buffer."""

import numpy as np

from gpil_models.rollouts import Rollout
from gpil_rl.methods import Report, Setup
from gpil_rl.off_policy import Ddpg, Sac, SoftQ, Transitions
from gpil_rl.replay import Replay

REPORT_EVERY = 2000  # environment steps


class Replaying:
    STATE: tuple[str, ...] = ("simulator", "policy", "agent", "replay", "rng")
    agent: SoftQ | Sac | Ddpg

    def __init__(self, setup: Setup) -> None:
        self.simulator, self.demos = setup.simulator, setup.demos
        self.config, self.steps = setup.recipe.off_policy, setup.recipe.steps
        self.policy, self.rng = setup.policy(squashed=True), np.random.default_rng(setup.seed)
        self.policy.encoder.observe(setup.data.calibration_rows().to(setup.device))
        self.replay = Replay(min(self.config.buffer, self.steps))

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

    def run(self, report: Report) -> None:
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
