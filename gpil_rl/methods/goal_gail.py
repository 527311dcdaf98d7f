"""GoalGAIL: DDPG on relabelled goals, rewarded by the true goal test and a discriminator of transitions."""

import numpy as np
import torch

from gpil_data.errors import GpilError
from gpil_models.data.demos import tensors
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.optim import gradient_step
from gpil_models.rewards.discriminator import Discriminator
from gpil_rl.algorithms.ddpg import Ddpg
from gpil_rl.algorithms.off_policy import OffPolicyLoop
from gpil_rl.methods.base import Setup

STEPS_PER_DISCRIMINATOR_UPDATE = 10
RECENT_EPISODES = 6


class GoalGail(OffPolicyLoop):
    """The replay buffer holds every step in time order, so an environment's next step is N slots on."""

    STATE = (*OffPolicyLoop.STATE, "model", "episodes", "longest")

    def __init__(self, setup: Setup) -> None:
        recipe, self.demos = setup.recipe, setup.demos
        super().__init__(
            setup.simulator, setup.policy(squashed=True), recipe.off_policy, recipe.steps, setup.seed
        )
        setup.calibrate(self.policy)
        if self.policy.discrete:
            raise GpilError("goal-gail runs DDPG, which needs continuous actions")
        assert setup.goal_structure is not None
        self.goals, self.agent = setup.goal_structure, Ddpg(self.policy, self.config)
        self.model = Discriminator(self.demos.layout, recipe.discriminator, np.asarray, 0).to(setup.device)
        self.episodes = np.zeros(self.simulator.count, dtype=np.int64)  # finished, per environment
        self.longest = int(self.demos.lengths.max())

    def store(self, rollout: Rollout) -> None:
        ended = rollout.done | ~rollout.valid
        episode = self.episodes + np.cumsum(ended, axis=0) - ended
        self.episodes += ended.sum(axis=0)
        columns = {name: getattr(rollout, name) for name in ("obs", "next_obs", "terminated", "valid")}
        columns |= {"actions": self.simulator.actions.clip(rollout.actions), "episode": episode}
        self.replay.add(
            **{name: column.reshape(ended.size, *column.shape[2:]) for name, column in columns.items()}
        )
        if self.simulator.steps <= self.config.random_steps:
            self.model.encoder.observe(self.policy.tensor(rollout.obs.reshape(ended.size, -1)))
        for _ in range(max(1, ended.size // STEPS_PER_DISCRIMINATOR_UPDATE)):
            self.train_discriminator()

    def own(self, size: int, latest: int) -> dict[str, np.ndarray]:
        """Samples of the `latest` steps, most of them with a goal that their episode reached later."""
        replay, rng = self.replay, self.rng
        step = replay.written - 1 - rng.integers(min(latest, len(replay)), size=size)
        sample = replay.take(step % replay.capacity)
        # Draw several later steps and keep the first that is in the same episode, or else the step itself.
        ahead = np.column_stack([rng.integers(self.longest, size=(size, 7)), np.zeros(size, dtype=int)])
        later = step[:, None] + ahead * self.simulator.count
        episodes = replay.columns["episode"][later.clip(max=replay.written - 1) % replay.capacity]
        same = (later < replay.written) & (episodes == sample["episode"][:, None])
        future = replay.columns["next_obs"][later[np.arange(size), same.argmax(axis=1)] % replay.capacity]
        chosen = rng.random(size) < self.config.relabel
        for name in ("obs", "next_obs"):
            sample[name][chosen] = self.goals.aimed_at(sample[name][chosen], future[chosen])
        return sample

    def train_discriminator(self) -> None:
        demos, model, size = self.demos, self.model, self.model.config.batch_size
        at = self.rng.choice(demos.starts, size)
        future = demos.rows[at + 1 + self.rng.integers(demos.steps_left[at])]
        expert = [self.goals.aimed_at(demos.rows[at + offset], future) for offset in (0, 1)]
        own = self.own(size, RECENT_EPISODES * self.longest)
        batch = model.batch(
            model.view(expert[0], None, expert[1]), model.view(own["obs"], None, own["next_obs"])
        )
        gradient_step(
            model.optimizer, model.loss({name: x.to(model.device) for name, x in tensors(batch).items()})
        )

    def batch(self) -> dict[str, np.ndarray]:
        sample = self.own(self.config.batch_size, len(self.replay))
        obs, actions, next_obs = (sample[name][sample["valid"]] for name in ("obs", "actions", "next_obs"))
        with torch.no_grad():
            likeness = (
                self.model.rewards(*map(self.policy.tensor, self.model.view(obs, None, next_obs)))
                .cpu()
                .numpy()
            )
        # Under a new goal the episode's ending means nothing, so every step bootstraps and staying pays.
        return {
            "obs": obs,
            "actions": actions,
            "next_obs": next_obs,
            "rewards": self.goals.reached(next_obs) + self.config.imitation_weight * likeness,
            "terminated": np.zeros(len(obs), dtype=bool),
        }


build = GoalGail
