"""Whether the episodes' distances from the goal fall into two groups, and where to cut between them."""

import numpy as np

MAJORITY = 0.6  # the share of episodes that is taken to be good before anything is known
LEAST_LIMIT = 3.0  # no ending nearer than this is unusual, however alike the others are
DEVIATIONS = 4.0
VALLEY_WIDTH, VALLEY_DEPTH = 1.5, 4


def usual_limit(distances: np.ndarray) -> float:
    """The distance beyond which an ending is unusual, from the median and spread of the nearest group."""
    sizes = np.log(np.hypot(1, distances))
    core = sizes <= np.quantile(sizes, MAJORITY)
    for _ in range(20):
        middle = np.median(sizes[core])
        spread = max(0.05, 1.48 * np.median(np.abs(sizes[core] - middle)))
        core = sizes < middle + 2.5 * spread
    return max(LEAST_LIMIT, float(np.exp(middle + DEVIATIONS * spread)))


def second_group(distances: np.ndarray, limit: float) -> np.ndarray:
    """Which episodes lie beyond the first valley past `limit`. A long tail has no valley, and gives none.

    A valley is a band of distances that holds few episodes beside those on either side of it.
    """
    ordered = np.sort(distances)
    nearer = np.searchsorted(ordered, ordered)
    below = np.searchsorted(ordered, ordered / VALLEY_WIDTH)
    sides = np.minimum(below, len(ordered) - nearer)
    cuts = ordered[(ordered > limit) & (below > 0) & (VALLEY_DEPTH * (nearer - below) <= sides)]
    return distances >= cuts.min(initial=np.inf)
