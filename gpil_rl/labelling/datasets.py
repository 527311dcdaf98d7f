"""New datasets from a folder of labels, by the verdicts as they now stand in its CSV."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from gpil_data.episodes import Episode, Origin
from gpil_data.errors import GpilError
from gpil_data.files import reading
from gpil_data.loading import read_episodes
from gpil_data.store import DatasetInfo, dataset_info, write_derived
from gpil_data.stored import content_hash
from gpil_rl.labelling.folder import EPISODES, FRAMES, read_record
from gpil_rl.labelling.verdicts import Decision, read_decisions


def opened(folder: Path) -> tuple[DatasetInfo, list[Decision], list[np.ndarray]]:
    """The labelled dataset, and each episode's decision and `[T]` rewards."""
    record = read_record(folder)
    info = dataset_info(record["dataset_id"])
    if content_hash(info.id) != record["dataset_hash"]:
        raise GpilError(f"{info.id} has changed since it was labelled in {folder}; label it again")
    with reading(folder / FRAMES):
        frames = pq.read_table(folder / FRAMES, columns=["step", "reward"])
    firsts = np.flatnonzero(frames["step"].to_numpy() == 0)
    rewards = [each[:-1] for each in np.split(frames["reward"].to_numpy(), firsts[1:])]
    return info, read_decisions(folder / EPISODES, list(map(len, rewards))), rewards


def decided(info: DatasetInfo, decisions: list[Decision]) -> Iterator[tuple[Episode, Decision]]:
    """Marks that a verdict contradicts give way to it, or training would leave out what the user has kept."""
    for index, (episode, decision) in enumerate(zip(read_episodes(info.id), decisions, strict=True)):
        if decision.keep != (episode.steps_to_goal is not None):
            episode = marked(episode, decision.keep)
        yield replace(episode, origin=episode.origin or Origin(index)), decision


def marked(episode: Episode, succeeded: bool) -> Episode:
    return replace(episode, success=(np.arange(episode.steps + 1) == episode.steps) & succeeded)


def write_cleaned(folder: str | Path, dataset_id: str) -> DatasetInfo:
    """Write a copy of the labelled dataset without its failures and its idle ends.

    Args:
        folder: A folder from `label_dataset`. The verdicts and idle steps in its episodes.csv may be edited.
        dataset_id: The id of the new dataset.
    """
    info, decisions, _ = opened(Path(folder))
    if not any(each.keep for each in decisions):
        raise GpilError(f"every verdict in {Path(folder, EPISODES)} is failure, so there is nothing to keep")
    kept = (episode.trimmed(its.start, its.stop) for episode, its in decided(info, decisions) if its.keep)
    return write_derived(dataset_id, kept, info, {"labelled": "cleaned"})


def write_rewarded(folder: str | Path, dataset_id: str) -> DatasetInfo:
    """Write a copy of the labelled dataset with our reward in `rewards`, for offline RL.

    Episodes stay whole. A failure ends by truncation, and any other by termination.
    Those that could not be judged, and so have no reward, are left out.

    Args:
        folder: A folder from `label_dataset`. The verdicts in its episodes.csv may be edited.
        dataset_id: The id of the new dataset.
    """
    info, decisions, rewards = opened(Path(folder))
    episodes = (
        replace(marked(episode, decision.keep) if episode.success is None else episode, rewards=reward)
        for (episode, decision), reward in zip(decided(info, decisions), rewards, strict=True)
        if len(reward) and np.isfinite(reward).all()
    )
    return write_derived(dataset_id, episodes, info, {"labelled": "rewarded"})
