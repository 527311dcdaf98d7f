"""Cut episodes at their goals, store them, and count what became of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from gpil_data.episodes import Episode, flatten, nest, success_per_observation
from gpil_data.errors import GpilError
from gpil_data.importers.source import listed
from gpil_data.importers.spaces import fitted, observation_space_of
from gpil_data.layout import Layout
from gpil_data.outcomes import without_carry
from gpil_data.store import DatasetInfo, write_dataset


@dataclass
class Tally:
    read: int = 0
    cut: int = 0  # episodes that went on after their first success
    cut_steps: int = 0
    failed: int = 0
    failed_kept: int = 0
    short: int = 0  # episodes with one frame, or at the goal from the start
    not_finite: int = 0


@dataclass(frozen=True)
class ImportReport:
    """Printing it gives what was kept, cut and dropped."""

    info: DatasetInfo
    format: str
    tally: Tally
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        info, tally = self.info, self.tally
        counted = {
            f"Cut {tally.cut} at their first success, by {tally.cut_steps} steps in all.": tally.cut,
            f"Dropped {tally.failed} that never succeed.": tally.failed,
            f"Dropped {tally.short} with one frame, or at the goal from the start.": tally.short,
            f"Kept {tally.failed_kept} that never succeed, which training leaves out.": tally.failed_kept,
            f"{tally.not_finite} hold NaN or infinity; see `gpil data check {info.id}`.": tally.not_finite,
        }
        actions = (
            "no actions"
            if info.action_space is None
            else f"actions {info.action_space.shape or info.action_space}"
        )
        return "\n".join(
            [
                f"Read {tally.read} episodes ({self.format}).",
                *self.notes,
                *(line for line, count in counted.items() if count),
                f"Wrote {info.id}: {info.episodes} episodes, {info.steps} steps, "
                f"observations {Layout.of(info.observation_space)}, {actions}",
            ]
        )


def episode_of(index: int, observations: Any, actions: Any, success: Any, after_step: bool) -> Episode:
    """An episode from arrays as users have them: a last action may be spare, and success one flag for all."""
    arrays = {
        key: numbers(array, f"observations of episode {index}")
        for key, array in flatten(observations).items()
    }
    count, *others = {len(array) for array in arrays.values()}
    if others:
        lengths = listed(f"{key} ({len(array)})" for key, array in arrays.items())
        raise GpilError(f"the observations of episode {index} differ in length: {lengths}")
    if count < 2:
        return Episode(nest(arrays))
    if actions is not None:
        actions = numbers(actions, f"actions of episode {index}")
        if len(actions) not in (count - 1, count):
            raise GpilError(f"episode {index} has {count} observations and {len(actions)} actions")
        actions = actions[: count - 1]
    if success is not None:
        flags = np.asarray(success)
        if not np.isin(flags, (0, 1)).all():
            raise GpilError(f"the success marks of episode {index} are not all 0 or 1; see --success")
        flags = flags if flags.ndim else (np.arange(count) == count - 1) & bool(flags)
        success = success_per_observation(flags, count, after_step and np.ndim(success) > 0)
    return Episode(nest(arrays), actions, success)


def numbers(values: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise GpilError(f"the {what} change shape from step to step") from error
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise GpilError(f"the {what} must be an array of numbers with one row per step")
    return array


def kept(
    episodes: Iterable[Episode], tally: Tally, keep_failures: bool, evidence: str
) -> Iterator[tuple[int, Episode]]:
    for index, episode in enumerate(tqdm(episodes, "import", unit="episode", disable=None, leave=False)):
        tally.read += 1
        goal = episode.steps_to_goal
        if episode.steps < 1 or goal == 0:
            tally.short += 1
        elif goal is not None:
            tally.cut += goal < episode.steps
            tally.cut_steps += episode.steps - goal
            yield index, episode.until(goal)
        elif keep_failures:
            tally.failed_kept += 1
            yield index, episode
        else:
            tally.failed += 1
    if tally.read == tally.short + tally.failed:
        hint = f"; success is marked by {evidence}, and --success none takes every episode as a success"
        raise GpilError(
            f"nothing to import: of {tally.read} episodes, {tally.failed} never succeed and "
            f"{tally.short} have one frame or start at the goal{hint if tally.failed else ''}"
        )


def store_episodes(
    dataset_id: str,
    episodes: Iterable[Episode],
    *,
    observation_space: gym.Space | None,
    action_space: gym.Space | None,
    details: dict[str, Any],
    stated: Mapping[str, gym.Space] | None = None,
    keep_failures: bool = False,
    evidence: str = "the flags",
    description: str = "",
) -> tuple[DatasetInfo, Tally]:
    """Without `observation_space`, an entry has its `stated` space, or else one that fits episode 0."""
    tally = Tally()
    usable = kept(without_carry(episodes), tally, keep_failures, evidence)
    head = [next(usable)]
    if observation_space is None:
        spaces = {key: observation_space_of(rows) for key, rows in flatten(head[0][1].observations).items()}
        spaces |= stated or {}
        observation_space = nest(spaces, lambda entries: gym.spaces.Dict(list(entries.items())))  # unsorted
    spaces = flatten(observation_space)

    def fit(index: int, episode: Episode) -> Episode:
        arrays = flatten(episode.observations)
        if arrays.keys() != spaces.keys():
            found, wanted = (listed(key or "one array" for key in keys) for keys in (arrays, spaces))
            raise GpilError(
                f"episode {index} observes {found}, and the space has {wanted}; see --keys and --join"
            )
        arrays = {
            key: fitted(
                rows, spaces[key], f"the observations {f'under {key} ' if key else ''}of episode {index}"
            )
            for key, rows in arrays.items()
        }
        actions = None
        if action_space is not None and episode.actions is not None:
            actions = fitted(episode.actions, action_space, f"the actions of episode {index}")
        result = replace(episode, observations=nest(arrays), actions=actions)
        tally.not_finite += not result.finite
        return result

    fitting = (fit(*pair) for pair in chain((head.pop() for _ in range(1)), usable))
    info = write_dataset(
        dataset_id, fitting, observation_space, action_space, description=description, details=details
    )
    return info, tally
