"""The discriminator of GAIL and GAIfO, and its batches. D is the probability of "expert"."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data import Demos
from gpil_data.layout import Layout
from gpil_models.config import DiscriminatorConfig
from gpil_models.data.demos import Batch
from gpil_models.data.rollouts import Rollout, RolloutSource
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam
from gpil_models.rewards.base import RewardModel
from gpil_models.rewards.rounds import RoundDataModule


class SpectralNorm(nn.Module):
    """Divides each member's weight matrix by its largest singular value."""

    def forward(self, weight: Tensor) -> Tensor:
        return weight / torch.linalg.matrix_norm(weight, 2, keepdim=True)


class Discriminator(RewardModel):
    """Tells the demos from the learner by a state, a transition, or a state and an action.

    Args:
        code_actions: turns a batch of actions into the `[B, action_size]` floats that the network sees.
    """

    def __init__(
        self,
        layout: Layout,
        config: DiscriminatorConfig,
        code_actions: Callable[[np.ndarray], np.ndarray],
        action_size: int,
    ) -> None:
        super().__init__()
        self.config, self.code_actions = config, code_actions
        self.encoder = Encoder(layout, "standard", members=config.members)
        extra = {"state": 0, "transition": self.encoder.size, "state-action": action_size}[config.inputs]
        self.members = MemberMlp(config.members, [self.encoder.size + extra, *config.hidden, 1], "tanh")
        if config.spectral_norm:
            for layer in self.members.layers:
                nn.utils.parametrize.register_parametrization(layer, "weight", SpectralNorm())
        self.optimizer = adam(self, config.lr)

    def view(self, obs: np.ndarray, actions: np.ndarray | None, next_obs: np.ndarray) -> list[np.ndarray]:
        """The parts of transitions that `forward` takes."""
        if self.config.inputs == "state-action":
            assert actions is not None
            return [obs, self.code_actions(actions)]
        return [next_obs] if self.config.inputs == "state" else [obs, next_obs]

    def forward(self, rows: Tensor, second: Tensor | None = None) -> Tensor:
        """Each member's logit, `[K, B]`."""
        features = self.encoder(rows)
        if second is not None:
            more = self.encoder(second) if self.config.inputs == "transition" else second
            features = torch.cat([features, more.expand(*features.shape[:-1], -1)], dim=-1)
        return self.members(features)[..., 0]

    def batch(self, expert: list[np.ndarray], agent: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Equally many samples of each side, as `[B, 2, ...]` arrays named after `forward`'s arguments."""
        pairs = (np.stack(pair, axis=1) for pair in zip(expert, agent, strict=True))
        return dict(zip(("rows", "second"), pairs, strict=False))

    def loss(self, batch: Batch) -> Tensor:
        """Cross-entropy of the members' mean logit."""
        logits = self(**{name: pair.flatten(0, 1) for name, pair in batch.items()}).mean(dim=0)
        expert, agent = logits.view(-1, 2).unbind(dim=1)
        return (nn.functional.softplus(-expert) + nn.functional.softplus(agent)).mean()

    def rewards(self, *view: Tensor) -> Tensor:
        config, logits = self.config, self(*view)
        reward = logits.mean(dim=0)
        if config.form == "survival":
            reward = nn.functional.softplus(reward)
        elif config.form == "log":
            reward = nn.functional.logsigmoid(reward)
        return reward - config.uncertainty * logits.std(dim=0) if config.members > 1 else reward

    def score(self, rollout: Rollout) -> np.ndarray:
        rewards = np.zeros(rollout.valid.shape, np.float32)
        rewards[rollout.valid] = self.in_blocks(self.rewards, *self.view(*rollout.transitions()))
        return rewards


class AdversarialDataModule(RoundDataModule):
    """One shuffled pass per round, until the demos or the rollout run out."""

    STATE = ("rng",)

    def __init__(
        self, source: RolloutSource, demos: Demos, model: Discriminator, round_steps: int, seed: int
    ) -> None:
        super().__init__(source, max(1, min(len(demos.starts), round_steps) // model.config.batch_size), seed)
        self.demos, self.model = demos, model

    def draw(self, rollout: Rollout) -> dict[str, np.ndarray]:
        model, transitions = self.model, rollout.transitions()
        available = len(transitions[0]), len(self.demos.starts)
        count = min(self.updates * model.config.batch_size, *available)
        if count < self.updates:
            return {}
        model.encoder.observe(torch.from_numpy(transitions[0]).to(model.device))
        own, shown = (self.rng.choice(total, count, replace=False) for total in available)
        at, actions = self.demos.starts[shown], self.demos.actions
        expert = model.view(
            self.demos.rows[at], None if actions is None else actions[shown], self.demos.rows[at + 1]
        )
        return model.batch(expert, model.view(*(column[own] for column in transitions)))
