"""Behaviour cloning from observation: learn inverse dynamics by acting, label the demos, clone, repeat."""

import numpy as np

from gpil_models.descent import adam
from gpil_rl.cloning import ActionGuesser, clone_epoch
from gpil_rl.methods import Report, Setup


class Bco:
    STATE = ("simulator", "policy", "optimizer", "guesser", "rng")

    def __init__(self, setup: Setup) -> None:
        self.recipe, self.simulator, self.demos = setup.recipe, setup.simulator, setup.demos
        self.policy, self.rng = setup.policy(), np.random.default_rng(setup.seed)
        self.policy.encoder.observe(setup.data.calibration_rows().to(setup.device))
        self.optimizer = adam(self.policy, self.recipe.bc.lr)
        self.guesser = ActionGuesser(self.policy, self.demos, self.recipe.cloning, self.rng)

    def act(self, rows: np.ndarray) -> np.ndarray:
        if len(self.guesser.replay):
            return self.policy.act(rows, self.rng)
        return self.simulator.actions.random(len(rows), self.rng)

    def run(self, report: Report) -> None:
        simulator, config = self.simulator, self.recipe.bc
        while left := simulator.steps_left(self.recipe.steps):
            rollout = simulator.collect(self.act, min(left, max(1, config.round_steps // simulator.count)))
            self.guesser.fit(rollout, self.recipe.cloning.updates)
            labelled = self.guesser.label(self.demos.starts)
            for _ in range(config.epochs):
                loss = clone_epoch(self.policy, self.optimizer, *labelled, config.batch_size, self.rng)
            report({**simulator.summary(), "imitation_loss": loss})


build = Bco
