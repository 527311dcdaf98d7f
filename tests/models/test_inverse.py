import pytest
import torch

from gpil_data.layout import Layout
from gpil_data.tasks.base import unbounded
from gpil_models.inverse import UNUSED, InverseDynamics


@pytest.mark.parametrize("seed", range(5))
def test_the_start_tells_a_grippers_move_from_its_offset_to_a_block_that_seldom_moves(seed):
    torch.manual_seed(seed)
    actions = torch.randn(4000, 1)
    gripper, block = actions + 0.05 * torch.randn(4000, 1), torch.zeros(4000, 1)
    block[:20] = 0.5 * torch.randn(20, 1)
    rows = torch.randn(4000, 3)
    model = InverseDynamics(Layout.of(unbounded(3)), 1, (4,), linear=True)
    model.start(rows, rows + torch.cat([gripper, block, block - gripper], dim=1), actions)
    # Carrying the block moves it with the gripper, which the fit never saw. The action is still 1.
    carrying = model.inputs(torch.zeros(1, 3), torch.tensor([[1.0, 1.0, 0.0]]))
    assert (carrying @ model.linear).item() == pytest.approx(1, abs=0.05)
    assert (model.linear.abs() > UNUSED).nonzero()[:, 0].tolist() == [3]


@pytest.mark.parametrize(("columns", "expected"), [(2, 3), (32, 1.5)])
def test_inputs_count_by_the_logarithm_of_their_weights_and_for_less_in_a_wide_state(columns, expected):
    model = InverseDynamics(Layout.of(unbounded(columns)), 1, (4,), linear=True).requires_grad_(False)
    model.network.layers[0].weight.zero_()[0, 0, 0] = 9 * UNUSED
    model.linear[1] = 99 * UNUSED
    assert model.inputs_used().item() == pytest.approx(expected)
