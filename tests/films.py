"""Toy footage, in which a hand carries a block to the right, and a backbone that is small enough for it."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import safetensors.torch
import torch

SIDE = 48


def draw(hand, block):
    """Both are (x, y) from 0 to 1."""
    y, x = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]
    frame = np.full((SIDE, SIDE, 3), 60.0)
    for (across, down), colour in (hand, (230, 230, 230)), (block, (240, 30, 30)):
        cover = np.clip((0.1 - np.hypot(x - across, y - down)) * SIDE, 0, 1)[..., None]
        frame += cover * (np.array(colour) - frame)
    return frame.astype(np.uint8)


def clip(seed, dropped=False, steps=10):
    """In a near miss the hand moves just the same, and the block stays behind."""
    x, y = np.linspace(0.2, 0.8, steps + 1), np.random.default_rng(seed).uniform(0.35, 0.45)
    return np.stack([draw((at, y), (min(at, 0.45) if dropped else at, y + 0.2)) for at in x])


class Carry(gym.Env):
    """It observes the positions of the hand and the block, which follows a hand that is near."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Box(-1, 1, (2,))

    def __init__(self, render_mode=None, spread=0.05):
        self.render_mode, self.spread = render_mode, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        y = 0.4 + self.spread * self.np_random.uniform(-1, 1)
        self.state = np.array([0.2, y, 0.2, y + 0.2])
        return self.state.astype(np.float32), {}

    def step(self, action):
        hand, block = self.state.reshape(2, 2)
        hand[:] = (hand + 0.08 * action).clip(0.1, 0.9)
        if (np.abs(hand - block + (0, 0.2)) < (0.12, 0.22)).all():
            block[0] = hand[0]
        return self.state.astype(np.float32), 0.0, False, False, {"is_success": block[0] > 0.7}

    def render(self):
        return draw(*self.state.reshape(2, 2))


gym.register("Carry-v0", Carry, max_episode_steps=15)


def resnet_weights(width=8):
    """Random ones of two stages with a block each, under timm's names."""
    generator, weights = torch.Generator().manual_seed(0), {}
    for conv, norm, shape in (
        ("conv1", "bn1", (width, 3, 7, 7)),
        ("layer1.0.conv1", "layer1.0.bn1", (width, width, 3, 3)),
        ("layer1.0.conv2", "layer1.0.bn2", (width, width, 3, 3)),
        ("layer2.0.conv1", "layer2.0.bn1", (2 * width, width, 3, 3)),
        ("layer2.0.conv2", "layer2.0.bn2", (2 * width, 2 * width, 3, 3)),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", (2 * width, width, 1, 1)),
    ):
        weights[f"{conv}.weight"] = torch.randn(shape, generator=generator) / np.prod(shape[1:]) ** 0.5
        for name, middle in ("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            weights[f"{norm}.{name}"] = middle + 0.1 * torch.randn(shape[0], generator=generator)
    return weights


def write_backbone(folder="backbone", width=8):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps({"architecture": "resnet10"}))
    safetensors.torch.save_file(resnet_weights(width), Path(folder, "model.safetensors"))
    return str(folder)


def shrink(monkeypatch):
    """Fewer patches, views and bank entries than real footage needs."""
    monkeypatch.setattr("gpil_models.vision.backbone.PATCHES", 64)
    monkeypatch.setattr("gpil_models.vision.footage.MOST_VIEWS", 12)
    monkeypatch.setattr("gpil_models.vision.sight.BANK", 96)
