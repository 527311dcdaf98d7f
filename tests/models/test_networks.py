import numpy as np
import torch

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
