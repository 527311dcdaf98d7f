"""The learner for slow simulators, which spends computation to save their steps."""

import numpy as np
import torch
from torch import Tensor

from gpil_models.data.episodic import EpisodicBuffer
from gpil_models.data.pauses import without_pauses
from gpil_models.data.rollouts import Rollout, Shortcuts
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import finite
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.replaying import ReplayingLearner
from gpil_rl.algorithms.td3 import SETTLING, Steps, Td3
from gpil_rl.config import Recipe

JITTER = 0.05  # on the demos' standardised states
CORRECTION = 0.3  # the share of a push that one cloned action undoes


class Td3Learner(ReplayingLearner):
    """TD3 on the learner's own steps and on demos that are moved to its starts."""

    def _build(self, spec: PolicySpec, recipe: Recipe) -> Policy:
        policy, self.updates_per_step = Policy(spec), self.config.updates_per_step
        sizes = [policy.encoder.size + spec.actions.size, *spec.config.hidden, 1]
        critics = MemberMlp(2, sizes, spec.config.activation, layer_norm=True)
        self.agent = Td3(policy.networks, critics, self.config, self.discount)
        policy.networks = self.agent.trailing.network  # type: ignore[assignment]
        return policy

    def _shown(self, episodes: list[Tensor]) -> list[Tensor]:
        return without_pauses(episodes)

    def _clone(self, labels: Tensor) -> None:
        if updates := self.config.clone_updates:
            features, actions, *_ = self._demo_samples(128 * updates, labels)
            self.agent.clone(features, actions, updates)

    def start_from(self, policy: Policy) -> None:
        """Go on from an earlier policy of the same sizes, which rests until the new critics have settled."""
        self.policy.load_state_dict(policy.state_dict())
        self.agent.actor.load_state_dict(policy.networks.state_dict())
        self.fresh, self.agent.resting = False, 2 * SETTLING

    def collect(self) -> Rollout:
        reach, noise = self.simulator.actions.centre_and_reach()[1], np.zeros(1)

        def explore(rows: np.ndarray) -> np.ndarray:
            nonlocal noise
            actions = self.simulator.actions.clip(self._act(rows))
            noise = 0.7 * noise + 0.71 * self.rng.standard_normal(actions.shape)  # of unit variance
            return self.simulator.actions.clip(actions + self.config.noise * reach * noise)

        rollout = self._play(explore, most=self.simulator.steps_left(self.steps))
        self._adapt()
        return rollout

    def _act(self, rows: np.ndarray) -> np.ndarray:
        return self.policy.act(rows)

    def _adapt(self) -> None:
        if self.rounds > 2:
            sample = self.buffer.sample(4096, self.rng)
            early = ~sample["at_random"] & (sample["elapsed"] < self.demo_length)
            self.whitener.fade(torch.from_numpy(sample["obs"][early]))

    def _seen_steps(self) -> EpisodicBuffer:
        """The buffer as the policy observes it."""
        return self.buffer

    def _seen_demos(self) -> Tensor:
        """The demos' rows as the policy would observe them."""
        return self.demos.rows

    def _features(self, rows: Tensor | np.ndarray, jitter: float = 0.0) -> Tensor:
        return self.policy.encoder.parts[0][0](torch.as_tensor(rows), jitter)

    def learn(self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None) -> dict[str, float]:
        config = self.config
        labels = self._infer_actions(config.inverse_updates)
        updates = max(1, round(rollout.valid.sum() * config.updates_per_step))
        slots = self.rng.integers(len(self.buffer), size=updates * config.batch_size)
        scores, _, ended = map(torch.from_numpy, self.buffer.ahead(slots, config.lookahead))
        seen, taken = self._seen_steps(), torch.from_numpy(self.buffer.columns["actions"][slots])
        later = self._features(seen.ahead(slots, config.lookahead)[1])
        own = self._features(seen.columns["obs"][slots]), taken, scores, later, ended

        features, actions, reached, later, ended = self._demo_samples(
            updates * config.demo_batch_size, labels
        )
        scores = torch.from_numpy(self.score(reached.numpy()))[:, None].expand(-1, config.lookahead)
        shown = features, actions, scores, later, ended

        columns = (
            torch.cat([x.unflatten(0, (updates, -1)) for x in pair], dim=1)
            for pair in zip(own, shown, strict=True)
        )
        peaks = torch.from_numpy(self.buffer.peaks(slots, self.length)).view(updates, -1)
        losses = [
            self.agent.update(Steps(*batch), peak) for peak, *batch in zip(peaks, *columns, strict=True)
        ]
        return self.simulator.summary() | {"value_loss": finite(losses[-1].item(), "the critics' loss")}

    def _demo_samples(self, count: int, labels: Tensor) -> tuple[Tensor, ...]:
        """Features of moved and pushed demo states, and their actions.

        Then the states some steps on, as rows and as features, and which of those are last.
        """
        demos, seen = self.demos, self._seen_demos()
        index, mix = demos.draw(count, self._starts(), self.rng)
        ahead = (index + self.config.lookahead).minimum(demos.last[index])
        pushes = self.config.push * torch.randn(count, labels.shape[1]) * torch.rand(count, 1)
        features = self._features(demos.moved(seen, index, mix) + pushes @ self._effects(), JITTER)
        actions = (demos.moved(labels, index, mix) - CORRECTION * pushes).clamp(-1, 1)
        later = self._features(demos.moved(seen, ahead, mix))
        return features, actions, demos.moved(demos.rows, ahead, mix), later, ahead == demos.last[index]

    def _effects(self) -> Tensor:
        """`[A, D]`: how each action changes the state, by a linear fit to the buffer's first steps."""
        slots = np.arange(min(len(self.buffer), self.config.random_steps))
        steps, actions = self._seen_steps().take(slots), self._tensors(slots)["actions"]
        changes = torch.from_numpy(steps["next_obs"] - steps["obs"])
        return torch.linalg.lstsq(actions, changes, driver="gelsd").solution
