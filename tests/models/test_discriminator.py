import numpy as np
import pytest
import torch

from gpil_data.layout import Layout
from gpil_data.tasks.base import unbounded
from gpil_models.config import DiscriminatorConfig
from gpil_models.rewards.discriminator import Discriminator


def discriminator(**config):
    return Discriminator(Layout.of(unbounded(3)), DiscriminatorConfig(**config), np.asarray, 0)


@pytest.mark.parametrize(("form", "odds"), [("log-odds", 3), ("survival", 4), ("log", 0.75)])
def test_rewards_where_the_mean_logit_says_three_to_one(form, odds):
    model = discriminator(members=3, form=form, uncertainty=0.1)
    model.members.layers[-1].weight.data.zero_()
    model.members.layers[-1].bias.data[:, 0, 0] = np.log(3) + torch.tensor([-2.0, 0, 2])
    assert model.rewards(torch.zeros(1, 3)).item() == pytest.approx(np.log(odds) - 0.2)


def test_spectral_normalisation_holds_every_layer_at_one():
    for layer in discriminator(members=2, spectral_norm=True).members.layers:
        np.testing.assert_allclose(np.linalg.svd(layer.weight.detach().numpy())[1][:, 0], 1, rtol=1e-5)
