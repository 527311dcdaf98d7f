"""Reward models and their data. Names load on first use, so that reading a config does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpil_models.config import DemoConfig, OnlineConfig, ProximityConfig

if TYPE_CHECKING:
    from gpil_models.demo_data import DemoDataModule
    from gpil_models.proximity import ProximityEnsemble
    from gpil_models.rollout_data import RolloutDataModule
    from gpil_models.saving import load_reward, save_reward

__all__ = [
    "DemoConfig",
    "DemoDataModule",
    "OnlineConfig",
    "ProximityConfig",
    "ProximityEnsemble",
    "RolloutDataModule",
    "load_reward",
    "save_reward",
]
MODULES = {
    "DemoDataModule": "demo_data",
    "ProximityEnsemble": "proximity",
    "RolloutDataModule": "rollout_data",
    "load_reward": "saving",
    "save_reward": "saving",
}


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{MODULES[name]}"), name)
