"""Learners, runs and the CLI. Names load on first use, so that the CLI starts without torch."""

from typing import TYPE_CHECKING

from gpil_data.lazy import lazy_exports

if TYPE_CHECKING:
    from gpil_rl.algorithms.on_policy import Learner  # noqa: F401
    from gpil_rl.algorithms.policy import FinalPolicy, load_policy, save_policy  # noqa: F401
    from gpil_rl.config import CloningConfig, PolicyConfig, PpoConfig, TrainConfig  # noqa: F401
    from gpil_rl.envs.wrappers import ProximityReward, VectorProximityReward  # noqa: F401
    from gpil_rl.labelling.datasets import write_cleaned, write_rewarded  # noqa: F401
    from gpil_rl.labelling.folder import Labels, label_dataset  # noqa: F401
    from gpil_rl.methods.base import Plugins  # noqa: F401
    from gpil_rl.pretraining import pretrain_folder  # noqa: F401
    from gpil_rl.report.writing import write_report  # noqa: F401
    from gpil_rl.sweeps.driver import run_sweep  # noqa: F401
    from gpil_rl.workflows.assemble import assemble  # noqa: F401
    from gpil_rl.workflows.evaluate import evaluate  # noqa: F401
    from gpil_rl.workflows.export import export_onnx  # noqa: F401
    from gpil_rl.workflows.publish import publish_model, pull_model  # noqa: F401
    from gpil_rl.workflows.train import train  # noqa: F401
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        config=["CloningConfig", "PolicyConfig", "PpoConfig", "TrainConfig"],
        pretraining=["pretrain_folder"],
        **{
            "algorithms.on_policy": ["Learner"],
            "algorithms.policy": ["FinalPolicy", "load_policy", "save_policy"],
            "envs.wrappers": ["ProximityReward", "VectorProximityReward"],
            "labelling.datasets": ["write_cleaned", "write_rewarded"],
            "labelling.folder": ["Labels", "label_dataset"],
            "methods.base": ["Plugins"],
            "report.writing": ["write_report"],
            "sweeps.driver": ["run_sweep"],
            "workflows.assemble": ["assemble"],
            "workflows.evaluate": ["evaluate"],
            "workflows.export": ["export_onnx"],
            "workflows.publish": ["publish_model", "pull_model"],
            "workflows.train": ["train"],
        },
    )
