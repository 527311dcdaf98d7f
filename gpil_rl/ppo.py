"""PPO in plain torch: a rollout and its rewards go in, and the policy improves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpil_models.descent import Gradients, adam, descend, finite
from gpil_models.networks import Standardiser
from gpil_models.rollouts import Rollout
from gpil_rl.config import PpoConfig
from gpil_rl.objective import Targets, slopes
from gpil_rl.policy import ACTOR, CRITIC, Policy

BLOCK = 512  # rows per forward pass without gradients, which keeps activations in the cache


def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminal: np.ndarray,
    done: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates `[T, N]`. Nothing follows a `terminal` step; `done` ends the sum."""
    estimates = rewards + discount * next_values * ~terminal - values
    carried = discount * gae_lambda * ~done
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += carried[t] * estimates[t + 1]
    return estimates


@dataclass(frozen=True)
class Lessons:
    """States and actions to imitate beside PPO's own loss."""

    rows: Tensor
    actions: Tensor
    weight: float


class Lesson(NamedTuple):
    """One minibatch's share of all the lessons."""

    inputs: Tensor
    actions: np.ndarray  # unscaled
    weights: np.ndarray  # [B, 1]


class RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return."""

    STATE = ("returns", "spread")

    def __init__(self, envs: int, discount: float) -> None:
        self.discount = discount
        self.returns = np.zeros(envs, dtype=np.float32)
        self.spread = Standardiser(1)

    def __call__(self, rewards: np.ndarray, done: np.ndarray) -> np.ndarray:
        seen = np.empty(rewards.shape, dtype=np.float32)
        for t, reward in enumerate(rewards):
            seen[t] = self.discount * self.returns + reward
            self.returns = seen[t] * ~done[t]
        self.spread.update(torch.from_numpy(seen).reshape(-1, 1))
        return rewards / self.spread.std.item()


class Ppo:
    STATE = ("optimizer", "scaler")

    def __init__(self, policy: Policy, config: PpoConfig, envs: int, rng: np.random.Generator) -> None:
        self.policy, self.config, self.rng = policy, config, rng
        self.optimizer = adam(policy, config.lr, eps=1e-5)
        self.scaler = RewardScaler(envs, config.discount)

    def update(
        self,
        rollout: Rollout,
        rewards: np.ndarray,
        progress: float,
        lessons: Sequence[Lessons] = (),
        acted: np.ndarray | None = None,
    ) -> dict[str, float]:
        """`progress` runs from 0 to 1 over the run.

        If an earlier policy acted, `acted` holds its log-probabilities of the valid steps. They weight the
        samples, while clipping stays centred on the current policy (Hilton, Cobbe and Schulman, 2022).
        """
        config = self.config
        self.optimizer.param_groups[0]["lr"] = config.lr * (1 - progress)
        inputs, actions, targets = self._samples(rollout, rewards * rollout.valid, acted)
        pieces = min(config.minibatches, len(inputs))
        taught = self._dealt(lessons, pieces) if lessons else [None] * pieces
        terms: dict[str, np.ndarray] = {}
        for _ in range(config.epochs):
            order = np.array_split(self.rng.permutation(len(inputs)), pieces)
            for index, lesson in zip(order, taught, strict=True):
                chosen = inputs.index_select(0, self.policy.tensor(index))
                terms = self._step(chosen, actions[index], Targets(*targets[:, index]), lesson)
        return {name: finite(float(np.mean(value)), "PPO's loss") for name, value in terms.items()}

    @np.errstate(all="ignore")  # `finite` reports what comes of it
    def _step(
        self, inputs: Tensor, actions: np.ndarray, targets: Targets, lesson: Lesson | None
    ) -> dict[str, np.ndarray]:
        policy, size = self.policy, len(inputs)
        if lesson:  # in the same pass, since small networks cost by the call
            inputs = torch.cat([inputs, lesson.inputs])
        both, backward = policy.differentiable(inputs)
        outputs, values = both.numpy(force=True)
        found = slopes(policy.distribution(outputs[:size], actions), values[:size, 0], targets, self.config)
        by_both = np.zeros(both.shape, np.float32)
        by_both[ACTOR, :size], by_both[CRITIC, :size, 0] = found.outputs, found.values
        if lesson:
            taught = policy.distribution(outputs[size:], lesson.actions)
            by_both[ACTOR, size:] = lesson.weights * taught.imitation_slopes()
        by_noise: Gradients = {} if found.log_std is None else {policy.log_std: policy.tensor(found.log_std)}
        descend(self.optimizer, by_noise | backward(policy.tensor(by_both)), self.config.max_grad_norm)
        return found.terms

    def _dealt(self, lessons: Sequence[Lessons], pieces: int) -> Sequence[Lesson | None]:
        inputs = self._inputs(torch.cat([each.rows for each in lessons]))
        answers = self.policy.unscaled(torch.cat([each.actions for each in lessons])).numpy(force=True)
        shares = [np.full((len(each.rows), 1), pieces * each.weight / len(each.rows)) for each in lessons]
        weights = np.concatenate(shares, dtype=np.float32)
        return [
            Lesson(inputs[piece::pieces], answers[piece::pieces], weights[piece::pieces])
            if piece < len(inputs)
            else None
            for piece in range(pieces)
        ]

    def _inputs(self, rows: Tensor) -> Tensor:
        """Features if the encoder is fixed, so that they are computed once and not in every epoch."""
        return rows if self.policy.encoder.learns else self.policy.encoder(rows)

    @torch.no_grad()
    def _samples(
        self, rollout: Rollout, rewards: np.ndarray, acted: np.ndarray | None
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The valid steps: inputs, unscaled actions, and their `Targets` as the rows of an array."""
        policy, config, valid = self.policy, self.config, rollout.valid

        def evaluate(rows: np.ndarray) -> np.ndarray:
            blocks = [policy(policy.encoder(block)) for block in policy.tensor(rows).split(BLOCK)]
            outputs, values = torch.cat(blocks, dim=1).numpy(force=True)
            return np.column_stack([outputs, values[:, 0]])

        before, after = rollout.before_and_after(evaluate)
        values, done = before[..., -1], rollout.done
        if config.normalise_rewards:
            rewards = self.scaler(rewards, done)
        terminal = rollout.terminated if config.bootstrap_timeouts else done
        estimates = advantages(
            rewards, values, after[..., -1], terminal, done, config.discount, config.gae_lambda
        )
        gains, old_values = estimates[valid], values[valid]
        actions = policy.unscaled(policy.tensor(rollout.actions[valid])).numpy(force=True)
        current = policy.distribution(before[valid][:, :-1], actions).log_probs
        log_probs = current if acted is None else acted
        normalised = (gains - gains.mean()) / (gains.std() + 1e-5)
        ceilings = np.exp(current - log_probs) * (normalised + config.clip * np.abs(normalised))
        targets = Targets(log_probs, normalised, ceilings, old_values, gains + old_values)
        return self._inputs(policy.tensor(rollout.obs[valid])), actions, np.array(targets, np.float32)
