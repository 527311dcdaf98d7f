"""Deep deterministic policy gradient."""

import numpy as np
from torch import Tensor

from gpil_rl.algorithms.critics import ActorCritic, Target
from gpil_rl.algorithms.policy import Policy
from gpil_rl.config import OffPolicyConfig


class Ddpg(ActorCritic):
    STATE = (*ActorCritic.STATE, "target_policy")

    def __init__(self, policy: Policy, config: OffPolicyConfig) -> None:
        super().__init__(policy, config, critics=1)
        self.target_policy = Target(policy, config.target_rate, config.target_every)

    def act(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        space, actions = self.policy.spec.actions, self.policy.act(rows)
        actions += self.config.noise * space.centre_and_reach()[1] * rng.standard_normal(actions.shape)
        at_random = rng.random((len(rows), 1)) < self.config.random_actions
        return np.where(at_random, space.random(len(rows), rng), actions)

    def next_values(self, rows: Tensor) -> Tensor:
        self.target_policy.follow(self.updates)
        return self.target.network(rows, self.target_policy.network.actor(rows).tanh())[0]  # type: ignore[operator]

    def actor_loss(self, rows: Tensor) -> Tensor:
        outputs = self.policy.actor(rows)
        # The small penalty keeps tanh from saturating, where the actor would stop learning.
        return 1e-3 * outputs.square().mean() - self.critics(rows, outputs.tanh()).mean()
