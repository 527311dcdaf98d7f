"""An inverse dynamics model: which action led from one state to the next."""

import torch
from torch import Tensor, nn

from gpil_data.layout import Layout
from gpil_models.config import Activation
from gpil_models.encoders import Encoder
from gpil_models.networks import MemberMlp, Standardiser


class InverseDynamics(nn.Module):
    """Sees a state and its change, which is scaled on its own because it is far smaller than the state."""

    def __init__(
        self, layout: Layout, outputs: int, hidden: tuple[int, ...], activation: Activation = "relu"
    ) -> None:
        super().__init__()
        self.encoder = Encoder(layout, "floored")
        self.change = Standardiser(layout.size, floor=0.1) if layout.is_vector else Encoder(layout, "raw")
        self.network = MemberMlp(1, [2 * self.encoder.size, *hidden, outputs], activation)

    def observe(self, rows: Tensor, next_rows: Tensor) -> None:
        self.encoder.observe(rows)
        if isinstance(self.change, Standardiser):
            self.change.update(next_rows - rows)

    def inputs_used(self) -> Tensor:
        """The group lasso: the summed lengths of the weights that leave each input."""
        return self.network.layers[0].weight.norm(dim=2).sum()

    def forward(self, rows: Tensor, next_rows: Tensor) -> Tensor:
        """`[B, A]`: actions in units of the action range, or logits."""
        change = self.change.forward(next_rows.float() - rows.float())
        return self.network.forward(torch.cat([self.encoder.forward(rows), change], dim=1), 0)
