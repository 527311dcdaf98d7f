"""Find the episodes that would mislead a reward model, and write a copy without them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpil_data.episodes import Episode, leaves
from gpil_data.errors import GpilError
from gpil_data.loading import read_episodes
from gpil_data.store import DatasetInfo, data_folder, dataset_info, exists, require_free, write_derived
from gpil_data.stored import verify

SHORTEST_TAIL = 5  # steps
SMALLEST_TAIL = 0.1  # of the episode
JITTER = 6  # white noise strays by less than this many of its median second differences
NOT_FINITE, ONE_FRAME, DUPLICATE, IDLE = "NaN or infinity", "one frame", "duplicate", "idle tail"


@dataclass(frozen=True)
class Findings:
    """True if anything was found. Printing it lists the episodes."""

    info: DatasetInfo
    compared: list[str]  # the datasets that were searched for overlap
    episodes: dict[str, list[int]]  # by kind of problem
    keep: dict[int, int]  # the episodes of a clean copy, and their steps in it

    def __bool__(self) -> bool:
        return bool(self.episodes)

    def __str__(self) -> str:
        against = f", against {', '.join(self.compared)}" if self.compared else ""
        lines = [f"Checked {self.info.episodes} episodes of {self.info.id}{against}."]
        for kind, found in self.episodes.items():
            shown = ", ".join(map(str, found[:12])) + (", ..." if len(found) > 12 else "")
            lines.append(f"{kind}: {len(found)} (episodes {shown})")
        return "\n".join(lines if self else [*lines, "Nothing found."])


def learned_part(episode: Episode) -> Episode:
    return episode if episode.steps_to_goal is None else episode.until(episode.steps_to_goal)


def allowance(array: np.ndarray, tolerance: float) -> np.ndarray | float:
    """How far each number may stray while the episode is idle."""
    if array.dtype == np.uint8 and array.ndim > 2 and array.max() > 1:
        return tolerance * 255  # pixels flicker in videos
    span = array.max(axis=0).astype(float) - array.min(axis=0)
    if array.dtype.kind != "f" or array.ndim > 2:
        return tolerance * span
    # A number that only jitters, and by far less than the others move, is sensor noise.
    noise = (span <= tolerance * span.max()) & (np.abs(np.diff(array, axis=0)).sum(axis=0) > 2 * span)
    return np.where(noise, span, tolerance * span)


def settled(array: np.ndarray, allowed: np.ndarray | float) -> int:
    """The step from which every number stays this close to its last value."""
    last = array[-1].astype(float)
    moving = (at + 1 for at in reversed(range(len(array))) if (np.abs(array[at] - last) > allowed).any())
    return next(moving, 0)


def moving_steps(episode: Episode, tolerance: float) -> int:
    """The step from which the episode is idle: it stays near its last state, and comes no nearer to it."""
    step = 0
    for array in leaves(episode.observations):
        allowed = allowance(array, tolerance)
        start = settled(array, allowed)
        if array.ndim <= 2 and len(array) - start > 2:
            # A slow approach is small beside the whole episode, so judge the tail by its own size and noise.
            tail = array[start:].astype(float)
            span, noise = np.ptp(tail, axis=0), np.median(np.abs(np.diff(tail, 2, axis=0)), axis=0)
            approaching = np.abs(tail[0] - tail[-1]) > span / 2
            closer = np.maximum(tolerance * span, JITTER * noise)
            start += settled(tail, np.where(approaching, closer, allowed))
        step = max(step, start)
    return step


def fingerprint(episode: Episode, tolerance: float) -> bytes:
    """The same for two copies of a recording, even if their floats or their final pauses differ in size."""
    digest = hashlib.blake2b(digest_size=16)
    for array in leaves(episode.until(moving_steps(episode, tolerance)).observations):
        for start in range(0, len(array), 64):
            digest.update(np.ascontiguousarray(array[start : start + 64], np.float32).data)
    return digest.digest()


def check_dataset(dataset_id: str, against: Sequence[str] = (), *, tolerance: float = 0.01) -> Findings:
    """Check what training would read, and the content hash. One side of a split is held against the other.

    Args:
        against: Datasets that must share no episode with this one.
        tolerance: An episode is idle while each number stays within this share of its range.
    """
    if not 0 <= tolerance < 1:
        raise GpilError(f"--tolerance lies from 0 up to 1; got {tolerance}")
    info = dataset_info(dataset_id)
    verify(data_folder(dataset_id), info)
    other_side = info.details.get("source", {}).get("other_side")
    compared = list(dict.fromkeys([*against, *([other_side] if other_side and exists(other_side) else [])]))
    seen: dict[bytes, str] = {}
    for other in compared:
        finite = (learned_part(episode) for episode in read_episodes(other) if episode.finite)
        seen |= {fingerprint(episode, tolerance): f"also in {other}" for episode in finite}
    found: dict[str, list[int]] = {}
    keep = {}
    for index, episode in enumerate(map(learned_part, read_episodes(dataset_id))):
        if not episode.finite:
            problem: str | None = NOT_FINITE
        elif (moving := moving_steps(episode, tolerance)) == 0:
            problem = ONE_FRAME
        elif (problem := seen.get(key := fingerprint(episode, tolerance))) is None:
            seen[key] = DUPLICATE
            idle = episode.steps - moving >= max(SHORTEST_TAIL, SMALLEST_TAIL * episode.steps)
            problem, keep[index] = (IDLE, moving) if idle else (None, episode.steps)
        if problem:
            found.setdefault(problem, []).append(index)
    return Findings(info, compared, found, keep)


def write_clean(findings: Findings, dataset_id: str) -> DatasetInfo:
    """A copy with idle tails cut off, and without the episodes that have any other problem."""
    require_free(dataset_id)

    def episodes() -> Iterator[Episode]:
        for index, episode in enumerate(read_episodes(findings.info.id)):
            if index in findings.keep:
                yield episode.trimmed(0, findings.keep[index])

    removed = {kind: len(found) for kind, found in findings.episodes.items()}
    return write_derived(dataset_id, episodes(), findings.info, {"cleaned": removed})
