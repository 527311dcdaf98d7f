"""SQIL: off-policy RL in which the expert's transitions earn 1 and the learner's earn 0."""

import numpy as np

from gpil_rl.algorithms.off_policy import OffPolicyLoop
from gpil_rl.algorithms.sac import Sac, SoftQ
from gpil_rl.methods.base import Setup


class Sqil(OffPolicyLoop):
    def __init__(self, setup: Setup) -> None:
        recipe, self.demos = setup.recipe, setup.demos
        super().__init__(
            setup.simulator, setup.policy(squashed=True), recipe.off_policy, recipe.steps, setup.seed
        )
        setup.calibrate(self.policy)
        policy, config = self.policy, self.config
        self.agent = SoftQ(policy, config) if policy.discrete else Sac(policy, config, self.rng)

    def batch(self) -> dict[str, np.ndarray]:
        demos, size = self.demos, self.config.batch_size
        assert demos.actions is not None
        shown = self.rng.integers(len(demos.starts), size=size)
        at = demos.starts[shown]
        expert = {
            "obs": demos.rows[at],
            "actions": demos.actions[shown],
            "next_obs": demos.rows[at + 1],
            "terminated": demos.steps_left[at] == 1,
        }
        own = self.replay.sample(size, self.rng)
        rewards = np.repeat(np.array([1, 0], np.float32), size)
        if self.config.absorbing:  # less 1, an ending is worth as much as the demos' reward for ever
            rewards -= 1
            own["terminated"][:] = False
        return {"rewards": rewards, **{name: np.concatenate([expert[name], own[name]]) for name in expert}}


build = Sqil
