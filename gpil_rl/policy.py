"""The actor and critic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_models.descent import Gradients, gradients
from gpil_models.encoders import Encoder
from gpil_models.goals import GoalRule
from gpil_models.networks import MemberMlp, initialise_orthogonally
from gpil_rl.config import PolicyConfig
from gpil_rl.objective import Categorical, Gaussian

ACTOR, CRITIC = 0, 1


@dataclass(frozen=True)
class Actions:
    """An action space as plain data. Learners see a Box as a flat vector and a Discrete as 0 to size - 1."""

    size: int
    shape: tuple[int, ...] | None = None  # None if discrete
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    start: int = 0

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        if isinstance(space, gym.spaces.Discrete):
            return cls(int(space.n), start=int(space.start))
        if not isinstance(space, gym.spaces.Box):
            raise GpilError(f"actions must be a Box or Discrete space; found {type(space).__name__}")
        low, high = (
            tuple(np.nan_to_num(x.astype(np.float32)).ravel().tolist()) for x in (space.low, space.high)
        )
        return cls(len(low), space.shape, low, high)

    @property
    def discrete(self) -> bool:
        return self.shape is None

    def centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each range; 0 and 1 where it is unbounded."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = high - low < 1e6
        return np.where(bounded, (low + high) / 2, 0), np.where(bounded, (high - low) / 2, 1)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions if self.discrete else actions.clip(self.low, self.high).astype(np.float32)

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        return actions + self.start if self.shape is None else self.clip(actions).reshape(-1, *self.shape)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.discrete:
            return rng.integers(self.size, size=count)
        centre, reach = self.centre_and_reach()
        return (centre + reach * rng.uniform(-1, 1, (count, self.size))).astype(np.float32)


@dataclass(frozen=True)
class PolicySpec:
    """All that is needed to build a policy again."""

    layout: Layout
    actions: Actions
    config: PolicyConfig
    goal: GoalRule | None = None
    squashed: bool = False  # whether outputs pass through tanh, as in SAC and DDPG


class Policy(nn.Module):
    """Two perceptrons on one encoder, run as one. The actor's outputs are logits or a Gaussian's mean.

    A continuous action is `centre + scale * output`.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec, self.discrete = spec, spec.actions.discrete
        config, size = spec.config, spec.actions.size
        self.rough = config.mixed_precision and config.scaling != "raw"  # eight bits would blur raw positions
        self.encoder = Encoder(spec.layout, config.scaling, spec.goal)
        self.networks = MemberMlp(2, [self.encoder.size, *config.hidden, size], config.activation)
        self.learned = [*self.encoder.parameters(), *self.networks.parameters()]
        self.log_std = nn.Parameter(torch.full((size,), math.log(config.std)))
        centre, reach = spec.actions.centre_and_reach()
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(reach, dtype=torch.float32).clamp(min=1e-8))
        self._initialise(head_gain=0.01 if self.discrete else config.head_gain)

    @torch.no_grad()
    def _initialise(self, head_gain: float) -> None:
        head = self.networks.layers[-1]
        initialise_orthogonally(self)
        nn.init.orthogonal_(head.weight[ACTOR], head_gain)
        nn.init.orthogonal_(head.weight[CRITIC, :, :1])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.centre.device)

    def forward(self, features: Tensor) -> Tensor:
        """From features to `[2, B, A]`: the actor's outputs, then the values in the first column."""
        return self.networks.forward(features, rough=self.rough)

    def differentiable(self, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Gradients]]:
        """`forward`, and the way from slopes by its outputs to the gradients.

        `inputs` are rows if the encoder learns, and otherwise its features.
        """
        if self.encoder.learns:
            inputs = self.encoder(inputs)
        elif self.rough and self.networks.worth_rounding(inputs, members=2):
            return self.networks.rough_pass(inputs)  # autograd would add a fifth to PPO's step
        outputs = self.forward(inputs)
        return outputs, partial(gradients, outputs, self.learned)

    def actor(self, rows: Tensor, exact: bool = False) -> Tensor:
        return self.networks.forward(self.encoder.forward(rows), ACTOR, self.rough and not exact)

    def unscaled(self, actions: Tensor) -> Tensor:
        """Actions in the units of the actor's outputs."""
        return actions if self.discrete else (actions - self.centre) / self.scale

    def distribution(self, outputs: np.ndarray, unscaled: np.ndarray) -> Categorical | Gaussian:
        """What the actor's outputs make of these actions."""
        return (Categorical if self.discrete else Gaussian)(outputs, self.log_std.numpy(force=True), unscaled)

    @torch.no_grad()
    def log_probs(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outputs, unscaled = self.actor(self.tensor(rows)), self.unscaled(self.tensor(actions))
        return self.distribution(outputs.numpy(force=True), unscaled.numpy(force=True)).log_probs

    def imitation_losses(self, outputs: Tensor, unscaled: Tensor) -> Tensor:
        """`[B]`: cross-entropy, or the mean squared error in units of the action scale."""
        if self.discrete:
            return nn.functional.cross_entropy(outputs, unscaled, reduction="none")
        return (outputs - unscaled).square().mean(dim=1)

    @torch.inference_mode()
    def act(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Sample actions with `rng`, or without it take the likeliest."""
        outputs = self.actor(self.tensor(rows), exact=True)
        if self.discrete:
            logits = outputs.cpu().numpy()
            return (logits if rng is None else logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        if rng is not None:
            noise = self.tensor(rng.standard_normal(outputs.shape, dtype=np.float32))
            outputs = torch.addcmul(outputs, self.log_std.exp(), noise)
        return (
            torch.addcmul(self.centre, self.scale, outputs.tanh() if self.spec.squashed else outputs)
            .cpu()
            .numpy()
        )
