"""Reward models and their data. Names load on first use, so that reading a config does not import torch."""

from typing import TYPE_CHECKING

from gpil_data.lazy import lazy_exports

if TYPE_CHECKING:
    from gpil_models.config import DemoConfig, OnlineConfig, ProximityConfig  # noqa: F401
    from gpil_models.data.archive import RolloutArchive  # noqa: F401
    from gpil_models.data.contrast import ContrastDataModule  # noqa: F401
    from gpil_models.data.demos import DemoDataModule  # noqa: F401
    from gpil_models.rewards.online import RolloutDataModule  # noqa: F401
    from gpil_models.rewards.proximity import ProximityEnsemble  # noqa: F401
    from gpil_models.rewards.saving import load_reward, save_reward  # noqa: F401
    from gpil_models.vision.backbone import Backbone  # noqa: F401
    from gpil_models.vision.footage import read_footage  # noqa: F401
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        config=["DemoConfig", "OnlineConfig", "ProximityConfig"],
        **{
            "data.archive": ["RolloutArchive"],
            "data.contrast": ["ContrastDataModule"],
            "data.demos": ["DemoDataModule"],
            "rewards.online": ["RolloutDataModule"],
            "rewards.proximity": ["ProximityEnsemble"],
            "rewards.saving": ["load_reward", "save_reward"],
            "vision.backbone": ["Backbone"],
            "vision.footage": ["read_footage"],
        },
    )
