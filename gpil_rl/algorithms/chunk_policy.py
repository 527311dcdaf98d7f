"""A policy that draws several actions at a time, since people hesitate and do one thing in several ways."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_models.nets.flow import Flow
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.whitening import Whitener
from gpil_rl.algorithms.policy import Policy, PolicySpec

TEMPERATURE = 0.5  # the deviation of the final policy's noise; a learner explores with 1


class ChunkPolicy(Policy):
    """A flow draws chunks of actions, and `networks`, two critics, pick the one to take.

    A chunk is held as its difference from a linear function of the state, so that targets for a position
    are drawn as offsets from it. Each row of a batch keeps its chunk from call to call. It gets a new one
    when that is used up, or when its state has jumped as it does at a reset.
    """

    frequency: Tensor  # [D]: radians per unit of each column that wraps round, and 0 for the others
    baseline: Tensor  # [D + 1, A]
    spread: Tensor  # [chunk, 1]
    stride: Tensor  # a longer change of the standardised state is a jump
    candidates: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        assert spec.flow is not None
        self.config, columns, width = spec.flow, spec.layout.size, spec.actions.size
        if self.config.executed > self.config.chunk:
            raise GpilError("flow.executed cannot be more than flow.chunk")
        self.size = self.encoder.size + 2 * columns
        self.flow = Flow(self.size, self.config.chunk * width, self.config.width)
        sizes = [self.size + self.config.executed * width, *spec.config.hidden, 1]
        self.networks = MemberMlp(2, sizes, spec.config.activation, layer_norm=True)
        self.register_buffer("frequency", torch.zeros(columns))
        self.register_buffer("baseline", torch.zeros(columns + 1, width))
        self.register_buffer("spread", torch.ones(self.config.chunk, 1))
        self.register_buffer("stride", torch.ones(()))
        self.register_buffer("candidates", torch.tensor(1))  # until the critics have learned
        self.rng = np.random.default_rng(0)
        self.forget()

    @property
    def whitener(self) -> Whitener:
        return self.encoder.parts[0][0]

    def forget(self, count: int = 0) -> None:
        self.planned = torch.zeros(count, self.config.executed, self.spec.actions.size)
        self.taken = torch.full((count,), self.config.executed)
        self.seen = torch.zeros(count, self.spec.layout.size)

    def calibrate(self, episodes: list[Tensor], chunks: Tensor) -> None:
        """From the demos, and the `[S, chunk, A]` unscaled actions that follow each of their states."""
        rows, steps = torch.cat(episodes), torch.cat([episode.diff(dim=0) for episode in episodes])
        span = rows.amax(dim=0) - rows.amin(dim=0)
        wraps = (steps.abs() > 0.9 * span).any(dim=0)
        self.frequency.copy_(torch.where(wraps, 2 * math.pi / span, 0))
        self.stride.copy_(2 * np.quantile((steps * self.whitener.gain).norm(dim=1), 0.99) * torch.ones(()))
        inputs = self._affine(rows).double()
        gram = inputs.T @ inputs + 1e-4 * len(rows) * torch.eye(inputs.shape[1])
        self.baseline.copy_(torch.linalg.solve(gram, inputs.T @ chunks[:, 0].double()))
        self.spread.fill_(1)
        self.spread.copy_(self.encode(rows, chunks).square().mean(dim=(0, 2)).sqrt()[:, None] + 1e-6)

    def features(self, rows: Tensor) -> Tensor:
        angles = (rows - self.whitener.mean) * self.frequency
        return torch.cat([self.encoder(rows) / 1.4, angles.sin(), angles.cos() * (self.frequency > 0)], dim=1)

    def encode(self, rows: Tensor, chunks: Tensor) -> Tensor:
        """`[B, n, A]` unscaled actions as the networks hold them."""
        return (chunks - (self._affine(rows) @ self.baseline)[:, None]) / self.spread[: chunks.shape[1]]

    def _affine(self, rows: Tensor) -> Tensor:
        return nn.functional.pad(self.whitener.standard(rows), (0, 1), value=1)

    def plan(self, rows: Tensor, rng: np.random.Generator, temperature: float) -> Tensor:
        """`[B, executed, A]`: the unscaled actions of each state's best candidate."""
        return self.choose(rows, temperature * self.tensor(self.noise(len(rows), rng)))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`[B, candidates, chunk * A]` standard normal numbers."""
        size = self.config.chunk * self.spec.actions.size
        return rng.standard_normal((count, int(self.candidates), size), np.float32)

    def choose(self, rows: Tensor, noise: Tensor) -> Tensor:
        """`plan` once the noise is drawn, in operations that can be exported."""
        config, count = self.config, noise.shape[1]
        features = self.features(rows)[:, None].expand(-1, count, -1).flatten(0, 1)
        drawn = self.flow.sample(features, noise.flatten(0, 1))
        drawn = drawn.unflatten(1, (config.chunk, -1))[:, : config.executed]
        values = self.networks(torch.cat([features, drawn.flatten(1)], dim=1)).mean(dim=0)
        best = drawn[count * torch.arange(rows.shape[0]) + values.view(-1, count).argmax(dim=1)]
        baseline = self._affine(rows) @ self.baseline
        return (baseline[:, None] + best * self.spread[: config.executed]).clamp(-1, 1)

    @torch.no_grad()
    def act(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        if len(rows) != len(self.taken):
            self.forget(len(rows))
        states = self.tensor(rows)
        standard = self.whitener.standard(states)
        due = (self.taken == self.config.executed) | ((standard - self.seen).norm(dim=1) > self.stride)
        if due.any():
            self.planned[due] = self.plan(states[due], rng or self.rng, 1 if rng else TEMPERATURE)
            self.taken[due] = 0
        outputs = self.planned[torch.arange(len(rows)), self.taken]
        self.taken, self.seen = self.taken + 1, standard
        return (self.centre + self.scale * outputs).numpy()
