"""How a file shows which episodes succeed: by a mark, or else by its rewards and endings."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.csv_cells import number
from gpil_data.importers.source import Source, find_key
from gpil_data.outcomes import Signals, Verdict, all_constant

# For each episode, the keys that hold one number per row.
Series = Sequence[Mapping[str, np.ndarray]]
NOTHING = np.zeros(0)


def success_named(keys: Sequence[str], options: ImportOptions) -> str | None:
    """The key in --success KEY or KEY=VALUE."""
    return None if options.success.lower() == "none" else find_key(keys, options.success.partition("=")[0])


def success_key(source: Source, keys: Sequence[str], options: ImportOptions) -> str | None:
    if options.success:
        return success_named(keys, options)
    return source.success or names.plainest(keys, names.SUCCESS, names.FAILURE)


def marked(source: Source, key: str, series: Series, options: ImportOptions) -> list[np.ndarray]:
    """Each episode's flags under `key`. One flag alone is an episode's outcome, and cuts nothing."""
    if missing := [index for index, episode in enumerate(series) if key not in episode]:
        raise GpilError(f"episode {missing[0]} has no {key} with one number per step; see --success")
    flags = [episode[key] for episode in series]
    value = options.success.partition("=")[2]
    if (goal := number(value, ".")) is not None:
        flags = [column == goal for column in flags]
    elif value and not source.success:  # a CSV's reader has already turned the word into 1
        raise GpilError(f"{key} holds numbers, and {value!r} is not one")
    elif bad := [index for index, column in enumerate(flags) if not np.isin(column, (0, 1)).all()]:
        raise GpilError(
            f"the success marks of episode {bad[0]}, under {key}, are not all 0 or 1; "
            f"pass --success {key}=VALUE for the value at the goal, or --success none"
        )
    elif names.FAILURE.fullmatch(key):
        return [np.array(not column.any()) for column in flags]
    return [np.array(column.any()) for column in flags] if all_constant(flags) else flags


def inferred(source: Source, series: Series) -> Verdict | None:
    """What rewards and terminal flags show."""
    keys = list(series[0])
    reward, terminal = names.plainest(keys, names.REWARD), names.plainest(keys, names.TERMINAL, names.DONE)
    timeout = names.plainest(keys, names.TIMEOUT) if terminal and names.DONE.fullmatch(terminal) else None

    def column(episode: Mapping[str, np.ndarray], key: str | None) -> np.ndarray:
        return episode.get(key or "", NOTHING).astype(float)

    return Signals(
        rewards=[column(episode, reward) for episode in series],
        terminals=[column(e, terminal) > (column(e, timeout) if timeout else 0) for e in series],
        reward_key=reward or "",
        terminal_key=terminal or "",
        pays_one=source.pays_one,
    ).verdict()


def refuse_unnamed_marks(keys: Sequence[str], series: Series) -> None:
    """A flag that stays set once it is, and ends set in only some episodes, may be their outcome.

    So may one that is set in just the last row of each.
    """
    for key in keys:
        flags = [episode.get(key, NOTHING) for episode in series]
        if not all(len(f) and ((f == 0) | (f == 1)).all() and (f[1:] >= f[:-1]).all() for f in flags):
            continue
        at_end = sum(int(column[-1]) for column in flags)
        only_last = sum(map(np.count_nonzero, flags)) == len(flags) <= sum(map(len, flags)) / 5
        if len(flags) > 1 and (0 < at_end < len(flags) or only_last):
            raise GpilError(
                f"{key} ends set in {at_end} of {len(flags)} episodes, so it may mark their outcome; pass "
                f"--success {key} if it marks success, or --success none if every episode succeeds"
            )
