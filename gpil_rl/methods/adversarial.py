"""GAIL, GAIfO and GAIfO-s: PPO on the reward of a discriminator, which differ in what it sees."""

import numpy as np

from gpil_models.rewards.discriminator import AdversarialDataModule, Discriminator
from gpil_models.trainer import fit_online
from gpil_rl.algorithms.bc import set_action_scale
from gpil_rl.methods.base import Report, Setup


class Adversarial:
    STATE = ("model", "learner", "online")

    def __init__(self, setup: Setup) -> None:
        recipe, demos, self.device = setup.recipe, setup.demos, setup.device
        self.learner = setup.learner()
        self.policy = self.learner.policy
        if recipe.expert_action_scale and demos.actions is not None and not setup.earlier_policy:
            set_action_scale(self.policy, self.policy.tensor(demos.actions))
        self.model = Discriminator(
            demos.layout, recipe.discriminator, self.code_actions, setup.simulator.actions.size
        )
        round_steps = setup.simulator.count * recipe.ppo.rollout_steps
        self.online = AdversarialDataModule(self.learner, demos, self.model, round_steps, setup.seed)

    def code_actions(self, actions: np.ndarray) -> np.ndarray:
        """One-hot, or as the environment took them and in the policy's units."""
        space = self.policy.spec.actions
        if space.discrete:
            return np.eye(space.size, dtype=np.float32)[actions]
        return self.policy.unscaled(self.policy.tensor(space.clip(actions))).cpu().numpy()

    def run(self, report: Report) -> None:
        fit_online(self.model, self.online, self.device, report)


build = Adversarial
