"""Models on disk: one safetensors file each, with a JSON description inside. Loading runs no code."""

import json
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from gpil_data.errors import GpilError
from gpil_data.files import replacing
from gpil_models.config import REWARDS
from gpil_models.nets.encoders import UserEncoder
from gpil_models.rewards.proximity import PROFILE, ProximityEnsemble
from gpil_models.vision.sight import sight_tensors, with_vision

FORMAT_VERSION = 4
REWARD_FILE = "reward.safetensors"
SCORING = ("forward", "estimate", "form", "score", "proximity", "reward")


def save_tensors(path: Path, tensors: dict[str, Tensor], description: Any) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, "description": description})
    content = safetensors.torch.save(
        {name: x.cpu().contiguous() for name, x in tensors.items()}, {"gpil": header}
    )
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    if not path.is_file():
        raise GpilError(f"{path.parent} holds no {path.name}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["gpil"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise GpilError(f"{path} is damaged or was not written by gpil: {error}") from error
    if header["format_version"] > FORMAT_VERSION:
        raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
    return tensors, header["description"]


def reward_class(name: str) -> type[ProximityEnsemble]:
    if name not in REWARDS:
        raise GpilError(f"there is no reward {name!r}; this gpil has {', '.join(REWARDS)}")
    return resolve_name(REWARDS[name])


def built_in_name(kind: type[ProximityEnsemble]) -> str:
    """That of the nearest class in `REWARDS` that `kind` derives from."""
    names = {path: name for name, path in REWARDS.items()}
    paths = (f"{base.__module__}:{base.__name__}" for base in kind.__mro__)
    return next(names[path] for path in paths if path in names)


def own_methods(kind: type[ProximityEnsemble]) -> list[str]:
    """Those with which a script's subclass gives other numbers than its weights would in our class."""
    ours = reward_class(built_in_name(kind))
    return [name for name in SCORING if getattr(kind, name) is not getattr(ours, name)]


def save_reward(model: ProximityEnsemble, folder: str | Path) -> None:
    """Write `reward.safetensors` into a folder, for `load_reward`."""
    own_encoder = isinstance(model.encoder.parts[0][0], UserEncoder)
    description = {
        **model.hparams,
        "own_encoder": own_encoder,
        "own_class": type(model).__name__ if own_methods(type(model)) else None,
        "reward": built_in_name(type(model)),
    }
    save_tensors(
        Path(folder) / REWARD_FILE, model.state_dict() | sight_tensors(model.profile.layout), description
    )


def load_reward(
    folder: str | Path, encoder: nn.Module | None = None, kind: type[ProximityEnsemble] | None = None
) -> ProximityEnsemble:
    """The ensemble in a folder from `gpil train`, `gpil pretrain` or `save_reward`.

    Args:
        encoder: your own encoder, if the reward was fitted with one.
        kind: your own subclass, if the reward is of one that scores in its own way.
    """
    tensors, description = load_tensors(Path(folder) / REWARD_FILE)
    name = description.get("reward", "proximity")
    if kind is None and (own := description.get("own_class")):
        raise GpilError(f"the reward in {folder} needs its script's class: load_reward(folder, kind={own})")
    if kind and built_in_name(kind) != name:
        raise GpilError(f"the reward in {folder} is of the kind {name}, and {kind.__name__} is not")
    if description["own_encoder"] != (encoder is not None):
        raise GpilError(
            f"the reward in {folder} needs {'its own' if encoder is None else 'no'} `encoder` module"
        )
    for index, part in enumerate(description["profile"]["layout"]["parts"]):
        # Before format 3 an image's type was not stored, but only bytes are this bright on average.
        brightness = tensors.get(f"encoder.part{index}.standardiser.mean")
        if part["kind"] == "image" and brightness is not None and 8 < brightness.item() <= 255:
            part.setdefault("dtype", "uint8")
    profile = PROFILE.validate_python(description["profile"])
    profile = replace(profile, layout=with_vision(profile.layout, tensors))
    model = (kind or reward_class(name))(profile, description["config"], encoder)
    model.load_state_dict(tensors)
    return model.eval()
