"""Reward models and their data. Names load on first use, so that reading a config does not import torch."""

from typing import TYPE_CHECKING

from gpil_data.lazy import lazy_exports

if TYPE_CHECKING:
    from gpil_models.archive import RolloutArchive  # noqa: F401
    from gpil_models.config import DemoConfig, OnlineConfig, ProximityConfig  # noqa: F401
    from gpil_models.demo_data import DemoDataModule  # noqa: F401
    from gpil_models.proximity import ProximityEnsemble  # noqa: F401
    from gpil_models.rollout_data import RolloutDataModule  # noqa: F401
    from gpil_models.saving import load_reward, save_reward  # noqa: F401
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        archive=["RolloutArchive"],
        config=["DemoConfig", "OnlineConfig", "ProximityConfig"],
        demo_data=["DemoDataModule"],
        proximity=["ProximityEnsemble"],
        rollout_data=["RolloutDataModule"],
        saving=["load_reward", "save_reward"],
    )
