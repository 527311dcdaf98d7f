"""Label a dataset into a folder."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gpil_data.errors import GpilError
from gpil_data.files import reading, scratch
from gpil_data.store import dataset_info
from gpil_data.stored import content_hash
from gpil_models.config import DEFAULT_BACKBONE
from gpil_rl.labelling.judging import Labelled, label_by_itself
from gpil_rl.labelling.page import render
from gpil_rl.labelling.tables import episode_row, frame_table, lerobot_table
from gpil_rl.report.csv_files import csv_text

FORMAT_VERSION = 1
EPISODES, FRAMES, PAGE, RECORD = "episodes.csv", "frames.parquet", "index.html", "labels.json"
LEROBOT = "sarm_progress.parquet"


@dataclass(frozen=True)
class Labels:
    """What `label_dataset` found. Printing it gives the summary and the worst episodes."""

    folder: Path
    episodes: list[dict[str, Any]]
    """The rows of episodes.csv, in the dataset's order."""
    summary: list[str]

    def __str__(self) -> str:
        worst = sorted(
            (row for row in self.episodes if row["score"] is not None), key=lambda row: row["score"]
        )
        lines = [
            f"  {row['score']:.2f}  {row['verdict']:8}  episode {row['episode']}"
            + f" ({row['source']})" * (row["source"] != str(row["episode"]))
            + f": {row['reason']}"
            for row in worst[:5]
        ]
        return "\n".join([*self.summary, "The lowest scores:", *lines, f"Open {self.folder / PAGE}"])


def finding(episodes: Sequence[Labelled]) -> str:
    if all(isnan(each.label.score) for each in episodes):
        return f"{len(episodes)} episodes, which are too few to judge."
    counts = Counter(each.label.verdict for each in episodes)
    found = f"{len(episodes)} episodes: {counts['keep']} to keep, {counts['doubtful']} doubtful"
    if counts["failure"]:
        return f"{found}, {counts['failure']} failed."
    return f"{found}. The scores hold no evidence of two groups, so none is called a failure."


def summarise(episodes: Sequence[Labelled], by_task: bool) -> list[str]:
    tasks: dict[str, list[Labelled]] = {}
    for each in episodes:
        tasks.setdefault(" ".join(each.origin.task.split()) if by_task else "", []).append(each)
    if len(tasks) == 1:
        return [finding(episodes)]
    return [f"{task or 'No task'}: {finding(group)}" for task, group in tasks.items()]


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).is_file():
        raise GpilError(f"{folder} holds no {RECORD}; is it a folder from `gpil label`?")
    with reading(folder / RECORD):
        record = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise GpilError(f"{folder} was written by a newer gpil; upgrade to open it")
        return {key: record[key] for key in ("dataset_id", "dataset_hash", "settings")}


def require_empty(folder: Path) -> None:
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise GpilError(f"{folder} is not an empty folder, and labels never overwrite; choose a new --out")


def label_dataset(
    dataset_id: str,
    out: str | Path,
    *,
    reward: str | Path | None = None,
    by_task: bool = True,
    backbone: str = DEFAULT_BACKBONE,
    repo_id: str | None = None,
    seed: int = 0,
) -> Labels:
    """Score every episode and frame of a dataset, and write the tables and the page to a new folder.

    Args:
        dataset_id: A Minari id. The episodes need no marks and no actions.
        out: The folder to write. It must be empty, or not yet there.
        reward: The folder of a fitted reward to judge by. By default the pile is judged against itself.
        by_task: Judge each task apart, where the source names them.
        backbone: The pretrained network that reads cameras, or `none` for coarse pixels.
        repo_id: LeRobot's name for the source, if the import could not tell it from the path.
        seed: Seeds the folds and the networks.
    """
    info, out = dataset_info(dataset_id), Path(out)
    require_empty(out)
    if repo_id and "lerobot" not in info.details:
        raise GpilError(f"--repo-id is for datasets that were imported from LeRobot, and {info.id} was not")
    if seed < 0 or not info.episodes:
        raise GpilError("--seed counts from 0" if seed < 0 else f"{info.id} holds no episodes")
    with scratch(out) as draft:
        if reward is None:
            episodes = label_by_itself(info, by_task, backbone, seed)
        else:
            from gpil_rl.labelling.by_reward import label_by_reward  # Lightning takes seconds to load

            episodes = label_by_reward(info, by_task, Path(reward))
        rows, frames = list(map(episode_row, episodes)), frame_table(episodes)
        summary = summarise(episodes, by_task)
        (draft / EPISODES).write_text(
            csv_text([list(rows[0]), *(list(row.values()) for row in rows)]), "utf-8"
        )
        pq.write_table(frames, draft / FRAMES)
        (draft / PAGE).write_text(render(info, episodes, summary), "utf-8")
        if source := info.details.get("lerobot"):
            table = lerobot_table(frames, source, repo_id)
            pq.write_table(table, draft / LEROBOT)
            summary.append(
                f"{LEROBOT} is for the LeRobot dataset {repo_id or source['repo_id']} "
                f"(--repo-id names another), and scores {len(table)} of its {source['total_frames']} frames."
                + " LeRobot gives the others full weight."
                * (len(table) < source["total_frames"])
            )
        settings = {"reward": reward and str(reward), "by_task": by_task, "backbone": backbone}
        record = {
            "format_version": FORMAT_VERSION,
            "dataset_id": info.id,
            "dataset_hash": content_hash(info.id),
            "settings": {**settings, "repo_id": repo_id, "seed": seed},
            "summary": summary,
        }
        (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
        require_empty(out)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == RECORD):
            path.rename(out / path.name)
    return Labels(out, rows, summary)
