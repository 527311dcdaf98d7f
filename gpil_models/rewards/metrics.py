"""How good a reward is, judged on recorded episodes alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.vision.footage import episode_rows


@dataclass(frozen=True)
class Trace:
    """What a reward makes of each state of an episode: up to its first success, or all of a failure."""

    proximity: np.ndarray
    uncertainty: np.ndarray
    succeeded: bool


def trace(model: ProximityEnsemble, episode: Episode, failed: bool = False) -> Trace:
    """An episode with no success marks counts as a demo that ends at the goal, unless `failed` is set."""
    steps = None if failed else episode.steps_to_goal
    blocks = episode_rows(episode if steps is None else episode.until(steps), model.profile.layout)
    estimates = np.concatenate([model.estimate(rows) for rows in blocks])
    return Trace(estimates[:, 0], estimates[:, 1], succeeded=steps is not None)


def value_order_correlation(values: np.ndarray) -> float:
    """Spearman's correlation of values with time. Ties share their mean rank, and a constant scores 0."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return 0.0
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[which]
    return float(np.corrcoef(ranks, np.arange(len(values)))[0, 1])


def auroc(good: np.ndarray, bad: np.ndarray) -> float | None:
    """The chance that a good episode scores above a bad one. A tie counts half."""
    if not (len(good) and len(bad)):
        return None
    bad = np.sort(bad)
    below, not_above = bad.searchsorted(good, "left"), bad.searchsorted(good, "right")
    return float(np.mean(below + not_above) / 2 / len(bad))


def mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def summarise(traces: Sequence[Trace]) -> dict[str, float | None]:
    """Each episode counts once. A figure is None where there are no episodes to take it from."""
    if not all(np.isfinite(each.proximity).all() for each in traces):
        raise GpilError(
            "the reward is NaN on some of these states; `gpil data check` finds NaNs in a dataset"
        )
    good, bad = [each for each in traces if each.succeeded], [each for each in traces if not each.succeeded]
    ends = [[each.proximity[-1] for each in side] for side in (good, bad)]
    good_end, bad_end = map(mean, ends)
    orders = [value_order_correlation(each.proximity) for each in good if len(each.proximity) > 1]
    return {
        "successes": len(good),
        "failures": len(bad),
        "value_order_correlation": mean(orders),
        "worst_value_order_correlation": min(orders, default=None),
        "final_proximity_of_successes": good_end,
        "final_proximity_of_failures": bad_end,
        "gap": None if good_end is None or bad_end is None else good_end - bad_end,
        "auroc": auroc(*map(np.array, ends)),
        "uncertainty_of_successes": mean([each.uncertainty.mean() for each in good]),
        "uncertainty_of_failures": mean([each.uncertainty.mean() for each in bad]),
    }
