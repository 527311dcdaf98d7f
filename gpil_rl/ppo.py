"""PPO in plain torch: a rollout and its rewards go in, and the policy improves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpil_models.networks import Standardiser, adam, descend, finite
from gpil_models.rollouts import Rollout
from gpil_rl.config import PpoConfig
from gpil_rl.policy import Policy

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
        policy, config = self.policy, self.config
        self.optimizer.param_groups[0]["lr"] = config.lr * (1 - progress)
        columns = self._samples(rollout, rewards * rollout.valid, acted)
        pieces = min(config.minibatches, count := len(columns[0]))
        taught = self._dealt(lessons, pieces) if lessons else []
        stats: dict[str, Tensor] = {}
        for _ in range(config.epochs):
            order = policy.tensor(self.rng.permutation(count))
            chunks = [column.index_select(0, order).tensor_split(pieces) for column in columns]
            for piece, (inputs, *targets) in enumerate(zip(*chunks, strict=True)):
                size = len(inputs)
                if taught:  # in the same pass, since small networks cost by the call
                    shown, answers, weights = taught[piece]
                    inputs = torch.cat([inputs, shown])
                outputs, values = policy.forward(policy.encoder(inputs) if policy.encoder.learns else inputs)
                if taught:
                    loss, stats = self._loss(outputs[:size], values[:size], *targets)
                    loss = loss + weights @ policy.imitation_losses(outputs[size:], answers)
                else:
                    loss, stats = self._loss(outputs, values, *targets)
                descend(self.optimizer, loss, config.max_grad_norm)
        return {name: finite(value.mean().item(), "PPO's loss") for name, value in stats.items()}

    def _dealt(self, lessons: Sequence[Lessons], pieces: int) -> list[tuple[Tensor, ...]]:
        """For each minibatch, its share of the lessons: inputs, unscaled actions and weights."""
        inputs = self._inputs(torch.cat([each.rows for each in lessons]))
        answers = self.policy.unscaled(torch.cat([each.actions for each in lessons]))
        shares = [np.full(len(each.rows), pieces * each.weight / len(each.rows)) for each in lessons]
        columns = inputs, answers, self.policy.tensor(np.concatenate(shares, dtype=np.float32))
        return [tuple(column[piece::pieces] for column in columns) for piece in range(pieces)]

    def _loss(self, outputs: Tensor, values: Tensor, *targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        config = self.config
        actions, old_log_probs, lowest, highest, old_values, gains, returns = targets
        log_probs, entropy = self.policy.log_prob_and_entropy(outputs, actions)
        ratio = (log_probs - old_log_probs).exp()
        surrogate = torch.min(ratio * gains, ratio.clamp(lowest, highest) * gains)
        errors = (values - returns).square()
        if config.clip_values:
            clipped = values.clamp(old_values - config.clip, old_values + config.clip)
            errors = torch.max(errors, (clipped - returns).square())
        loss = torch.sub(errors * (0.5 * config.value_weight), surrogate).mean()
        if config.entropy:
            loss = loss - config.entropy / (actions[0].numel() if config.mean_entropy else 1) * entropy
        return loss, {"value_loss": errors, "surrogate": surrogate, "entropy": entropy}

    def _inputs(self, rows: Tensor) -> Tensor:
        """Features if the encoder is fixed, so that they are computed once and not in every epoch."""
        return rows if self.policy.encoder.learns else self.policy.encoder(rows)

    @torch.no_grad()
    def _samples(self, rollout: Rollout, rewards: np.ndarray, acted: np.ndarray | None) -> list[Tensor]:
        """The valid steps, as the inputs followed by the targets of `_loss`."""
        policy, config, valid = self.policy, self.config, rollout.valid

        def evaluate(rows: np.ndarray) -> np.ndarray:
            results = [policy(policy.encoder(block)) for block in policy.tensor(rows).split(BLOCK)]
            return torch.cat([torch.column_stack(result) for result in results]).cpu().numpy()

        before, after = rollout.before_and_after(evaluate)
        values, done = before[..., -1], rollout.done
        if config.normalise_rewards:
            rewards = self.scaler(rewards, done)
        terminal = rollout.terminated if config.bootstrap_timeouts else done
        estimates = advantages(
            rewards, values, after[..., -1], terminal, done, config.discount, config.gae_lambda
        )
        gains = policy.tensor(estimates[valid]).float()
        rows, old = policy.tensor(rollout.obs[valid]), policy.tensor(before[valid])
        actions = policy.unscaled(policy.tensor(rollout.actions[valid]))
        current = policy.log_prob_and_entropy(old[:, :-1], actions)[0]
        log_probs = current if acted is None else policy.tensor(acted)
        ratio = (current - log_probs).exp()
        return [
            self._inputs(rows),
            actions,
            log_probs,
            ratio * (1 - config.clip),
            ratio * (1 + config.clip),
            old[:, -1],
            (gains - gains.mean()) / (gains.std(correction=0) + 1e-5),
            gains + old[:, -1],
        ]
