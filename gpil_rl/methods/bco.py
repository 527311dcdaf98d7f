"""Behaviour cloning from observation: learn inverse dynamics by acting, label the demos, clone, repeat."""

import numpy as np

from gpil_models.nets.optim import adam
from gpil_rl.algorithms.bc import clone_epoch
from gpil_rl.algorithms.idm import InverseDynamicsLearner
from gpil_rl.methods.base import Report, Setup


class Bco:
    STATE = ("simulator", "policy", "optimizer", "inverse_dynamics", "rng")

    def __init__(self, setup: Setup) -> None:
        self.recipe, self.simulator, self.demos = setup.recipe, setup.simulator, setup.demos
        self.policy, self.rng = setup.policy(), np.random.default_rng(setup.seed)
        setup.calibrate(self.policy)
        self.optimizer = adam(self.policy, self.recipe.bc.lr)
        self.inverse_dynamics = InverseDynamicsLearner(self.policy, self.demos, self.recipe.cloning, self.rng)

    def act(self, rows: np.ndarray) -> np.ndarray:
        if len(self.inverse_dynamics.replay):
            return self.policy.act(rows, self.rng)
        return self.simulator.actions.random(len(rows), self.rng)

    def run(self, report: Report) -> None:
        simulator, config = self.simulator, self.recipe.bc
        while left := simulator.steps_left(self.recipe.steps):
            rollout = simulator.collect(self.act, min(left, max(1, config.round_steps // simulator.count)))
            self.inverse_dynamics.fit(rollout, self.recipe.cloning.updates)
            labelled = self.inverse_dynamics.label(self.demos.starts)
            for _ in range(config.epochs):
                loss = clone_epoch(self.policy, self.optimizer, *labelled, config.batch_size, self.rng)
            report({**simulator.summary(), "imitation_loss": loss})


build = Bco
