"""Behaviour cloning: supervised learning of the expert's actions. It never steps the simulator."""

import numpy as np
import torch

from gpil_models.nets.optim import adam
from gpil_rl.algorithms.bc import clone_epoch, set_action_scale
from gpil_rl.methods.base import Report, Setup


class BehaviourCloning:
    STATE = ("policy", "optimizer", "rng", "epoch")

    def __init__(self, setup: Setup) -> None:
        demos, self.config = setup.demos, setup.recipe.bc
        assert demos.actions is not None
        self.policy = policy = setup.policy()
        self.rng, self.epoch = np.random.default_rng(setup.seed), 0
        self.optimizer = adam(policy, self.config.lr)
        rows, actions = policy.tensor(demos.rows[demos.starts]), policy.tensor(demos.actions)
        held_out = policy.tensor(self.rng.permutation(len(rows)) < int(self.config.validation * len(rows)))
        self.training, self.validation = (
            (rows[~held_out], actions[~held_out]),
            (rows[held_out], actions[held_out]),
        )
        policy.encoder.observe(rows)
        if setup.recipe.expert_action_scale:
            set_action_scale(policy, actions)

    def run(self, report: Report) -> None:
        policy, config = self.policy, self.config
        while self.epoch < config.epochs:
            self.optimizer.param_groups[0]["lr"] = config.lr * (1 - self.epoch / config.epochs)
            metrics = {
                "imitation_loss": clone_epoch(
                    policy, self.optimizer, *self.training, config.batch_size, self.rng
                )
            }
            rows, actions = (column[:2048] for column in self.validation)
            if len(rows):
                with torch.no_grad():
                    losses = policy.imitation_losses(policy.actor(rows), policy.unscaled(actions))
                metrics["validation_loss"] = losses.mean().item()
            self.epoch += 1
            report({"epoch": self.epoch, **metrics})


build = BehaviourCloning
