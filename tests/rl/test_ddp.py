"""Pretraining on several processes, and what can be checked of CUDA without one."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import Recorder

from gpil_data import GpilError, build_dataset
from gpil_models import DemoConfig, DemoDataModule, ProximityEnsemble
from gpil_models.trainer import choose_device, pretrain
from gpil_rl.config import Recipe

EPOCHS = 8


@pytest.fixture
def data(point):
    config = DemoConfig(batch_size=63, validation=0.25)
    return DemoDataModule(build_dataset(point, episodes=120).id, config)


def test_two_processes_share_each_epoch_and_match_one(data, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    def fit(kind, processes, seed=0):
        torch.manual_seed(seed)
        model = kind(data.profile)
        recipe = Recipe(pretrain_epochs=EPOCHS, pretrain_updates=0)
        return model, pretrain(
            model, data, recipe.pretrain_epochs, recipe.pretrain_updates, "cpu", processes
        )["val_loss"]

    shared, shared_loss = fit(Recorder, 2)
    training = data.demos.rows[data.train_rows]
    for epoch in range(EPOCHS):
        seen = [np.fromfile(f"seen-{epoch}-{rank}", np.float32).reshape(-1, 4) for rank in (0, 1)]
        assert min(map(len, seen)) > 0.45 * len(training)
        assert sorted(np.concatenate(seen).tolist()) == sorted(training.tolist())
    assert Path("seen-0-0").read_bytes() != Path("seen-1-0").read_bytes()

    alone, loss = fit(ProximityEnsemble, 1)
    assert shared_loss == pytest.approx(loss, rel=0.05)
    # The trained weights came back, and are nearer to one process's than another seed's are.
    other, _ = fit(ProximityEnsemble, 1, seed=1)
    gaps = [np.abs(model.proximity(training) - alone.proximity(training)).mean() for model in (shared, other)]
    assert gaps[0] < gaps[1] / 3


def test_missing_cuda_devices_are_refused(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(GpilError, match="finds no CUDA device"):
        choose_device("cuda", data.profile.layout)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(GpilError, match="2 processes need a CUDA device each"):
        pretrain(ProximityEnsemble(data.profile), data, 1, 0, "cuda", 2)
