"""`gpil data ...`"""

import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import tyro

import gpil_data
from gpil_data.cards import card, write_card
from gpil_data.import_options import ImportOptions
from gpil_data.store import DatasetInfo, require_free, root


def build(
    task: str,
    /,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    id: str | None = None,
    seed: int = 0,
    actions: bool = True,
    action_noise: float = 0.0,
    run_on: tuple[int, int] = (0, 0),
    env_kwargs: tuple[str, ...] = (),
) -> None:
    """Record a task's expert as a Minari dataset.

    Args:
        task: navigation, maze2d, ant-reach, fetch-pick, fetch-push, hand-rotate,
            metaworld/NAME or robosuite/Lift.
        coverage: Navigation and Maze2D: the share of cells that starts and goals are drawn from.
        noise: Other tasks: how widely the expert's resets scatter. The paper's demos use the lowest level.
        episodes: By default as many as the paper has, or 50 in a suite.
        id: By default one under gpil/TASK/ that names these options.
        seed: Seeds the resets and the expert.
        actions: Keep the expert's actions, which only some baselines read.
        action_noise: The standard deviation of noise on the expert's actions.
        run_on: The fewest and the most steps for which an episode goes on past its goal.
        env_kwargs: Arguments for a suite's environment, such as robots=Sawyer.
    """
    from gpil_rl.presets import parse_kwargs

    info = gpil_data.build_dataset(
        task,
        coverage=coverage,
        noise=noise,
        episodes=episodes,
        seed=seed,
        actions=actions,
        action_noise=action_noise,
        run_on=run_on,
        env_kwargs=parse_kwargs(env_kwargs),
        dataset_id=id,
    )
    print(wrote(info))


def import_path(
    path: Path,
    /,
    id: str,
    options: Annotated[ImportOptions, tyro.conf.arg(name="")],
    env: str | None = None,
) -> None:
    """Turn demonstrations in another format into a dataset.

    Reads Minari, imitation, the GPIL authors' .pt, robomimic, Isaac Lab, ManiSkill, ALOHA, D4RL,
    Diffusion Policy, OGBench, LeRobot, videos and CSV. Where marks, rewards or endings show success,
    episodes end at their first one and failures are dropped.

    Args:
        path: A file, a folder, or the id of a local Minari dataset.
        id: The new dataset's id, such as my-lab/pick-v0.
        env: A task or Gymnasium id whose spaces the dataset takes. By default they are inferred.
    """
    spaces: dict[str, Any] = {}
    if env is not None:
        from gpil_rl.envs.make import make_env

        with closing(make_env(env, 1)) as made:
            spaces = {
                "observation_space": made.single_observation_space,
                "action_space": made.single_action_space,
            }
    with tidy_on_sigterm():
        print(gpil_data.import_dataset(path, id, **spaces, **asdict(options)))


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the block as Ctrl-C does, so that its scratch folder is removed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def list_all() -> None:
    """List the datasets under Minari's root."""
    ids = gpil_data.list_datasets()
    if not ids:
        print(f"No datasets under {root()}")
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


def split(
    id: str,
    /,
    start: tuple[str, ...] = (),
    goal: tuple[str, ...] = (),
    coverage: float | None = None,
    noise: float | None = None,
    region: tuple[float, ...] = (),
    cells: int = 4,
    seed: int = 0,
    name: str | None = None,
    picture: Path | None = None,
) -> None:
    """Hold out episodes by where they start or end. Writes NAME-train-vN, NAME-holdout-vN and a picture.

    Args:
        id: A Minari id.
        start: Coordinates of the first observation, such as `0 1`, or `observation:0` in a Dict.
        goal: Coordinates of the last observation. A built-in task's dataset needs neither.
        coverage: Train on this share of the grid cells that hold a start or goal.
        noise: Train on the middle of each coordinate's range, so that the whole is this many times as wide.
        region: Hold out this box: a low and a high for each coordinate.
        cells: Grid cells along each coordinate, for --coverage.
        seed: Chooses the cells.
        name: By default the id without its version.
        picture: By default a PNG named after the split, in the working folder.
    """
    stem, _, version = id.rpartition("-v")
    picture = picture or Path(f"{name or stem}-split-v{version}.png".replace("/", "-"))
    rule: dict[str, Any] = {
        "coverage": coverage,
        "noise": noise,
        "region": region,
        "cells": cells,
        "seed": seed,
    }
    sides = gpil_data.split_dataset(id, start=start, goal=goal, name=name, picture=picture, **rule)
    print(wrote(sides.train), wrote(sides.holdout), f"Wrote {picture}", sep="\n")


def check(id: str, /, against: tuple[str, ...] = (), fix: str | None = None, tolerance: float = 0.01) -> None:
    """Find NaNs, duplicates, idle tails, one-frame episodes and overlap. Fails if there are any.

    Args:
        id: A Minari id.
        against: Datasets that must share no episode with it. The other side of a split always counts.
        fix: Write a copy with this id, with idle tails cut off and the other episodes found left out.
        tolerance: An episode is idle while each number stays within this share of its range.
    """
    if fix is not None:
        require_free(fix)
    findings = gpil_data.check_dataset(id, against, tolerance=tolerance)
    print(findings)
    if fix is not None:
        print(wrote(gpil_data.write_clean(findings, fix)))
    elif findings:
        raise gpil_data.GpilError(f"{id} has problems; --fix NEW_ID writes a copy without them")


def publish(id: str, /, to: str, public: bool = False) -> None:
    """Send a dataset and its card to a remote, a folder or an archive.

    Args:
        id: A Minari id.
        to: hf://OWNER, gcp://BUCKET, a folder, or a file ending in .zip.
        public: Let everyone read it on the remote.
    """
    print(f"Published {id} to {gpil_data.publish_dataset(id, to, public=public)}")


def pull(id: str, /, source: Annotated[str, tyro.conf.arg(name="from")], new_id: str | None = None) -> None:
    """Fetch a published dataset, and keep it if it is whole.

    Args:
        id: Its id at the source.
        source: hf://OWNER, gcp://BUCKET, a folder, or a file ending in .zip.
        new_id: Keep it under another id.
    """
    print(wrote(gpil_data.pull_dataset(id, source, new_id=new_id)))


def wrote(info: DatasetInfo) -> str:
    return f"Wrote {info.id}: {info.episodes} episodes, {info.steps} steps"


COMMANDS: dict[str, Callable[..., None]] = {
    "build": build,
    "import": import_path,
    "split": split,
    "check": check,
    "list": list_all,
    "show": show,
    "publish": publish,
    "pull": pull,
}
