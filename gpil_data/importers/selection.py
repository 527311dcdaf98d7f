"""From a reader's columns to episodes, by the keys that the format or the user names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpil_data.episodes import Episode, nest
from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Columns, Source, find_key, listed, matching
from gpil_data.importers.writing import episode_of


@dataclass(frozen=True, kw_only=True)
class Selection:
    source: Source
    keys: Sequence[str]  # all that the file has
    observations: Mapping[str, Sequence[str]]
    actions: Sequence[str]
    success: str | None

    @classmethod
    def of(cls, source: Source, options: ImportOptions) -> Self:
        keys = list(next(source.episodes(), ()))
        if not keys:
            raise GpilError("the file holds no episodes")
        observations = chosen(keys, options.keys, options.join or source.join) or source.observations
        if options.join and not options.keys:
            observations = {"": [key for joined in observations.values() for key in joined]}
        if not any(observations.values()):
            raise GpilError(f"no key looks like an observation; choose --keys from {listed(keys)}")
        actions = [key for name in options.action_keys for key in matching(keys, name)] or source.actions
        success = source.success
        if options.success:
            success = None if options.success.lower() == "none" else find_key(keys, options.success)
        if not options.keys:  # what the user names as an action or a mark is not observed
            taken = {*actions, success}
            observations = {
                n: left for n, all_ in observations.items() if (left := [k for k in all_ if k not in taken])
            }
        actions = actions if options.actions else []
        return cls(source=source, keys=keys, observations=observations, actions=actions, success=success)

    @property
    def observed(self) -> list[str]:
        return [key for keys in self.observations.values() for key in keys]

    @property
    def has_next(self) -> bool:
        return all(f"next_{key}" in self.keys for key in self.observed)

    def notes(self) -> list[str]:
        used = {*self.observed, *self.actions, self.success}
        used |= {f"next_{key}" for key in self.observed if self.has_next}
        unused = sorted(set(self.keys) - used)
        roles = {"Observed": self.observed, "Actions": self.actions, "Left out": unused}
        roles["Success marked by"] = [self.success] if self.success else []
        return [f"{role}: {listed(keys)}" for role, keys in roles.items() if keys] + list(self.source.notes)

    def all_actions(self) -> Iterator[np.ndarray]:
        return (self.joined(columns, self.actions) for columns in self.source.episodes())

    def marks_outcomes(self) -> bool:
        """Whether the success column repeats each episode's outcome on all of its rows."""
        assert self.success
        longest = 0
        for columns in self.source.episodes():
            flags = self.joined(columns, [self.success])
            if (flags != flags[:1]).any():
                return False
            longest = max(longest, len(flags))
        return longest > 2

    def episodes(self) -> Iterator[Episode]:
        outcomes = self.success is not None and self.marks_outcomes()
        for index, columns in enumerate(self.source.episodes()):
            observations = {name: self.observation(columns, keys) for name, keys in self.observations.items()}
            flags = self.joined(columns, [self.success]) if self.success else None
            yield episode_of(
                index,
                nest(observations),
                self.joined(columns, self.actions) if self.actions else None,
                flags.max(initial=0) if flags is not None and outcomes else flags,
                self.source.after_step or self.has_next,
            )

    def observation(self, columns: Columns, keys: Sequence[str]) -> np.ndarray:
        if not self.has_next:
            return self.joined(columns, keys)
        final = self.joined(columns, [f"next_{key}" for key in keys])[-1:].copy()
        return np.concatenate([self.joined(columns, keys), final])

    def joined(self, columns: Columns, keys: Sequence[str]) -> np.ndarray:
        if missing := [key for key in keys if key not in columns]:
            raise GpilError(f"the first episode has {missing[0]}, but a later one does not")
        arrays = [columns[key]() for key in keys]
        if len(arrays) == 1:
            return arrays[0]
        if len({len(array) for array in arrays}) > 1:
            lengths = (f"{key} ({len(array)})" for key, array in zip(keys, arrays, strict=True))
            raise GpilError(f"keys of different lengths cannot be joined: {listed(lengths)}")
        return np.column_stack([array.reshape(len(array), -1) if array.size else array for array in arrays])


def chosen(keys: Sequence[str], wanted: Sequence[str], join: bool) -> dict[str, list[str]]:
    """The entries of the observation that `--keys` asks for."""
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
