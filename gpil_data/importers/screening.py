"""Keep out of the observation what would give away the time or the expert's actions.

Proximity is the time left in a demo, so a reward that sees a clock scores well without seeing the task.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.importers import names
from gpil_data.importers.marks import NOTHING, Series

SAMPLE = 200  # episodes
FEWEST_STEPS = 20  # fewer say too little about a column whose name says nothing


def steady(steps: np.ndarray) -> bool:
    """Whether nearly all steps are about one size, other than zero. Clocks jitter, skip and wrap."""
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and np.mean(np.abs(steps - usual) <= abs(usual) / 2) >= 0.85)


def runs_like_a_clock(episodes: Sequence[np.ndarray]) -> bool:
    """It runs at one rate in all episodes, or it never stops rising, not even between them."""
    steps = [np.diff(values) for values in episodes]
    everything = np.concatenate(steps)
    if len(everything) < FEWEST_STEPS:
        return False
    if len(episodes) > 2 and (np.diff(np.concatenate(episodes)) > 0).all():
        return True
    if not steady(everything):
        return False
    usual = np.median(everything)
    # The more a clock jitters, the more its rate in a short episode strays.
    stray = 0.02 * abs(usual) + np.median([np.median(np.abs(each - np.median(each))) for each in steps])
    return bool(np.mean([abs(np.median(each) - usual) <= stray for each in steps]) >= 0.8)


def clocks(observed: Sequence[str], series: Series, ask: bool) -> list[str]:
    """The keys that are clocks by name and by value. With `ask`, one that is so by value alone is refused."""
    found, doubtful = [], []
    for key in (key for key in observed if key in series[0]):
        episodes = [e[key].astype(float) for e in series[:SAMPLE] if len(e.get(key, NOTHING)) > 1]
        steps = np.concatenate([NOTHING, *map(np.diff, episodes)])
        if not len(steps):
            continue
        timely, rising = names.CLOCK.fullmatch(key), (steps >= 0).all() and steps.any()
        if rising and (timely or (key == "t" and steady(steps))):
            found.append(key)
        elif (timely and (steps < 0).all()) or runs_like_a_clock(episodes):
            doubtful.append(key)
    if ask and doubtful and len(found) + len(doubtful) < len(observed):
        raise GpilError(
            f"{doubtful[0]} runs like a clock or a counter, from which a reward would learn the time and not "
            f"the task; leave it out with --drop {' '.join(doubtful[:8])}, order a CSV's rows by it with "
            f"--time {doubtful[0]}, or pass --time none if it is part of the state"
        )
    return found


def refuse_copied_actions(observations: Mapping[str, np.ndarray], actions: np.ndarray) -> None:
    """Simulators often observe the last action, starting from zeros. `observations` is one episode's."""
    count = min(len(actions), *map(len, observations.values()))
    taken = actions.reshape(len(actions), -1)[:count].astype(np.float32)
    if count < 4 or not np.ptp(taken, axis=0).any():
        return
    before = np.concatenate([np.zeros_like(taken[:1]), taken[:-1]])
    vectors = {key: rows.reshape(len(rows), -1) for key, rows in observations.items() if rows.ndim <= 2}
    seen = {c.tobytes(): key for key, rows in vectors.items() for c in rows[:count].astype(np.float32).T}
    for copy in (before, taken):
        keys = [seen.get(column.tobytes(), "") for column in copy.T]
        if all(keys) and (len(seen) > len(keys) or len(vectors) < len(observations)):
            raise GpilError(
                f"{keys[0]} repeats the actions, so --no-actions would still store them; leave it out with "
                f"--drop {' '.join(dict.fromkeys(keys))}, or name the observation with --keys"
            )
