"""The actor and critic, and the final policy of a run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn
from torch.distributions import Categorical

from gpil_data.layout import Layout, Observations
from gpil_models.goals.rule import StoredRule
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp, initialise_orthogonally
from gpil_models.rewards.saving import load_tensors, save_tensors
from gpil_models.vision.sight import sight_tensors, with_vision
from gpil_rl.config import FlowConfig, PolicyConfig
from gpil_rl.envs.spaces import Actions

ACTOR, CRITIC = 0, 1
POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True)
class PolicySpec:
    """All that is needed to build a policy again."""

    layout: Layout
    actions: Actions
    config: PolicyConfig
    goal: StoredRule = None
    squashed: bool = False  # whether outputs pass through tanh, as in SAC and DDPG
    critic: bool = True  # whether a second network runs beside the actor
    flow: FlowConfig | None = None  # if it is a `ChunkPolicy`


SPEC = TypeAdapter(PolicySpec)


class Gaussian(NamedTuple):
    """Independent normal variables, with a third of the operations that `torch.distributions` takes."""

    mean: Tensor  # [B, A]
    log_std: Tensor  # [A]

    @property
    def event_shape(self) -> torch.Size:
        return self.log_std.shape

    def entropy(self) -> Tensor:
        return self.log_std.sum() + len(self.log_std) * math.log(2 * math.pi * math.e) / 2

    def log_prob(self, actions: Tensor) -> Tensor:
        errors = nn.functional.mse_loss(self.mean, actions, reduction="none")
        return torch.addmv(
            len(self.log_std) / 2 - self.entropy(), errors, (-2 * self.log_std).exp(), alpha=-0.5
        )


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
        # The eight bits of bfloat16 would blur raw positions.
        self.autocast = config.mixed_precision and config.scaling != "raw"
        self.encoder = Encoder(spec.layout, config.scaling, spec.goal)
        self.networks = MemberMlp(
            1 + spec.critic, [self.encoder.size, *config.hidden, size], config.activation
        )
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
        if self.spec.critic:
            nn.init.orthogonal_(head.weight[CRITIC, :, :1])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.centre.device)

    def forward(self, features: Tensor) -> Tensor:
        """From features to `[2, B, A]`: the actor's outputs, then the values in the first column."""
        return self.networks(features, autocast=self.autocast)

    def actor(self, rows: Tensor, exact: bool = False) -> Tensor:
        return self.networks(self.encoder(rows), ACTOR, self.autocast and not exact)

    def scaled(self, outputs: Tensor) -> Tensor:
        """Continuous actions from the actor's `[B, A]` outputs."""
        return torch.addcmul(self.centre, self.scale, outputs.tanh() if self.spec.squashed else outputs)

    def unscaled(self, actions: Tensor) -> Tensor:
        """Actions in the units of the actor's outputs."""
        return actions if self.discrete else (actions - self.centre) / self.scale

    def distribution(self, outputs: Tensor) -> Categorical | Gaussian:
        """Over unscaled actions, from the actor's `[B, A]` outputs."""
        return (
            Categorical(logits=outputs, validate_args=False)
            if self.discrete
            else Gaussian(outputs, self.log_std)
        )

    @torch.no_grad()
    def log_probs(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outputs, unscaled = self.actor(self.tensor(rows)), self.unscaled(self.tensor(actions))
        return self.distribution(outputs).log_prob(unscaled).cpu().numpy()

    def imitation_losses(self, outputs: Tensor, unscaled: Tensor) -> Tensor:
        """`[B]`: cross-entropy, or the mean squared error in units of the action scale."""
        if self.discrete:
            return nn.functional.cross_entropy(outputs, unscaled, reduction="none")
        return nn.functional.mse_loss(outputs, unscaled, reduction="none").mean(dim=1)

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
        return self.scaled(outputs).cpu().numpy()


class FinalPolicy:
    """Maps a NumPy batch of raw observations to actions.

    Continuous actions are the Gaussian's mean. Discrete ones are sampled from a seeded generator, since
    the likeliest action alone can walk into the same wall for ever. A policy of `learner=flow` plays out
    chunks of actions, so give it each environment's observations in order, and in the same row.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rng = np.random.default_rng(0) if policy.discrete else None

    def act(self, rows: np.ndarray) -> np.ndarray:
        return self.policy.act(rows, self.rng)

    def __call__(self, obs: Observations) -> Any:
        spec = self.policy.spec
        return spec.actions.for_env(self.act(spec.layout.pack(obs)))


def save_policy(policy: Policy, folder: str | Path) -> None:
    """Write `policy.safetensors` into a folder, for `load_policy`."""
    tensors = policy.state_dict() | sight_tensors(policy.spec.layout)
    save_tensors(Path(folder) / POLICY_FILE, tensors, SPEC.dump_python(policy.spec, mode="json"))


def load_policy(folder: str | Path) -> FinalPolicy:
    """The policy of a run folder, exactly as it was evaluated."""
    from gpil_rl.algorithms.chunk_policy import ChunkPolicy

    tensors, description = load_tensors(Path(folder) / POLICY_FILE)
    spec = SPEC.validate_python(description)
    spec = replace(spec, layout=with_vision(spec.layout, tensors))
    policy = (ChunkPolicy if spec.flow else Policy)(spec)
    policy.load_state_dict(tensors)
    return FinalPolicy(policy.eval())
