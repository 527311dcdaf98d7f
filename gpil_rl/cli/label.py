"""The command that finds a dataset's bad episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpil_data.errors import GpilError


def label(
    id: str,
    /,
    out: Path,
    reward: Path | None = None,
    cleaned: str | None = None,
    rewarded: str | None = None,
    by_task: bool = True,
    backbone: str | None = None,
    repo_id: str | None = None,
    seed: int | None = None,
) -> None:
    """Find a dataset's failed episodes, and score the progress of every frame, with no marks or simulator.

    Args:
        id: A Minari id.
        out: The folder for the tables and the page. If it holds this dataset's labels already,
            --cleaned and --rewarded follow the verdicts in its episodes.csv, which you may edit.
        reward: The folder of a fitted reward to judge by. By default the pile is judged against itself.
        cleaned: Also write a dataset of this id, without the failures and the idle ends.
        rewarded: Also write a dataset of this id, with our reward in `rewards`.
        by_task: Judge each task apart, where the source names them.
        backbone: The pretrained network that reads cameras, or `none` for coarse pixels.
        repo_id: LeRobot's name for the source, if the import could not tell it from the path.
        seed: Seeds the folds and the networks; 0 by default.
    """
    from gpil_data.store import require_free
    from gpil_rl.labelling.datasets import write_cleaned, write_rewarded
    from gpil_rl.labelling.folder import RECORD, label_dataset, read_record

    wanted = [(new, write) for new, write in ((cleaned, write_cleaned), (rewarded, write_rewarded)) if new]
    if cleaned and cleaned == rewarded:
        raise GpilError("--cleaned and --rewarded need ids of their own")
    for new_id, _ in wanted:
        require_free(new_id)
    given = {"reward": reward and str(reward), "backbone": backbone, "repo_id": repo_id, "seed": seed}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    settings |= {} if by_task else {"by_task": False}
    if wanted and (out / RECORD).exists():
        record = read_record(out)
        if record["dataset_id"] != id or not settings.items() <= record["settings"].items():
            raise GpilError(f"{out} holds labels of another dataset or other settings; choose a new --out")
    else:
        print(label_dataset(id, out, **settings))
    for new_id, write in wanted:
        info = write(out, new_id)
        print(f"Wrote {info.id}: {info.episodes} episodes, {info.steps} steps")


COMMANDS: dict[str, Callable[..., None]] = {"label": label}
