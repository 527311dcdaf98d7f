"""`gpil data ...`"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import tyro

import gpil_data
from gpil_data.cards import card, write_card
from gpil_data.importers.options import ImportOptions


def build(
    task: str,
    /,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    id: str | None = None,
    seed: int = 0,
    actions: bool = True,
) -> None:
    """Record a task's expert as a Minari dataset.

    Args:
        task: navigation, maze2d, ant-reach, fetch-pick, fetch-push or hand-rotate.
        coverage: Navigation and Maze2D: the share of cells that starts and goals are drawn from.
        noise: Other tasks: how widely the expert's resets scatter. The paper's demos use the lowest level.
        episodes: By default as many as the paper has.
        id: By default one under gpil/TASK/ that names these options.
        seed: Seeds the resets and the expert.
        actions: Keep the expert's actions, which only some baselines read.
    """
    info = gpil_data.build_dataset(
        task, coverage=coverage, noise=noise, episodes=episodes, seed=seed, actions=actions, dataset_id=id
    )
    print(f"Wrote {info.id}: {info.episodes} episodes, {info.steps} steps")


def import_path(
    path: Path,
    /,
    id: str,
    options: Annotated[ImportOptions, tyro.conf.arg(name="")],
    env: str | None = None,
) -> None:
    """Turn demonstrations in another format into a dataset.

    Reads Minari, imitation, the GPIL authors' .pt, robomimic, D4RL, Diffusion Policy, OGBench, LeRobot,
    videos and CSV. Where success is marked, episodes end at their first one and failures are dropped.

    Args:
        path: A file, a folder, or the id of a local Minari dataset.
        id: The new dataset's id, such as my-lab/pick-v0.
        env: A task or Gymnasium id whose spaces the dataset takes. By default they are inferred.
    """
    spaces: dict[str, Any] = {}
    if env is not None:
        from gpil_rl.environments import make_env

        with closing(make_env(env, 1)) as made:
            spaces = {
                "observation_space": made.single_observation_space,
                "action_space": made.single_action_space,
            }
    print(gpil_data.import_dataset(path, id, **spaces, **asdict(options)))


def list_all() -> None:
    """List the datasets under Minari's root."""
    ids = gpil_data.list_datasets()
    if not ids:
        print(f"No datasets under {gpil_data.store.root()}")
    for dataset_id in ids:
        try:
            info = gpil_data.dataset_info(dataset_id)
            actions = "no actions" if info.action_space is None else "actions"
            summary = f"{info.episodes:>6} episodes  {info.steps:>8} steps  {actions}"
        except gpil_data.GpilError as error:
            summary = str(error)
        print(f"{dataset_id:<{max(map(len, ids))}}  {summary}")


def show(id: str, /, out: Path | None = None) -> None:
    """Print a dataset's card.

    Args:
        id: A Minari id.
        out: Also write the card and its coverage picture into this folder.
    """
    print(card(gpil_data.dataset_info(id)))
    if out is not None:
        print(f"Wrote {write_card(id, out)}")


COMMANDS: dict[str, Callable[..., None]] = {
    "build": build,
    "import": import_path,
    "list": list_all,
    "show": show,
}
