"""PPO in plain torch: a rollout and its rewards go in, and the policy improves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from gpil_models.data.rollouts import Rollout
from gpil_models.nets.mlp import Standardiser
from gpil_models.nets.optim import adam, finite, gradient_step
from gpil_rl.algorithms.policy import Gaussian, Policy
from gpil_rl.config import PpoConfig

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


class Targets(NamedTuple):
    """What PPO knows of each sample before it starts on a rollout."""

    actions: Tensor  # unscaled: [B, A], or [B] indices. The rest are [B].
    log_probs: Tensor  # under the policy that took the action
    ratios: Tensor  # at the start of the update: 1, unless an earlier policy took the action
    advantages: Tensor  # normalised
    values: Tensor
    returns: Tensor


def ppo_loss(
    actor: Categorical | Gaussian, values: Tensor, old: Targets, config: PpoConfig
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss of one minibatch (Schulman et al., 2017), and its terms."""
    ratio = (actor.log_prob(old.actions) - old.log_probs).exp()
    # min(r A, clip(r) A), since clipping only ever caps r A.
    ceiling = old.ratios * (old.advantages + config.clip * old.advantages.abs())
    surrogate = (ratio * old.advantages).clamp(max=ceiling).mean()

    errors = nn.functional.mse_loss(values, old.returns, reduction="none")
    if config.clip_values:
        near = old.values + (values - old.values).clamp(-config.clip, config.clip)
        errors = torch.maximum(errors, (near - old.returns).square())
    value_loss = errors.mean()

    entropy = actor.entropy().mean()
    entropy_weight = config.entropy / (actor.event_shape.numel() if config.mean_entropy else 1)

    loss = config.value_weight / 2 * value_loss - surrogate - entropy_weight * entropy
    return loss, {"value_loss": value_loss, "surrogate": surrogate, "entropy": entropy}


@dataclass(frozen=True)
class Imitation:
    """States and actions to clone, in a term that is added to PPO's loss."""

    rows: Tensor
    actions: Tensor
    weight: float


class RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return."""

    STATE = ("returns", "spread")

    def __init__(self, envs: int, discount: float) -> None:
        self.discount = discount
        self.returns = np.zeros(envs, dtype=np.float32)
        self.spread = Standardiser(1)

    def __call__(self, rewards: np.ndarray, done: np.ndarray, valid: np.ndarray) -> np.ndarray:
        seen = np.empty(rewards.shape, dtype=np.float32)
        for t, reward in enumerate(rewards):
            seen[t] = self.discount * self.returns + reward
            self.returns = seen[t] * ~done[t]
        self.spread.update(torch.from_numpy(seen[valid, None]))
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
        imitate: Sequence[Imitation] = (),
        acted: np.ndarray | None = None,
    ) -> dict[str, float]:
        """`progress` runs from 0 to 1 over the run.

        If an earlier policy acted, `acted` holds its log-probabilities of the valid steps. They weight the
        samples, while clipping stays centred on the current policy (Hilton, Cobbe and Schulman, 2022).
        """
        config, policy = self.config, self.policy
        self.optimizer.param_groups[0]["lr"] = config.lr * (1 - progress)
        inputs, targets = self._samples(rollout, rewards * rollout.valid, acted)
        pieces = min(config.minibatches, len(inputs))
        cloned = self._imitation_batches(imitate, pieces) if imitate else [None] * pieces
        terms: dict[str, Tensor] = {}
        for _ in range(config.epochs):
            order = policy.tensor(self.rng.permutation(len(inputs)))
            shuffled = (column.index_select(0, order).tensor_split(pieces) for column in (inputs, *targets))
            for extra, own, *old in zip(cloned, *shuffled, strict=True):
                terms = self._step(own, Targets(*old), extra)
        return {name: finite(value.item(), "PPO's loss") for name, value in terms.items()}

    def _step(self, inputs: Tensor, old: Targets, cloned: Sequence[Tensor] | None) -> dict[str, Tensor]:
        policy, size = self.policy, len(inputs)
        if cloned:  # in the same pass, since small networks cost by the call
            inputs = torch.cat([inputs, cloned[0]])
        outputs, values = policy(policy.encoder(inputs) if policy.encoder.learns else inputs).unbind()
        own, others = outputs.split([size, len(inputs) - size])
        loss, terms = ppo_loss(policy.distribution(own), values[:size, 0], old, self.config)
        if cloned:
            _, actions, weights = cloned
            loss = loss + weights @ policy.imitation_losses(others, actions)
        gradient_step(self.optimizer, loss, self.config.max_grad_norm)
        return terms

    def _imitation_batches(self, imitate: Sequence[Imitation], pieces: int) -> Sequence[list[Tensor] | None]:
        """Each minibatch's share: inputs, unscaled actions, and the weight of each."""
        inputs = self._inputs(torch.cat([each.rows for each in imitate]))
        actions = self.policy.unscaled(torch.cat([each.actions for each in imitate]))
        shares = [np.full(len(each.rows), pieces * each.weight / len(each.rows)) for each in imitate]
        weights = self.policy.tensor(np.concatenate(shares, dtype=np.float32))
        return [[column[piece::pieces] for column in (inputs, actions, weights)] for piece in range(pieces)]

    def _inputs(self, rows: Tensor) -> Tensor:
        """Features if the encoder is fixed, so that they are computed once and not in every epoch."""
        return rows if self.policy.encoder.learns else self.policy.encoder(rows)

    @torch.no_grad()
    def _samples(
        self, rollout: Rollout, rewards: np.ndarray, acted: np.ndarray | None
    ) -> tuple[Tensor, Targets]:
        """The valid steps: their inputs and targets."""
        policy, config, valid = self.policy, self.config, rollout.valid

        def evaluate(rows: np.ndarray) -> np.ndarray:
            blocks = [policy(policy.encoder(block)) for block in policy.tensor(rows).split(BLOCK)]
            outputs, values = torch.cat(blocks, dim=1).numpy(force=True)
            return np.column_stack([outputs, values[:, 0]])

        before, after = rollout.before_and_after(evaluate)
        values, done = before[..., -1], rollout.done
        if config.normalise_rewards:
            rewards = self.scaler(rewards, done, valid)
        terminal = rollout.terminated if config.bootstrap_timeouts else done
        estimates = advantages(
            rewards, values, after[..., -1], terminal, done, config.discount, config.gae_lambda
        )
        advantage, old_values = (policy.tensor(column[valid]).float() for column in (estimates, values))
        actions = policy.unscaled(policy.tensor(rollout.actions[valid]))
        current = policy.distribution(policy.tensor(before[valid][:, :-1])).log_prob(actions)
        log_probs = current if acted is None else policy.tensor(acted)
        return self._inputs(policy.tensor(rollout.obs[valid])), Targets(
            actions=actions,
            log_probs=log_probs,
            ratios=(current - log_probs).exp(),
            advantages=(advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-5),
            values=old_values,
            returns=advantage + old_values,
        )
