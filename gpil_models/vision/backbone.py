"""A frozen pretrained network that turns each frame into a grid of patch features."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_data.files import reading, require
from gpil_models.config import DEFAULT_BACKBONE
from gpil_models.nets.precision import mixed_precision

FILES = ["config.json", "model.safetensors"]  # and nothing that could hold code
FAMILIES = {"resnet": "ResNetBackbone", "dinov2": "Dinov2Backbone"}
PATCHES = 256  # per frame, whatever its size and shape
STAGES, STRIDE = 2, 8  # of a ResNet. Later stages are too coarse for small objects.
BLOCK = 16  # frames per pass
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which both families expect


def as_pictures(frames: np.ndarray) -> Tensor:
    """`[B, C, H, W]` bytes, from frames with their channels first, last or absent."""
    pictures = torch.from_numpy(np.array(frames if frames.ndim == 4 else frames[..., None], np.uint8))
    return pictures if pictures.shape[1] < pictures.shape[3] else pictures.permute(0, 3, 1, 2)


@dataclass
class Backbone:
    """Make one with `named`. The weights load on first use, so cached features need none."""

    name: str
    revision: str  # the hub's commit, or the SHA-256 of a folder's files
    folder: Path
    device: str = "cpu"

    @classmethod
    def named(cls, name: str = DEFAULT_BACKBONE, revision: str | None = None, device: str = "auto") -> Self:
        """A model on the Hugging Face hub, or in a local folder. With `revision`, exactly that one."""
        if device == "cuda" and not torch.cuda.is_available():
            raise GpilError("--device cuda was asked for, but torch finds no CUDA device")
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        local = Path(name).expanduser()
        if not (local.is_dir() or local.is_absolute() or name.startswith(".")):
            folder = download(name, revision)
            return cls(name, folder.name, folder, device)
        digest = hashlib.sha256()
        for file in FILES:
            if not (local / file).is_file():
                raise GpilError(f"the backbone's folder {name} holds no {file}")
            digest.update((local / file).read_bytes())
        if revision not in (None, digest.hexdigest()):
            raise GpilError(f"the backbone in {name} has changed since this model was fitted on it")
        return cls(str(local.resolve()), digest.hexdigest(), local, device)

    @cached_property
    def network(self) -> Any:
        require("transformers", "a pretrained backbone")
        with reading(f"the backbone {self.name}"), torch.random.fork_rng(devices=[]):
            settings = json.loads((self.folder / FILES[0]).read_bytes())
            network: Any = build(self.name, settings, self.folder)
        return network.eval().requires_grad_(False).to(self.device, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, frames: np.ndarray) -> Tensor:
        """`[B, rows, columns, C]` float16 features on its device, from frames of any size in bytes."""
        return torch.cat([self._block(frames[at : at + BLOCK]) for at in range(0, len(frames), BLOCK)])

    def _block(self, frames: np.ndarray) -> Tensor:
        pictures = as_pictures(frames).to(self.device)
        stride, (height, width) = getattr(self.network.config, "patch_size", STRIDE), pictures.shape[2:]
        size = [stride * max(1, round(side * (PATCHES / height / width) ** 0.5)) for side in (height, width)]
        if size != [height, width]:
            source = pictures if pictures.is_cpu else pictures.float()  # a CPU resizes bytes far faster
            pictures = nn.functional.interpolate(source, size, mode="bilinear", antialias=True)
        pictures = pictures.float()
        mean, std = (255 * pictures.new_tensor(values)[:, None, None] for values in (MEAN, STD))
        with mixed_precision():
            maps = self.network(((pictures - mean) / std).contiguous(memory_format=torch.channels_last))
        return maps.feature_maps[-1].permute(0, 2, 3, 1).half()


def download(name: str, revision: str | None) -> Path:
    require("huggingface_hub", "a pretrained backbone", "transformers")
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download(name, FILES[0], revision=revision)).parent  # named for its commit
        return Path(hf_hub_download(name, FILES[1], revision=folder.name)).parent
    except Exception as error:  # the hub's client has many, from several HTTP libraries
        raise GpilError(
            f"cannot fetch the backbone {name} ({type(error).__name__}); check the name and go online once, "
            f"or give --backbone a folder with its {' and '.join(FILES)}, or `none`"
        ) from error


def build(name: str, settings: dict[str, Any], folder: Path) -> nn.Module:
    import transformers

    weights = safetensors.torch.load_file(folder / FILES[1])
    if re.fullmatch(r"resnet\d+", settings.get("architecture", "")):
        settings, weights = from_timm(weights)
    family = settings.get("model_type")
    if family not in FAMILIES:
        kind = family or settings.get("architecture")
        raise GpilError(f"the backbone {name} is a {kind}; choose a ResNet or a DINOv2")
    kind = getattr(transformers, FAMILIES[family])
    # Only the network's shape is read. Other settings of a config can name code to fetch.
    shape = {key: x for key, x in settings.items() if key in kind.config_class.__annotations__}
    if family == "resnet":
        shape |= {key: shape[key][:STAGES] for key in ("depths", "hidden_sizes")}
    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()  # it would list the weights of the stages that are left out
    transformers.logging.disable_progress_bar()
    try:
        config = kind.config_class(**{key: x for key, x in shape.items() if not key.startswith("_")})
        network, report = kind.from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()
    if missing := sorted(key for key in report["missing_keys"] if "num_batches" not in key):
        raise GpilError(f"the backbone {name} lacks the weights {missing[0]}")
    return network


def from_timm(weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """timm's ResNets in the names that transformers gives the same layers. timm itself needs torchvision."""
    kinds, renamed = {"conv": "convolution", "bn": "normalization"}, {}
    for key, weight in weights.items():
        key = key.replace("downsample.0", "conv0").replace("downsample.1", "bn0")
        if match := re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn)(\d)\.(\w+)", key):
            stage, block, kind, index, rest = match.groups()
            layer = f"layer.{int(index) - 1}" if int(index) else "shortcut"
            place = (
                f"encoder.stages.{int(stage) - 1}.layers.{block}.{layer}" if stage else "embedder.embedder"
            )
            renamed[f"{place}.{kinds[kind]}.{rest}"] = weight
    last = "conv3" if "layer1.0.conv3.weight" in weights else "conv2"
    stages = [f"layer{stage + 1}" for stage in range(STAGES)]
    return {
        "model_type": "resnet",
        "layer_type": "bottleneck" if last == "conv3" else "basic",
        "embedding_size": len(weights["conv1.weight"]),
        "depths": [len({key.split(".")[1] for key in weights if key.startswith(each)}) for each in stages],
        "hidden_sizes": [len(weights[f"{each}.0.{last}.weight"]) for each in stages],
    }, renamed
