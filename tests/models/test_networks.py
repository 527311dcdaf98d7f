import gymnasium as gym
import numpy as np
import pytest
import torch

from gpil_data.layout import Layout
from gpil_models.nets import mlp, precision
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.mlp import MemberMlp, Standardiser, tanh
from gpil_models.nets.optim import gradient_step


@pytest.fixture
def bfloat16(monkeypatch):
    for module in (mlp, precision):
        monkeypatch.setattr(module, "HAS_BFLOAT16", True)
    monkeypatch.setattr(mlp, "WORTH_AUTOCAST", 0)


def test_members_run_together_as_they_do_alone():
    network, x = MemberMlp(3, [4, 8, 2], "tanh"), torch.randn(5, 4)
    torch.testing.assert_close(network(x), torch.stack([network(x, member) for member in range(3)]))


def test_the_fast_tanh_matches_torchs_with_its_gradient():
    x = torch.linspace(-9, 9, 10_000, requires_grad=True)
    torch.testing.assert_close(tanh(x), x.tanh())
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (tanh(x), x.tanh())))


def test_statistics_do_not_depend_on_the_batches():
    x, standardiser = (
        torch.from_numpy(np.random.default_rng(0).normal(3, 2, (50, 2))).float(),
        Standardiser(2),
    )
    for batch in x.split([1, 30, 19]):
        standardiser.update(batch)
    torch.testing.assert_close(standardiser(x), (x - x.mean(dim=0)) / x.std(dim=0, correction=0))


def test_a_column_that_varies_only_for_the_learner_is_turned_down():
    shown, played = torch.tensor([[-1.0, 5], [1, 5]]), torch.tensor([[-3.0, 4], [3, 6]])
    encoder = Encoder(Layout.of(gym.spaces.Box(-9, 9, (2,))), "floored")
    encoder.observe(shown)
    assert encoder(played).tolist() == [[-3, -10], [3, 10]]
    for _ in range(2):
        encoder.fade(played)
        torch.testing.assert_close(encoder(played), torch.tensor([[-3, -1 / 30], [3, 1 / 30]]))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("member", [None, 1])
def test_bfloat16_gives_nearly_the_same_outputs_and_gradients(activation, member, bfloat16):
    torch.manual_seed(0)
    network, x = MemberMlp(2, [6, 32, 32, 3], activation), torch.randn(64, 6, requires_grad=True)

    def results(autocast):
        y = network(x, member, autocast)
        return y, *torch.autograd.grad(y.square().sum(), [x, *network.parameters()])

    for exact, autocast in zip(results(False), results(True), strict=True):
        assert 0 < (autocast - exact).norm(p=1) < 0.05 * exact.norm(p=1)  # a few ReLUs switch


def test_bfloat16_keeps_the_last_digits_of_a_large_output(bfloat16):
    network = MemberMlp(1, [2, 1], "relu")
    weights = {"layer0.weight": torch.tensor([[[512.0], [1.0]]]), "layer0.bias": torch.tensor([[[0.125]]])}
    network.load_state_dict(weights)
    assert network(torch.tensor([[1, 0.5]]), autocast=True).item() == 512.625


def test_a_gradient_step_clips_and_forgets_earlier_gradients():
    weight = torch.nn.Parameter(torch.zeros(2))
    for _ in range(2):
        gradient_step(torch.optim.SGD([weight], lr=1), weight @ torch.tensor([3.0, 4.0]), max_norm=0.5)
    torch.testing.assert_close(weight.data, torch.tensor([-0.6, -0.8]))
