"""Whether the episodes' distances from the goal fall into two groups, and where to cut between them."""

import numpy as np

MAJORITY = 0.6  # the share of episodes that is taken to be good before anything is known
LEAST_LIMIT = 3.0  # no ending nearer than this is unusual, however alike the others are
DEVIATIONS = 3.0
VALLEY_WIDTH, VALLEY_DEPTH = 1.5, 4
GAP_WIDTH = 1.8  # of an empty band, as a ratio of distances


def lowest_group(sizes: np.ndarray) -> tuple[float, float]:
    """The median and the spread of the majority with the lowest of these logarithms."""
    core = sizes <= np.quantile(sizes, MAJORITY)
    for _ in range(20):
        middle = float(np.median(sizes[core]))
        spread = max(0.05, 1.48 * float(np.median(np.abs(sizes[core] - middle))))
        core = sizes < middle + 2.5 * spread
    return middle, spread


def deviations(sizes: np.ndarray) -> np.ndarray:
    middle, spread = lowest_group(sizes)
    return (sizes - middle) / spread


def majority_reach(distances: np.ndarray) -> float:
    """The distance within which the nearest majority lies, with its tail."""
    middle, spread = lowest_group(np.log(np.hypot(1, distances)))
    return float(np.exp(middle + DEVIATIONS * spread))


def usual_limit(distances: np.ndarray) -> float:
    """The distance beyond which an ending is unusual."""
    return max(LEAST_LIMIT, majority_reach(distances))


def second_group(distances: np.ndarray, limit: float) -> np.ndarray:
    """Which episodes lie beyond the first valley past `limit`. A long tail has no valley, and gives none.

    A valley is a band of distances that holds few episodes beside those on either side of it.
    A wide gap after the majority counts a little short of the limit too.
    A few stragglers that barely pass the limit are no group.
    """
    ordered = np.sort(distances)
    nearer = np.searchsorted(ordered, ordered)
    below = np.searchsorted(ordered, ordered / VALLEY_WIDTH)
    sides = np.minimum(below, len(ordered) - nearer)
    valleys = (ordered > limit) & (below > 0) & (VALLEY_DEPTH * (nearer - below) <= sides)
    gaps = np.searchsorted(ordered, ordered / GAP_WIDTH) == nearer
    gaps &= (ordered > limit / VALLEY_WIDTH) & (nearer >= MAJORITY * len(ordered))
    beyond = distances >= ordered[valleys | gaps].min(initial=np.inf)
    return beyond & (distances.max() > VALLEY_WIDTH * limit)
