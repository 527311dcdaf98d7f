"""From a reader's columns to episodes, by the keys that the format or the user names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import gymnasium as gym
import numpy as np

from gpil_data.episodes import Episode, Origin, flatten, nest
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import marks, names, screening
from gpil_data.importers.source import Columns, Named, Source, find_key, listed, matching
from gpil_data.importers.writing import episode_of
from gpil_data.outcomes import Verdict

Entries = Mapping[str, Sequence[str]]  # each entry of the observation, and the keys joined in it


@dataclass(frozen=True, kw_only=True)
class Selection:
    source: Source
    keys: Sequence[str]  # all that the file has
    observations: Entries
    actions: Sequence[str]
    success: str | None
    flags: Sequence[np.ndarray]  # each episode's under `success`
    verdict: Verdict | None  # what rewards and endings show, if no key marks success

    @classmethod
    def of(cls, source: Source, options: ImportOptions, space: gym.Space | None = None) -> Self:
        keys = list(next(source.episodes(), ()))
        if not keys:
            raise GpilError("the file holds no episodes")
        dropped = {key for name in options.drop for key in matching(keys, name)}
        series = [
            {
                key: column().reshape(-1)
                for key, column in each.items()
                if column.scalar and key not in dropped
            }
            for each in source.episodes()
        ]
        actions = [key for name in options.action_keys for key in matching(keys, name)] or source.actions
        actions = [key for key in actions if key not in dropped]
        named = chosen(keys, options.keys, options.join or source.join) or wanted_by(space, source, keys)
        declared = {key for joined in (named or source.observations).values() for key in joined}
        scalars = list(dict.fromkeys(key for episode in series for key in episode))
        success = marks.success_key(
            source, [k for k in dict.fromkeys(keys + scalars) if k not in dropped], options
        )
        flags = marks.marked(source, success, series, options) if success else []
        verdict = None if success or options.success else marks.inferred(source, series)
        if not (success or verdict or options.success):
            known = {*actions, *names.named(scalars, *names.NOT_OBSERVED)}
            known |= declared if named or source.declares else set()
            unknown = [key for key in scalars if key not in known and not key.startswith("next_")]
            marks.refuse_unnamed_marks(unknown, series)
        if named:
            observations = without(named, dropped)
        else:
            observations = screened(source, series, options, {*dropped, *actions, success}, actions)
        if not observations:
            raise GpilError(f"no key looks like an observation; choose --keys from {listed(keys)}")
        return cls(
            source=source,
            keys=keys,
            observations=observations,
            actions=actions if options.actions else [],
            success=success,
            flags=flags,
            verdict=verdict,
        )

    @property
    def observed(self) -> list[str]:
        return [key for keys in self.observations.values() for key in keys]

    @property
    def evidence(self) -> str:
        return self.verdict.evidence if self.verdict else self.success or ""

    def notes(self) -> list[str]:
        used = {*self.observed, *self.actions, self.success, *(f"next_{key}" for key in self.observed)}
        roles = {
            "Observed": self.observed,
            "Actions": self.actions,
            "Left out": sorted(set(self.keys) - used),
        }
        roles["Success marked by"] = [self.evidence] if self.evidence else []
        return [f"{role}: {listed(keys)}" for role, keys in roles.items() if keys] + list(self.source.notes)

    def all_actions(self) -> Iterator[np.ndarray]:
        return (joined(columns, self.actions) for columns in self.source.episodes())

    def episodes(self) -> Iterator[Episode]:
        for index, columns in enumerate(self.source.episodes()):
            final = final_rows(columns, self.observed)
            observations = {}
            for name, keys in self.observations.items():
                rows = joined(columns, keys)
                if final:
                    rows = np.concatenate([rows, side_by_side([final[key] for key in keys])])
                observations[name] = rows
            flags, after_step = None, False
            if self.verdict:
                flags = self.verdict.flags(index, len(rows))
            elif self.success:
                flags = self.flags[index]
                after_step = self.source.after_step or bool(final) or self.success.startswith("next.")
            actions = joined(columns, self.actions) if self.actions else None
            origin = Origin(**{"index": index, **(columns.origin if isinstance(columns, Named) else {})})
            yield replace(episode_of(index, nest(observations), actions, flags, after_step), origin=origin)


def screened(
    source: Source,
    series: marks.Series,
    options: ImportOptions,
    taken: set[str | None],
    actions: Sequence[str],
) -> Entries:
    """The format's usual observation, without the keys that have another role or give something away."""
    observed = [key for keys in source.observations.values() for key in keys if key not in taken]
    out = {*taken, *names.named(observed, names.PAST_ACTION)}
    out |= {*screening.clocks([key for key in observed if key not in out], series, ask=not options.time)}
    observations = without(source.observations, out)
    observed = [key for key in observed if key not in out]
    if observed and actions and not options.actions:
        for first in source.episodes():
            if all(first[key].numeric for key in actions):
                rows = {key: first[key]() for key in observed}
                screening.refuse_copied_actions(rows, joined(first, actions))
            break
    if not (options.join and observed):
        return observations
    if len(observed) > 1 and not source.ordered:
        raise GpilError(
            f"the file does not order its keys; name them in order with --keys: {listed(observed)}"
        )
    return {"": observed}


def without(observations: Entries, out: set[str] | set[str | None]) -> Entries:
    return {name: left for name, keys in observations.items() if (left := [k for k in keys if k not in out])}


def final_rows(columns: Columns, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """The observation after the last step, if the file has it. A constant key needs no successor."""
    if not any(f"next_{key}" in columns for key in keys):
        return {}
    final = {}
    for key in keys:
        rows = joined(columns, [f"next_{key}" if f"next_{key}" in columns else key])
        if f"next_{key}" not in columns and (rows != rows[:1]).any():
            return {}
        final[key] = rows[-1:].copy()
    return final


def joined(columns: Columns, keys: Sequence[str]) -> np.ndarray:
    if missing := [key for key in keys if key not in columns]:
        raise GpilError(f"the first episode has {missing[0]}, but a later one does not")
    arrays = [columns[key]() for key in keys]
    if len({len(array) for array in arrays}) > 1:
        lengths = (f"{key} ({len(array)})" for key, array in zip(keys, arrays, strict=True))
        raise GpilError(f"keys of different lengths cannot be joined: {listed(lengths)}")
    return side_by_side(arrays)


def side_by_side(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    return np.column_stack([array.reshape(len(array), -1) if array.size else array for array in arrays])


def wanted_by(space: gym.Space | None, source: Source, keys: Sequence[str]) -> Entries:
    """The entries of a Dict space, from a file that may have more."""
    if not isinstance(space, gym.spaces.Dict):
        return {}
    return {path: source.observations.get(path) or [find_key(keys, path)] for path in flatten(space)}


def chosen(keys: Sequence[str], wanted: Sequence[str], join: bool) -> Entries:
    """The entries of the observation that `--keys` asks for, each with its keys in the order given."""
    named: dict[str, list[str]] = {}
    bare = []
    for entry in wanted:
        name, _, pattern = ("", "", entry) if entry in keys else entry.rpartition("=")
        if name:
            named.setdefault(name, []).extend(matching(keys, pattern))
        else:
            bare += matching(keys, pattern)
    if bare and not named and (join or len(bare) == 1):
        return {"": bare}
    for key in bare:
        name = key.partition("/")[2] or key.removeprefix("observation.")
        named[key if name in named else name] = [key]
    return named
