"""The learner for many long demos: cloning by flow matching, and critics that pick among its samples.

The critics learn as in implicit Q-learning (Kostrikov, Nair and Levine, 2022), so no update draws a chunk.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpil_models.data.rollouts import Rollout, Shortcuts
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam, finite, gradient_step
from gpil_rl.algorithms.chunk_policy import ChunkPolicy
from gpil_rl.algorithms.critics import Target
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.replaying import ReplayingLearner
from gpil_rl.algorithms.td3 import SETTLING, Steps, returns
from gpil_rl.config import Recipe

FLOW_RATE, CRITIC_RATE = 0.005, 0.02  # at which the policy's networks follow the trained ones
DEMO_SHARE = 4  # one in so many of the critics' samples is a demo's


class FlowAgent:
    """Trains a flow and critics. The policy holds copies that trail them."""

    STATE = ("flow", "critics", "value", "flow_optimizer", "critic_optimizer", "updates")

    def __init__(self, policy: ChunkPolicy, critic_lr: float, discount: float) -> None:
        self.config, self.discount, self.updates = policy.config, discount, 0
        self.flow, self.critics = policy.flow, policy.networks
        self.trailing, self.target = Target(self.flow, FLOW_RATE), Target(self.critics, CRITIC_RATE)
        policy.flow, policy.networks = self.trailing.network, self.target.network  # type: ignore[assignment]
        config = policy.spec.config
        self.value = MemberMlp(1, [policy.size, *config.hidden, 1], config.activation, layer_norm=True)
        self.flow_optimizer = adam(self.flow, self.config.lr)
        self.critic_optimizer = adam([*self.critics.parameters(), *self.value.parameters()], critic_lr)

    def clone(self, features: Tensor, chunks: Tensor, lr: float) -> Tensor:
        self.flow_optimizer.param_groups[0]["lr"] = lr
        loss = self.flow.loss(features, chunks.flatten(1))
        gradient_step(self.flow_optimizer, loss)
        self.trailing.follow()
        return loss.detach()

    def criticise(self, batch: Steps) -> Tensor:
        inputs = torch.cat([batch.features, batch.actions.flatten(1)], dim=1)
        with torch.no_grad():
            taken = self.target.network(inputs).mean(dim=0)[:, 0]
            targets = returns(batch.rewards, self.value(batch.later, 0)[:, 0] * ~batch.ended, self.discount)
        errors = taken - self.value(batch.features, 0)[:, 0]
        weights = torch.where(errors > 0, self.config.expectile, 1 - self.config.expectile)
        loss = (self.critics(inputs)[..., 0] - targets).square().mean() + (weights * errors.square()).mean()
        gradient_step(self.critic_optimizer, loss)
        self.target.follow()
        self.updates += 1
        return loss.detach()


class FlowLearner(ReplayingLearner):
    policy: ChunkPolicy

    def _build(self, spec: PolicySpec, recipe: Recipe) -> Policy:
        policy, self.updates_per_step = (
            ChunkPolicy(replace(spec, flow=recipe.flow)),
            recipe.flow.updates_per_step,
        )
        self.agent = FlowAgent(policy, self.config.critic_lr, self.discount)
        return policy

    def start_from(self, policy: ChunkPolicy) -> None:
        """Go on from an earlier policy of the same sizes."""
        self.policy.load_state_dict(policy.state_dict())
        self.agent.flow.load_state_dict(policy.flow.state_dict())
        self.agent.critics.load_state_dict(policy.networks.state_dict())
        self.fresh = False

    def _clone(self, labels: Tensor) -> None:
        config = self.agent.config
        self.policy.calibrate(self.episodes, labels[self._window(torch.arange(len(labels)), config.chunk)])
        for step in range(config.clone_updates):
            self._clone_once(labels, config.lr * min((step + 1) / 100, 1.25 - step / config.clone_updates))

    def collect(self) -> Rollout:
        self.policy.forget()
        return self._play(lambda rows: self.policy.act(rows, self.rng), self.simulator.steps_left(self.steps))

    def learn(self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None) -> dict[str, float]:
        config, labels = self.agent.config, self._infer_actions(self.config.inverse_updates)
        scores = torch.from_numpy(self.score(self.demos.rows.numpy()))
        for _ in range(max(1, round(rollout.valid.sum() * config.updates_per_step))):
            imitation = self._clone_once(labels, config.lr / 4)
            value = self.agent.criticise(self._steps(labels, scores))
        if self.agent.updates >= SETTLING:
            self.policy.candidates.fill_(config.candidates)
        return self.simulator.summary() | {
            "value_loss": finite(value.item(), "the critics' loss"),
            "imitation_loss": finite(imitation.item(), "the cloning loss"),
        }

    def _window(self, index: Tensor, steps: int) -> Tensor:
        """`[B, steps]`: each demo row and those after it. A demo that ends sooner repeats its last."""
        return (index[:, None] + torch.arange(steps)).minimum(self.demos.last[index, None])

    def _clone_once(self, labels: Tensor, lr: float) -> Tensor:
        config, policy = self.agent.config, self.policy
        index = torch.from_numpy(self.rng.integers(len(labels), size=config.batch_size))
        rows, chunks = self.demos.rows[index], labels[self._window(index, config.chunk)]
        return self.agent.clone(policy.features(rows), policy.encode(rows, chunks), lr)

    def _steps(self, labels: Tensor, scores: Tensor) -> Steps:
        """A batch for the critics. Any stretch of an episode counts as a chunk."""
        config, policy, demos = self.agent.config, self.policy, self.demos
        shown = config.batch_size // DEMO_SHARE
        slots = self.rng.integers(len(self.buffer), size=config.batch_size - shown)
        columns = self.buffer.columns
        own = (
            columns["obs"][slots],
            columns["actions"][self.buffer.window(slots, config.executed)],
            *self.buffer.ahead(slots, config.executed),
        )
        window = self._window(
            torch.from_numpy(self.rng.integers(len(labels), size=shown)), config.executed + 1
        )
        first, last = window[:, 0], window[:, -1]
        theirs = demos.rows[first], labels[window[:, :-1]], scores[window[:, 1:]], demos.rows[last]
        rows, chunks, rewards, later, ended = (
            torch.cat([torch.from_numpy(mine), other])
            for mine, other in zip(own, (*theirs, last == demos.last[last]), strict=True)
        )
        return Steps(
            policy.features(rows), policy.encode(rows, chunks), rewards, policy.features(later), ended
        )
