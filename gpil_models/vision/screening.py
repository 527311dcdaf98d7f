"""Finding the recordings that run against the rest, such as those that put the scene back between takes."""

from collections.abc import Sequence

import numpy as np

RIDGE = 0.01  # of the features' mean variance
ORDERLY = 0.7  # the correlation that the median demo must reach, for the others to be judged at all
FEWEST = 5  # demos


def agreement(features: Sequence[np.ndarray], progress: Sequence[np.ndarray]) -> np.ndarray:
    """`[E]`: how each demo's progress correlates with what a linear regression on all the others predicts."""
    mean = np.concatenate(features).mean(axis=0)
    centred = [x.astype(float) - mean for x in features]
    gram = sum(x.T @ x for x in centred)
    gram += (RIDGE * np.trace(gram) / len(mean) + 1e-9) * np.eye(len(mean))
    moment = sum(x.T @ (y - 0.5) for x, y in zip(centred, progress, strict=True))
    found = np.zeros(len(features))
    for at, (x, y) in enumerate(zip(centred, progress, strict=True)):
        seen = x @ np.linalg.solve(gram - x.T @ x, moment - x.T @ (y - 0.5))
        if np.ptp(seen) > 0:
            found[at] = np.corrcoef(seen, y)[0, 1]
    return found


def in_step(features: Sequence[np.ndarray], progress: Sequence[np.ndarray]) -> np.ndarray:
    """The indices of the demos, without those in which progress falls as the others see it.

    A network would learn those by heart, and then run backwards on every clip that was filmed beside them.
    So does the regression, which is why only the worse half of them goes at a time.
    """
    kept = np.arange(len(features))
    while len(kept) >= FEWEST:
        found = agreement(*([each[at] for at in kept.tolist()] for each in (features, progress)))
        if np.median(found) < ORDERLY or found.min() >= 0:
            break
        kept = kept[found > np.median(found[found < 0])]
    return kept
