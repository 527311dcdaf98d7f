"""PPO's loss, differentiated by hand up to the networks' outputs.

On minibatches this small, autograd spends as long on the loss as on a layer. A test holds the two equal.
"""

import math
from typing import NamedTuple

import numpy as np

from gpil_rl.config import PpoConfig

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Gaussian:
    """Means `[B, A]`, and `actions` in their units. Slopes are by the means and by `log_std`."""

    def __init__(self, outputs: np.ndarray, log_std: np.ndarray, actions: np.ndarray) -> None:
        self.precision = np.exp(-2 * log_std)
        self.errors = actions - outputs
        self.squares = self.errors * self.errors
        constant = log_std.sum() + LOG_SQRT_2PI * len(log_std)
        self.log_probs = self.squares @ (-0.5 * self.precision) - constant
        self.entropy = constant + len(log_std) / 2

    def slopes(self, weights: np.ndarray, entropy_weight: float) -> tuple[np.ndarray, np.ndarray | None]:
        """Of `weights @ log_probs + entropy_weight * entropy`."""
        by_log_std = weights @ self.squares * self.precision + (entropy_weight - weights.sum())
        return self.errors * self.precision * weights[:, None], by_log_std

    def imitation_slopes(self) -> np.ndarray:
        """Of each row's mean squared error."""
        return self.errors * (-2 / len(self.precision))


class Categorical:
    """Logits `[B, A]`, with the interface of `Gaussian`. It has no use for `log_std`."""

    def __init__(self, outputs: np.ndarray, log_std: np.ndarray, actions: np.ndarray) -> None:
        shifted = outputs - outputs.max(axis=1, keepdims=True)
        self.logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        self.probs = np.exp(self.logs)
        self.errors = (actions[:, None] == np.arange(outputs.shape[1])) - self.probs
        self.log_probs = self.logs[np.arange(len(actions)), actions]
        self.entropies = -(self.probs * self.logs).sum(axis=1, keepdims=True)
        self.entropy = self.entropies.mean()

    def slopes(self, weights: np.ndarray, entropy_weight: float) -> tuple[np.ndarray, np.ndarray | None]:
        of_entropy = self.probs * (self.logs + self.entropies) / -len(weights)
        return self.errors * weights[:, None] + entropy_weight * of_entropy, None

    def imitation_slopes(self) -> np.ndarray:
        """Of each row's cross-entropy."""
        return -self.errors


class Targets(NamedTuple):
    """What PPO knows of each sample before it starts on a rollout, each `[B]`."""

    log_probs: np.ndarray  # when the action was taken
    gains: np.ndarray  # normalised advantages
    ceilings: np.ndarray  # the most that the probability ratio times the gain may count for
    values: np.ndarray
    returns: np.ndarray


class Slopes(NamedTuple):
    outputs: np.ndarray
    values: np.ndarray
    log_std: np.ndarray | None
    terms: dict[str, np.ndarray]  # of the loss, by sample


def slopes(actor: Gaussian | Categorical, values: np.ndarray, targets: Targets, config: PpoConfig) -> Slopes:
    """Of `mean(value_weight / 2 * value_loss - surrogate) - entropy_weight * entropy`."""
    count = len(values)
    gained = np.exp(actor.log_probs - targets.log_probs) * targets.gains
    entropy_weight = config.entropy
    if config.mean_entropy and isinstance(actor, Gaussian):
        entropy_weight /= len(actor.precision)
    by_outputs, by_log_std = actor.slopes(
        np.where(gained <= targets.ceilings, gained / -count, 0), -entropy_weight
    )

    errors = values - targets.returns
    value_loss = errors * errors
    if config.clip_values:
        clipped = (
            np.clip(values, targets.values - config.clip, targets.values + config.clip) - targets.returns
        )
        errors *= value_loss >= clipped * clipped
        value_loss = np.maximum(value_loss, clipped * clipped)
    terms = {
        "value_loss": value_loss,
        "surrogate": np.minimum(gained, targets.ceilings),
        "entropy": actor.entropy,
    }
    return Slopes(by_outputs, errors * (config.value_weight / count), by_log_std, terms)
