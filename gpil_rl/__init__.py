"""Learners, runs and the CLI. Names load on first use, so that the CLI starts without torch."""

from typing import TYPE_CHECKING

from gpil_data.lazy import lazy_exports

if TYPE_CHECKING:
    from gpil_rl.config import CloningConfig, PolicyConfig, PpoConfig, TrainConfig  # noqa: F401
    from gpil_rl.evaluation import FinalPolicy, evaluate, load_policy, save_policy  # noqa: F401
    from gpil_rl.learner import Learner  # noqa: F401
    from gpil_rl.report.writing import write_report  # noqa: F401
    from gpil_rl.sweeps.driver import run_sweep  # noqa: F401
    from gpil_rl.training import train  # noqa: F401
    from gpil_rl.wrappers import ProximityReward, VectorProximityReward  # noqa: F401
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        config=["CloningConfig", "PolicyConfig", "PpoConfig", "TrainConfig"],
        evaluation=["FinalPolicy", "evaluate", "load_policy", "save_policy"],
        learner=["Learner"],
        training=["train"],
        **{"report.writing": ["write_report"], "sweeps.driver": ["run_sweep"]},
        wrappers=["ProximityReward", "VectorProximityReward"],
    )
