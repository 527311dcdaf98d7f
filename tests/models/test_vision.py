import json
from pathlib import Path

import numpy as np
import pytest
import torch
from films import clip, resnet_weights, shrink, write_backbone
from torch.nn import functional

from gpil_data import GpilError, import_arrays
from gpil_models import Backbone, read_footage
from gpil_models.vision.backbone import MEAN, STD
from gpil_models.vision.cache import cache_folder, cached_patches
from gpil_models.vision.frames import active_span
from gpil_models.vision.local import local_fit
from gpil_models.vision.patches import smoothed, spread_out, worst_patch


@pytest.fixture
def backbone(monkeypatch):
    shrink(monkeypatch)
    return Backbone.named(write_backbone(), device="cpu")


def test_timms_weights_give_what_a_resnet_computes(backbone):
    weights = resnet_weights()

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, len(kernel.mT[0, 0]) // 2), *statistics
        )

    def block(x, name, stride):
        inner = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        skip = x if stride == 1 else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (layer(inner, f"{name}.conv2", f"{name}.bn2") + skip).relu()

    frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    x = ((torch.tensor(frames) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    expected = block(block(x, "layer1.0", 1), "layer2.0", 2).permute(0, 2, 3, 1)
    assert (backbone(frames) - expected).norm() < 0.02 * expected.norm()  # bfloat16
    assert torch.equal(backbone(frames.transpose(0, 3, 1, 2)), backbone(frames))
    assert torch.equal(backbone(frames[..., 0]), backbone(frames[..., [0, 0, 0]]))


def test_backbones_that_cannot_be_used(backbone, monkeypatch):
    write_backbone(width=4)
    with pytest.raises(GpilError, match="has changed since"):
        Backbone.named("backbone", backbone.revision)
    Path("backbone/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(GpilError, match="is a bert; choose a ResNet or a DINOv2"):
        Backbone.named("backbone")(clip(0))
    with pytest.raises(GpilError, match=r"holds no config\.json"):
        Backbone.named("./absent")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(GpilError, match=r"cannot fetch the backbone lab/absent .* go online once"):
        Backbone.named("lab/absent")


def test_features_are_computed_once_and_again_if_a_chunk_is_lost(backbone):
    patches = cached_patches(backbone, clip(0))[:]
    np.testing.assert_array_equal(patches, backbone(clip(0)))
    again = Backbone.named("backbone", device="cpu")
    np.testing.assert_array_equal(cached_patches(again, clip(0))[:], patches)
    assert "network" not in vars(again)
    next(cache_folder(backbone).glob("*/c.*")).unlink()
    np.testing.assert_array_equal(cached_patches(again, clip(0))[:], patches)
    assert cached_patches(Backbone.named(write_backbone("narrow", 4)), clip(0)).shape[3] == 8


def test_patch_distances():
    bank = torch.tensor([[0.0, 0], [10, 0]])
    frames = torch.tensor([[[0.0, 1], [13, 4]], [[10, 0], [0, 0]]])
    assert worst_patch(frames, bank).tolist() == [5, 0]
    assert smoothed(torch.arange(12.0).view(1, 3, 4, 1)).flatten().tolist() == [5, 6]
    common, rare = torch.zeros(50, 2), torch.tensor([[1.0, 1]])
    assert spread_out(torch.cat([common, rare, common]), 2).tolist() == [[0, 0], [1, 1]]


def test_a_local_fit_follows_a_curve_that_no_line_does(monkeypatch):
    monkeypatch.setattr("gpil_models.vision.local.NEIGHBOURS", 20)
    x, asked = torch.linspace(-1, 1, 201)[:, None], torch.tensor([[-0.5], [0.25]])
    torch.testing.assert_close(local_fit((x, x), x.abs(), (asked, asked)), asked.abs(), atol=1e-3, rtol=0)
    slopes = local_fit((x, x), x.abs(), (asked, torch.ones(2, 1)), bias=False)
    torch.testing.assert_close(slopes, asked.sign(), atol=0.01, rtol=0)


def test_pauses_are_cut_in_flickering_light():
    frames = clip(0)[[0] * 8 + list(range(11)) + [10] * 6]
    rng = np.random.default_rng(0)
    flicker = frames * rng.uniform(0.8, 1, (25, 1, 1, 1)) + rng.normal(0, 2, frames.shape)
    assert active_span(flicker.astype(np.uint8)) == (8, 18)
    assert active_span(clip(0)) == active_span(clip(0)[[0] * 11]) == (0, 10)


def test_a_recording_that_resets_the_scene_is_left_out(backbone, capsys):
    import_arrays("toy-v0", [clip(seed)[:: -1 if seed == 2 else 1] for seed in range(7)])
    footage = read_footage("toy-v0", backbone, reshoot=False)
    assert footage.left_out == [2] and len(footage.demos.lengths) == 6
    assert "run against the others: 2" in capsys.readouterr().err


def test_long_footage_is_thinned_and_keeps_both_ends(backbone):
    import_arrays("toy-v0", [clip(seed, steps=20) for seed in range(2)])
    demos = read_footage("toy-v0", backbone, reshoot=False, most_frames=12).demos
    assert demos.lengths.tolist() == [5, 5]
    np.testing.assert_allclose(
        demos.rows[:6, :-1], demos.layout.pack(clip(0, steps=20)[::4])[:, :-1], atol=0.01
    )


def test_no_frame_matches_the_demos_more_closely_than_they_match_each_other(backbone):
    import_arrays("demos-v0", map(clip, range(2)))
    demos = read_footage("demos-v0", backbone, reshoot=False).demos
    # Its own last frame is in the bank, at a distance that no reward was fitted on.
    assert demos.layout.pack(clip(0))[-1, -1] == demos.rows[:, -1].min() > 0
