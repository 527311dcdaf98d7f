"""The commands that work on a reward with no simulator."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from gpil_rl.runtime import load_lightning


def pretrain(
    id: str,
    /,
    out: Path,
    backbone: str | None = None,
    failures: str | None = None,
    method: Literal["gpil-plus", "gpil"] = "gpil-plus",
    seed: int = 0,
    set: tuple[str, ...] = (),
    processes: int = 1,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Fit a proximity ensemble to a dataset, with no simulator.

    Args:
        id: A Minari id.
        out: The folder for the model.
        backbone: The pretrained network that reads cameras: a ResNet or DINOv2 on the Hugging Face hub or in
            a folder, or `none` to train a small one from scratch. By default timm/resnet18.a1_in1k.
        failures: The id of a dataset of failed episodes, whose ends the reward learns to score low.
        method: Whose settings to use.
        seed: Seeds the networks and the batches.
        set: Changes to single settings, such as pretrain_epochs=20. `gpil recipe` lists them.
        processes: With more than one, train under Lightning's DDP.
        device: auto takes CUDA, where there is one, for backbones and convolutional encoders.
    """
    load_lightning()
    from gpil_rl.pretraining import pretrain_folder

    metrics = pretrain_folder(
        id,
        out,
        backbone=backbone,
        failures=failures,
        method=method,
        seed=seed,
        changes=set,
        processes=processes,
        device=device,
    )
    print(", ".join(f"{name} {value:.3g}" for name, value in metrics.items()))
    print(f"Wrote {out}")


def score(folder: Path, id: str, /, failures: str | None = None, out: Path | None = None) -> None:
    """Judge a saved reward on held-out episodes, and plot its proximity over time.

    Args:
        folder: A folder from `gpil train`, `gpil pretrain` or `gpil finetune`.
        id: A Minari id. Episodes that the reward was fitted on are left out.
        failures: The id of a second dataset, all of whose episodes count as failed.
        out: The folder for score.json, the plots and the video. By default one under FOLDER/scores/.
    """
    load_lightning()
    from gpil_rl.workflows.score import score_folder

    scores = score_folder(folder, id, failures, out)
    shown = {
        name: "none" if x is None else f"{x:.3f}" for name, x in scores.items() if not isinstance(x, str)
    }
    origin = {
        True: "held out",
        False: "NOT held out: the reward was fitted on these episodes",
        None: "perhaps not held out: the reward's own demos are not here to compare with",
    }[scores["held_out"]]
    left_out = f"; left out {scores['left_out']} that the reward was fitted on" if scores["left_out"] else ""
    print(f"{scores['successes']} successful and {scores['failures']} failed episodes, {origin}{left_out}")
    print(
        f"Value-order correlation  {shown['value_order_correlation']} "
        f"(worst episode {shown['worst_value_order_correlation']})"
    )
    print(
        f"Gap in final proximity   {shown['gap']} (successful {shown['final_proximity_of_successes']}, "
        f"failed {shown['final_proximity_of_failures']})"
    )
    print(f"AUROC of final proximity {shown['auroc']}")
    print(
        f"Uncertainty              successful {shown['uncertainty_of_successes']}, "
        f"failed {shown['uncertainty_of_failures']}"
    )
    print(f"Wrote {scores['folder']}")


def finetune(
    folder: Path,
    archive: Path,
    /,
    out: Path,
    dataset: str | None = None,
    passes: int = 1,
    seed: int = 0,
    set: tuple[str, ...] = (),
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Fine-tune a saved reward on archived rollouts, with no simulator.

    Args:
        folder: The folder of the reward to start from.
        archive: The folder of a run that was trained with --archive, or its rollouts.zarr.
        out: The folder for the new reward.
        dataset: The demos. By default those that the reward was fitted on.
        passes: How many times to go through the archive.
        seed: Seeds the batches.
        set: Changes to single settings, such as online.updates=32. `gpil recipe` lists them.
        device: auto takes CUDA, where there is one, for convolutional encoders.
    """
    load_lightning()
    from gpil_rl.workflows.finetune import finetune_folder

    metrics = finetune_folder(
        folder, archive, out, dataset_id=dataset, passes=passes, seed=seed, changes=set, device=device
    )
    print(f"Replayed {metrics['replayed_steps']:,} steps; last loss {metrics['reward_loss']:.3g}")
    print(f"Wrote {out}")


COMMANDS: dict[str, Callable[..., None]] = {"pretrain": pretrain, "score": score, "finetune": finetune}
