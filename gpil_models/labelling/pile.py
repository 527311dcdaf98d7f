"""Label the episodes of one task, with models that are fitted on the pile itself or with a given reward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from gpil_models.labelling.details import detail_distances
from gpil_models.labelling.endings import FOLDS, KEY_FRAMES, goal_distances
from gpil_models.labelling.events import Events, Span, find_events, smoothed
from gpil_models.labelling.groups import LEAST_LIMIT, second_group, usual_limit
from gpil_models.labelling.progress import ceilings, held_out_progress
from gpil_models.labelling.views import STATES, Recording, evenly, view_rows

Verdict = Literal["keep", "doubtful", "failure"]
FEWEST_EPISODES = 2 * FOLDS
SHORTFALL = 0.2  # of final progress, that counts as much as a distance of 1 from the goal
WASTE = 0.3  # of its score is what an episode would lose by stalling throughout


@dataclass(frozen=True, kw_only=True)
class Curves:
    progress: np.ndarray  # [T + 1], from 0 to 1
    uncertainty: np.ndarray  # [T + 1]
    rewards: np.ndarray  # [T]


@dataclass(frozen=True, kw_only=True)
class Label:
    curves: Curves
    events: Events
    score: float  # from 0 to 1, or NaN if the episode was not judged
    verdict: Verdict
    reason: str


def usual_steps(spans: Sequence[Span]) -> float:
    return float(np.median(np.ptp(spans, axis=1)))


def judged(
    curves: Sequence[Curves],
    spans: Sequence[Span],
    *,
    outcomes: np.ndarray,
    distances: np.ndarray,
    limit: float,
    faults: Sequence[str],
) -> list[Label]:
    """`outcomes` score the endings from 0 to 1, and `faults` say what is wrong with those past `limit`."""
    failed, usual, labels = second_group(distances, limit), usual_steps(spans), []
    # An unusual ending that leaves half of the task undone joins the failures, if there are any.
    undone = (distances > limit) & np.array([each.progress[-1] < 0.5 for each in curves])
    failed |= undone & failed.any()
    for at, (curve, span) in enumerate(zip(curves, spans, strict=True)):
        events = find_events(smoothed(curve.progress, usual), span, usual, not (failed[at] or undone[at]))
        verdict: Verdict = "failure" if failed[at] else "doubtful" if distances[at] > limit else "keep"
        reasons = ["ends like the others" if verdict == "keep" else faults[at]]
        for words, found in ("goes backwards", events.regressions), ("stalls", events.stalls):
            if found:
                first, last = max(found, key=np.ptp)
                reasons.append(f"{words} from step {first} to {last}")
        score = float(outcomes[at] * (1 - WASTE * events.wasted))
        labels.append(
            Label(curves=curve, events=events, score=score, verdict=verdict, reason=", ".join(reasons))
        )
    return labels


def view_distances(
    name: str, episodes: Sequence[np.ndarray], recordings: Sequence[Recording], folds: np.ndarray
) -> list[np.ndarray]:
    """`[T + 1]` for each episode: how far its frames are from the goal, as one view shows them."""
    spans = [each.moving for each in recordings]
    keys = [rows[evenly(*span, KEY_FRAMES)] for rows, span in zip(episodes, spans, strict=True)]
    far = goal_distances(episodes, np.array(keys, float), folds, pictures=name != STATES)
    if name not in recordings[0].ends:
        return far
    # Details are looked at in the last frame alone, so they are faded in over the last fifth of the movement.
    details = detail_distances([each.ends[name] for each in recordings])
    return [
        np.hypot(each, np.interp(np.arange(len(each)), [stop - (stop - start) / 5, stop], [0, detail]))
        for each, (start, stop), detail in zip(far, spans, details, strict=True)
    ]


def label_pile(recordings: Sequence[Recording], seed: int = 0) -> list[Label]:
    """Each episode is judged by models of the other folds' good episodes. Most episodes must be good."""
    folds = np.random.default_rng(seed).permutation(len(recordings)) % FOLDS
    spans = [each.moving for each in recordings]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        views = {name: view_rows(recordings, name) for name in recordings[0].views}
        by_view = {name: view_distances(name, rows, recordings, folds) for name, rows in views.items()}
        far = [np.linalg.norm(each, axis=0) for each in zip(*by_view.values(), strict=True)]
        ends = np.array([each[-1] for each in far])
        good = (ends <= usual_limit(ends)) & ~second_group(ends, usual_limit(ends))
        rows = [np.concatenate(each, axis=1) for each in zip(*views.values(), strict=True)]
        estimates = held_out_progress(rows, spans, good, folds)

    usual, curves = usual_steps(spans), []
    most = ceilings([each[:, 0] for each in estimates], far, good, usual_limit(ends))
    for estimate, ceiling in zip(estimates, most, strict=True):
        progress = smoothed(np.minimum(estimate[:, 0], ceiling), usual)
        curves.append(Curves(progress=progress, uncertainty=estimate[:, 1], rewards=np.diff(progress)))
    causes = {f"ends unlike the others in {name}": [each[-1] for each in by_view[name]] for name in views}
    # An episode that gives up and goes home may end like the others, but has not come as far.
    causes["stops short"] = [(1 - each[-1, 0]) / SHORTFALL for each in estimates]
    distances = np.linalg.norm(list(causes.values()), axis=0)
    faults = [list(causes)[at] for at in np.argmax(list(causes.values()), axis=0)]
    limit = usual_limit(distances)
    outcomes = 1 / (1 + (distances / limit) ** 2)
    return judged(curves, spans, outcomes=outcomes, distances=distances, limit=limit, faults=faults)


def label_curves(curves: Sequence[Curves], spans: Sequence[Span]) -> list[Label]:
    """Judge by a given reward's final proximity alone. A quarter of the episodes must be good."""
    finals = np.array([each.progress[-1] for each in curves], float)
    best = np.quantile(finals, 0.75)
    distances = np.hypot(1, 10 * (best - finals).clip(0) / max(best, 0.1))
    faults = [f"ends at a proximity of {final:.2f}" for final in finals]
    return judged(curves, spans, outcomes=finals, distances=distances, limit=LEAST_LIMIT, faults=faults)


def unjudged(steps: int, verdict: Verdict, reason: str) -> Label:
    nothing = np.full(steps + 1, np.nan)
    return Label(
        curves=Curves(progress=nothing, uncertainty=nothing, rewards=nothing[1:]),
        events=Events((0, steps), [], [], None),
        score=0.0 if verdict == "failure" else np.nan,
        verdict=verdict,
        reason=reason,
    )
