"""How far a frame is from the way that most episodes end.

A task is what its episodes converge on. So a direction counts as far as the good endings are tight in it,
beside the frames that lead to them: the block's offset from its goal counts, and the goal's place does not.
Nor does what changes quickly, such as where a hand comes to rest, since a few steps would put it right.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpil_models.labelling.groups import MAJORITY, majority_reach

FOLDS = 5
KEY_FRAMES = 16  # of each episode, evenly spread
MOST_EPISODES = 400  # that one model is fitted on
RIDGE = 2.5e-4  # of the variance of all columns together, since their noise adds up
TIGHTEST, LOOSEST = 0.002, 0.5  # the endings' variance in a direction, as a share of all frames'
SCENERY = 0.1  # of the variance between first pictures, which is camera and background, and so forgiven
ROUNDS = 4


@dataclass(frozen=True)
class Ending:
    centre: np.ndarray  # [D]
    axes: np.ndarray  # [D, D], scaled
    volume: float  # its logarithm. The endings of successes alone fill the least.

    def distances(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm((rows - self.centre) @ self.axes, axis=-1)


def second_moment(rows: np.ndarray) -> np.ndarray:
    rows = rows.reshape(-1, rows.shape[-1])
    return rows.T @ rows / len(rows)


def whitening(moment: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(moment)
    return vectors / np.sqrt(values)


def fit_ending(keys: np.ndarray, floor: np.ndarray) -> Ending:
    """From the `[E, KEY_FRAMES, D]` frames of good episodes. `floor` is a covariance that never counts."""
    keys = keys[:: -(-len(keys) // MOST_EPISODES)]
    centre = keys[:, -1].mean(axis=0)
    white = whitening(second_moment(keys - centre) + floor)
    allowed = second_moment(keys[:, -1] - centre) + second_moment(np.diff(keys, axis=1)) + floor
    shares, axes = np.linalg.eigh(white.T @ allowed @ white)
    shares = shares.clip(0, LOOSEST) + TIGHTEST
    gains = np.sqrt(1 / shares - 1 / (LOOSEST + TIGHTEST))
    return Ending(centre, white @ axes * gains, float(np.log(shares).sum()))


def outlyingness(ends: np.ndarray) -> np.ndarray:
    """Stahel and Donoho's: the most median deviations by which a row lies out, in any row's direction."""
    ends = ends - np.median(ends, axis=0)
    directions = ends[:: -(-len(ends) // 200)]
    along = ends @ directions.T / (np.linalg.norm(directions, axis=1) + 1e-9)
    away = np.abs(along - np.median(along, axis=0))
    return (away / (np.median(away, axis=0) + 0.05)).max(axis=1)


def goal_distances(
    episodes: Sequence[np.ndarray], keys: np.ndarray, folds: np.ndarray, pictures: bool
) -> list[np.ndarray]:
    """The `[T + 1]` distances of each episode's frames, by a model of the other folds' good endings.

    As in the minimum covariance determinant estimator, the majority that ends most alike is sought from
    several first guesses. Failures are left out of it, and so cannot pass for the goal.
    """
    ends, floor = keys[:, -1], RIDGE * keys.shape[2] * np.eye(keys.shape[2])
    if pictures:
        floor += SCENERY * second_moment(keys[:, 0] - keys[:, 0].mean(axis=0))

    def models(good: np.ndarray) -> list[Ending]:
        return [fit_ending(keys[good & (folds != fold)], floor) for fold in range(FOLDS)]

    def held_out(good: np.ndarray) -> np.ndarray:
        return np.stack([model.distances(ends) for model in models(good)])[folds, np.arange(len(ends))]

    def nearest(distances: np.ndarray) -> np.ndarray:
        return distances <= np.quantile(distances, MAJORITY)

    def concentrated(distances: np.ndarray) -> np.ndarray:
        for _ in range(ROUNDS):
            distances = held_out(nearest(distances))
        return distances

    guesses = (
        held_out(np.ones(len(ends), bool)),
        outlyingness(ends @ whitening(second_moment(keys) + floor)),
        np.linalg.norm(ends - np.median(ends, axis=0), axis=1),
    )
    distances = min(
        map(concentrated, guesses), key=lambda each: fit_ending(keys[nearest(each)], floor).volume
    )
    for _ in range(2):
        distances = held_out(distances <= majority_reach(distances))
    final = models(distances <= majority_reach(distances))
    return [final[fold].distances(rows) for rows, fold in zip(episodes, folds, strict=True)]
