import copy

import numpy as np
import pytest
import torch

from gpil_models import bfloat, networks
from gpil_models.descent import adam, descend, gradients
from gpil_models.networks import MemberMlp, Standardiser, tanh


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


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("member", [None, 1])
def test_bfloat16_gives_nearly_the_same_outputs_and_gradients(activation, member, monkeypatch):
    monkeypatch.setattr(bfloat, "SUPPORTED", True)
    monkeypatch.setattr(networks, "WORTH_ROUNDING", 0)
    torch.manual_seed(0)
    network, x = MemberMlp(2, [6, 32, 32, 3], activation), torch.randn(64, 6, requires_grad=True)

    def results(rough):
        y = network(x, member, rough)
        return y, *torch.autograd.grad(y.square().sum(), [x, *network.parameters()])

    for exact, rough in zip(results(False), results(True), strict=True):
        assert 0 < (rough - exact).norm(p=1) < 0.05 * exact.norm(p=1)  # a few ReLUs switch


def test_a_rough_pass_gives_exactly_what_autograd_does(monkeypatch):
    monkeypatch.setattr(bfloat, "SUPPORTED", True)
    monkeypatch.setattr(networks, "WORTH_ROUNDING", 0)
    network, x, slopes = MemberMlp(2, [4, 8, 8, 3], "tanh"), torch.randn(5, 4), torch.randn(2, 5, 3)
    (outputs, backward), traced = network.rough_pass(x), network(x, rough=True)
    ours, theirs = backward(slopes), gradients(traced, list(network.parameters()), slopes)
    assert torch.equal(outputs, traced)
    assert all(torch.equal(ours[each], theirs[each]) for each in network.parameters())


def test_bfloat16_keeps_the_last_digits_of_a_large_output():
    weight, bias = torch.tensor([[[512.0], [1.0]]]), torch.tensor([[[0.125]]])
    assert bfloat.RoughPerceptrons.apply(torch.tensor([[[1, 0.5]]]), "relu", weight, bias).item() == 512.625


def test_a_step_is_torchs_adam_with_clipping():
    ours, x = MemberMlp(2, [4, 8, 2], "tanh"), torch.randn(5, 4)
    theirs = copy.deepcopy(ours)
    own, stock = adam(ours, 0.1, eps=1e-2), torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-2)
    for _ in range(3):
        descend(own, ours(x).square().sum(), max_norm=0.5)
        stock.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(own.state_dict()["state"], stock.state_dict()["state"])
