"""The labels as tables: one row for each episode, and one for each frame."""

import json
from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from gpil_rl.labelling.judging import Labelled

PHASES = ("moving", "arrived", "stall", "regression", "idle")


def number(value: float) -> float | None:
    return None if isnan(value) else float(value)


def episode_row(episode: Labelled) -> dict[str, Any]:
    label, events = episode.label, episode.label.events
    return {
        "episode": episode.index,
        "score": number(label.score),
        "verdict": label.verdict,
        "reason": label.reason,
        "source": episode.name,
        "task": " ".join(episode.origin.task.split()),
        "steps": episode.steps,
        "final_progress": number(label.curves.progress[-1]),
        "arrival": events.arrival,
        "idle_start": events.moving[0],
        "idle_end": episode.steps - events.moving[1],
        "stalls": len(events.stalls),
        "stalled_steps": sum(last - first for first, last in events.stalls),
        "regressions": len(events.regressions),
    }


def phases(episode: Labelled) -> np.ndarray:
    """`[T + 1]` indices into `PHASES`, of the step that starts at each frame."""
    events, end = episode.label.events, episode.steps + 1
    idle = [(0, events.moving[0])] + [(events.moving[1], end)] * (events.moving[1] < episode.steps)
    arrived = [] if events.arrival is None else [(events.arrival, end)]
    found = np.zeros(end, np.int8)
    for phase, spans in enumerate((arrived, events.stalls, events.regressions, idle), start=1):
        for first, last in spans:
            found[first:last] = phase
    return found


def frame_table(episodes: Sequence[Labelled]) -> pa.Table:
    """A frame's reward is that of the step that starts at it, so an episode's last is NaN."""
    counts, curves = [each.steps + 1 for each in episodes], [each.label.curves for each in episodes]
    steps = np.concatenate([np.arange(count) for count in counts])
    return pa.table(
        {
            "episode": np.repeat([each.index for each in episodes], counts),
            "step": steps,
            "source_episode": np.repeat([each.origin.index for each in episodes], counts),
            "source_frame": steps + np.repeat([each.origin.first_frame for each in episodes], counts),
            "progress": np.concatenate([each.progress for each in curves], dtype=np.float32),
            "uncertainty": np.concatenate([each.uncertainty for each in curves], dtype=np.float32),
            "reward": np.concatenate([np.append(each.rewards, np.nan) for each in curves], dtype=np.float32),
            "phase": pa.DictionaryArray.from_arrays(np.concatenate(list(map(phases, episodes))), PHASES),
        }
    )


def lerobot_table(frames: pa.Table, source: dict[str, Any], repo_id: str | None) -> pa.Table:
    """Progress by the source's own indices. LeRobot 0.7 reads it as a score, and earlier ones by its path."""
    episodes, within = frames["source_episode"].to_numpy(), frames["source_frame"].to_numpy()
    known, which = np.unique(episodes, return_inverse=True)
    first, count = np.array([source["spans"][str(index)] for index in known])[which].T
    columns = {
        "index": first + within,
        "episode_index": episodes,
        "frame_index": within,
        "progress_sparse": frames["progress"],
    }
    signal = {"description": "Progress, from gpil label", "greater_is_better": True, "bounds": [0, 1]}
    identity = {key: source[key] for key in ("total_episodes", "total_frames")}
    metadata = {
        "format": "lerobot.scores",
        "schema_version": "1",
        "dataset": json.dumps({"repo_id": repo_id or source["repo_id"], **identity}),
        "info": json.dumps(
            {"provenance": {"scorer": "gpil"}, "signals": {"progress_sparse": {**signal, "allow_nan": True}}}
        ),
    }
    table = pa.table(columns, metadata={f"lerobot.scores.{key}": text for key, text in metadata.items()})
    return table.filter(within < count).sort_by("index")  # a final observation may have no row of its own
