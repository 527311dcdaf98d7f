"""Inverse dynamics models: which action led from one state to the next."""

import torch
from torch import Tensor, nn

from gpil_data.layout import Layout
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp, Standardiser
from gpil_models.nets.whitening import inverse_spread

UNUSED = 0.03  # an input whose weights are shorter than this has next to no effect
FEW = 32
WIDEST_SOLVED = 512  # columns; the time of a regression grows with their cube


def sparse_regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    """`[I, O]` weights from ridge regressions that each penalise the inputs which the last one used least.

    Of two inputs that nearly always agree, it keeps the better. Gradient steps would settle on either.
    """
    inputs = inputs.double()
    gram, cross = inputs.T @ inputs / len(inputs), inputs.T @ outputs.double() / len(inputs)
    weights = torch.ones_like(cross) / cross.shape[1] ** 0.5
    for _ in range(20):
        weights = torch.linalg.solve(gram + (1e-4 / (weights.square().sum(dim=1) + 1e-6)).diag(), cross)
    return weights


class InverseDynamics(nn.Module):
    """Sees a state and its change, which is scaled on its own because it is far smaller than the state.

    With `linear`, a linear map of the inputs is added to the perceptron's output.
    """

    def __init__(self, layout: Layout, outputs: int, hidden: tuple[int, ...], linear: bool = False) -> None:
        super().__init__()
        self.encoder = Encoder(layout, "floored")
        self.change = Standardiser(layout.size, floored=True) if layout.is_vector else Encoder(layout, "raw")
        self.network = MemberMlp(1, [2 * self.encoder.size, *hidden, outputs], "relu")
        self.linear = nn.Parameter(torch.zeros(2 * self.encoder.size, outputs)) if linear else None

    @torch.no_grad()
    def start(self, rows: Tensor, next_rows: Tensor, outputs: Tensor) -> None:
        """Scale the inputs by these transitions, and start the linear map at a sparse fit to them."""
        self.encoder.observe(rows)
        if isinstance(self.change, Standardiser):
            self.change.update(next_rows - rows)
            if self.linear is not None and rows.shape[1] <= WIDEST_SOLVED:
                self.linear.copy_(sparse_regression(self.inputs(rows, next_rows), outputs))

    def inputs(self, rows: Tensor, next_rows: Tensor) -> Tensor:
        change = self.change(next_rows.float() - rows.float())
        return torch.cat([self.encoder(rows), change], dim=1)

    def inputs_used(self) -> Tensor:
        """A smooth count of the inputs that have weights. It flattens out, so needed ones hardly shrink.

        Past `FEW` inputs each counts for less, since a robot with many joints needs most of its state.
        """
        weights = self.network.layers[0].weight[0]
        if self.linear is not None:
            weights = torch.cat([weights, self.linear], dim=1)
        return (1 + weights.norm(dim=1) / UNUSED).log10().sum() * min(1, FEW / len(weights))

    def forward(self, rows: Tensor, next_rows: Tensor) -> Tensor:
        """`[B, A]`: actions in units of the action range, or logits."""
        inputs = self.inputs(rows, next_rows)
        outputs = self.network(inputs, 0)
        return outputs if self.linear is None else outputs.addmm(inputs, self.linear)


def lagged(previous: Tensor, rows: Tensor, next_rows: Tensor) -> Tensor:
    """`[B, 3 D]`: states, their changes, and the changes before, since arms lag behind their commands."""
    return torch.cat([rows, next_rows - rows, rows - previous], dim=1)


class LaggedInverseDynamics(nn.Module):
    """From `lagged` steps to actions in ±1: a sparse linear fit, and a perceptron that corrects it."""

    mean: Tensor
    gain: Tensor
    linear: Tensor

    def __init__(self, columns: int, outputs: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3 * columns))
        self.register_buffer("gain", torch.ones(3 * columns))
        self.register_buffer("linear", torch.zeros(3 * columns + 1, outputs, dtype=torch.float64))
        self.network = MemberMlp(1, [3 * columns + 1 + outputs, *hidden, outputs], "relu")

    def start(self, demo_steps: Tensor, steps: Tensor, actions: Tensor) -> None:
        """Scale the inputs by the demos and by random play, and fit the linear map to the latter."""
        self.mean.copy_(demo_steps.mean(dim=0))
        self.gain.copy_(inverse_spread(demo_steps, steps))
        self.linear.copy_(sparse_regression(self.inputs(steps), actions))

    def inputs(self, steps: Tensor) -> Tensor:
        return nn.functional.pad(((steps - self.mean) * self.gain).clamp(-8, 8), (0, 1), value=1)

    def forward(self, steps: Tensor) -> Tensor:
        inputs = self.inputs(steps)
        fitted = (inputs.double() @ self.linear).float()
        return fitted + self.network(torch.cat([inputs, fitted], dim=1))[0]

    def loss(self, steps: Tensor, actions: Tensor) -> Tensor:
        inputs_used = self.network.layers[0].weight[0].norm(dim=1).sum()
        return nn.functional.smooth_l1_loss(self(steps), actions, beta=0.05) + 3e-5 * inputs_used
