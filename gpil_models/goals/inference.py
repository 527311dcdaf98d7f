"""Infer a goal test from the demos alone: a distance that is small at their last states and not before.

Three kinds are tried, from the most to the least informative. None depends on the order of the columns, and
the last depends on neither their units nor their offsets.
"""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Self

import numpy as np

from gpil_models.goals.rule import GoalRule, Term

MOST_COLUMNS, MOST_STATES, MOST_EPISODES = 512, 3000, 1000
WIDEST, CANDIDATES, BEAM = 4, 512, 4  # of the search for an exact test: its terms, those tried, tests kept
FEWEST_EPISODES = 5  # below which chance fits too well
PASSES = 3
ROUNDING = 1e-8  # a constant below this is taken for a zero
CONVERGED = 0.25  # a gap at the demos' ends that is this much of the gap at their starts marks a goal


@dataclass(frozen=True)
class Evidence:
    first: np.ndarray  # [E, D]
    last: np.ndarray  # [E, D]
    before_last: np.ndarray  # [E, D]
    earlier: np.ndarray  # [S, D]: states before the last, of some of the episodes
    steps: np.ndarray  # [S, D]: the sizes of their changes
    fixed: np.ndarray  # the columns that stay as they are within an episode
    goals: np.ndarray  # those of them that differ between episodes
    moving: np.ndarray  # the columns that change, and not only at a reset as a contact force may

    @classmethod
    def of(cls, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Self:
        """From the episodes `rows[start:end]`."""
        count = min(len(ends), max(8, int(np.searchsorted(ends, MOST_STATES))))
        episodes = [
            rows[start:end].astype(np.float64) for start, end in zip(starts[:count], ends, strict=False)
        ]
        spread = np.concatenate(episodes).std(axis=0)
        drift = np.max([np.ptp(episode, axis=0) for episode in episodes], axis=0)
        fixed = drift <= 1e-3 * spread + 1e-6 * np.abs(episodes[0][0])
        later = np.concatenate([episode[1:] for episode in episodes]).std(axis=0)
        earlier = np.concatenate([episode[:-1] for episode in episodes])
        return cls(
            first=rows[starts].astype(np.float64),
            last=rows[ends - 1].astype(np.float64),
            before_last=rows[ends - 2].astype(np.float64),
            earlier=earlier[:: -(-len(earlier) // (2 * MOST_STATES))],
            steps=np.abs(np.concatenate([np.diff(episode, axis=0) for episode in episodes])),
            fixed=np.flatnonzero(fixed),
            goals=np.flatnonzero(fixed & (spread > 1e-6 * np.abs(episodes[0][0]))),
            moving=np.flatnonzero(~fixed & (later > 1e-3 * spread)),
        )

    def rule(self, terms: list[Term]) -> GoalRule:
        """With the radius that all but a hundredth of the demos end within."""
        rule = GoalRule(tuple(sorted(terms, key=lambda term: term.achieved)))
        radius = np.quantile(rule.distance(self.last), 0.99, method="higher")
        return replace(rule, radius=float(radius + 1e-5 * rule.distance(self.first).mean()))

    def in_like_units(self, rule: GoalRule) -> bool:
        """Whether each gap that closes has a say, which one in far smaller units than the rest has not."""
        start, end = rms(rule.offset(self.first)), rms(rule.offset(self.last))
        return bool(((start > rule.radius / 4) | (end >= CONVERGED * start)).all())


def rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).mean(axis=0))


def infer_goal(rows: np.ndarray, lengths: np.ndarray) -> GoalRule | None:
    if rows.shape[1] > MOST_COLUMNS:
        return None
    ends = np.cumsum(lengths + 1)[:MOST_EPISODES]
    rows, starts = rows[: ends[-1]], ends - 1 - lengths[:MOST_EPISODES]
    whole = demos = Evidence.of(rows, starts, ends)
    rule = exact_test(whole)
    # People overshoot, so a demo's goal is where it comes nearest. That in turn gives a better test.
    for _ in range(0 if rule else PASSES):
        if (rule := paired_test(demos) or fitted_test(demos) or rule) is None:
            return None
        nearest = [each[1:].argmin() + 1 for each in np.split(rule.distance(rows), starts[1:])]
        demos = Evidence.of(rows, starts, starts + nearest + 1)
        rule = demos.rule(list(rule.terms))
    assert rule is not None
    # Demos that idle at their goal fit almost any test, also one that a learner passes without stopping.
    usable = rule.reached(whole.first).mean() <= 0.25 and rule.reached(whole.earlier).mean() <= 1 / 3
    return rule if usable and (rule.paired or not often_left(rule, rows, starts)) else None


def often_left(rule: GoalRule, rows: np.ndarray, starts: np.ndarray) -> bool:
    """Whether many demos pass the test and then go far off again, as a swing passes any height."""
    distances = np.split(rule.distance(rows), starts[1:])
    far = np.mean([each[0] for each in distances]) / 2
    left = [
        (np.maximum.accumulate(each <= rule.radius) & (each > far + rule.radius)).any() for each in distances
    ]
    return bool(np.mean(left) > 0.25)


def plain_terms(demos: Evidence, targets: list[int] | list[None]) -> list[tuple[Term, float, float]]:
    """Each moving column against each target, with its usual gap at the demos' starts and at their ends.

    Those whose gap closes most come first. Of a block and the hand that carries it, that is the block.
    """
    found: list[tuple[Term, float, float]] = []
    for desired in targets:
        start, end = (
            rms(rows[:, demos.moving] - (0 if desired is None else rows[:, [desired]]))
            for rows in (demos.first, demos.last)
        )
        found += zip((Term(achieved, desired) for achieved in demos.moving.tolist()), start, end, strict=True)
    return sorted(found, key=lambda each: each[2] / (each[1] + 1e-30))


def shares_a_column(term: Term, others: list[Term]) -> bool:
    return any(
        term.achieved == other.achieved or term.desired == other.desired is not None for other in others
    )


def exact_test(demos: Evidence) -> GoalRule | None:
    """The test at which a program cut the demos: a plain distance to a goal in the state, or to zero."""
    for targets in (demos.fixed.tolist(), [None]):
        terms = [term for term, _, _ in plain_terms(demos, targets)[:CANDIDATES]]
        if terms and len(demos.last) >= FEWEST_EPISODES:
            rule = demos.rule(sharpest(terms, demos))
            aimed = any(term.desired in (None, *demos.goals) for term in rule.terms)
            if aimed and demos.in_like_units(rule) and rule.reached(demos.before_last).mean() <= 0.02:
                return rule
    return None


def sharpest(terms: list[Term], demos: Evidence) -> list[Term]:
    """A beam search for a few terms whose test all last states pass, and the fewest earlier ones.

    Among equals it takes more fixed columns, which can all be relabelled, but fewer zeros, and then the
    terms that come first.
    """
    offset, others = GoalRule(tuple(terms)).offset, np.concatenate([demos.before_last, demos.earlier[::3]])
    last, earlier = np.square(offset(demos.last)), np.square(offset(others))
    beam: list[tuple[int, ...]] = [()]
    ranks = {}
    for width in range(1, WIDEST + 1):
        for chosen in beam:
            ends, before = (x + x[:, chosen].sum(axis=1, keepdims=True) for x in (last, earlier))
            limits, taken = ends.max(axis=0), [terms[at] for at in chosen]
            for at, passing in enumerate((before <= limits).sum(axis=0).tolist()):
                if not shares_a_column(terms[at], taken):
                    preferred = width if terms[at].desired is None else -width
                    ranks[tuple(sorted((*chosen, at)))] = passing, preferred, sum(chosen) + at
        beam = sorted((chosen for chosen in ranks if len(chosen) == width), key=ranks.__getitem__)[:BEAM]
    return [terms[at] for at in min(ranks, key=ranks.__getitem__)]


def paired_test(demos: Evidence) -> GoalRule | None:
    """Each fixed column against a moving one that ends near it, if they share their units."""
    pairs = plain_terms(demos, demos.fixed.tolist())
    closed = [
        max(2 * end, start / 10)
        for term, start, end in pairs
        if end < CONVERGED * start and term.desired in demos.goals
    ]
    terms: list[Term] = []
    for term, _, end in pairs:
        if closed and end <= max(closed) and not shares_a_column(term, terms):
            terms.append(term)
    # In unlike units, columns end near each other by chance. A true pair also varies together.
    followed = {term.desired for term in terms if follows(term, demos)}
    if not terms or {term.desired for term in predicted_terms(demos)} - followed:
        return None
    rule = demos.rule(terms)
    return rule if demos.in_like_units(rule) else None


def follows(term: Term, demos: Evidence) -> bool:
    """Whether the demos end about as much further along the achieved column as their goals lie."""
    covariance = np.cov(demos.last[:, term.achieved], demos.last[:, term.desired], bias=True)
    return bool(covariance[1, 1] / 2 < covariance[0, 1] < 2 * covariance[1, 1])


def fitted_test(demos: Evidence) -> GoalRule | None:
    """Every column that ends where a fixed column predicts, or at one value, having started elsewhere.

    Each gap counts in its column's longest step, since the top speed is much the same along every axis.
    """
    terms = {term.achieved: term for term in predicted_terms(demos)}
    for achieved in same_body(demos, list(terms)).tolist():
        terms.setdefault(achieved, Term(achieved, shift=float(demos.last[:, achieved].mean())))
    if not terms:
        return None
    rule = GoalRule(tuple(terms.values()))
    start, end = rms(rule.offset(demos.first)), np.quantile(abs(rule.offset(demos.last)), 0.99, axis=0)
    kept = [
        replace(term, unit=float(demos.steps[:, term.achieved].max()))
        for term, gap, left in zip(rule.terms, start, end, strict=True)
        if left < (2 * CONVERGED if term.desired is None else 2) * gap
    ]
    return demos.rule(with_spare_columns(kept, demos)) if kept else None


def with_spare_columns(terms: list[Term], demos: Evidence) -> list[Term]:
    """Where the state holds a goal, a coordinate of it that never varies is read from a constant column.

    That moves no target, and lets the whole goal be relabelled: a block can then arrive without being lifted.
    """
    if all(term.desired is None for term in terms):
        return terms
    sizes = {column: abs(demos.last[0, column]) for column in np.setdiff1d(demos.fixed, demos.goals).tolist()}
    spare = sorted((column for column in sizes if sizes[column] > ROUNDING), key=lambda at: -sizes[at])
    unpaired = [term for term in terms if term.desired is None and term.shift]
    paired = {
        term: replace(term, desired=column, gain=float(term.shift / demos.last[0, column]), shift=0.0)
        for term, column in zip(unpaired, spare, strict=False)
    }
    return [paired.get(term, term) for term in terms]


def same_body(demos: Evidence, columns: list[int]) -> np.ndarray:
    """The moving columns that rest whenever these do: an object's height does, and the hand's does not."""
    steps = demos.steps[:, columns]
    resting = (steps <= 0.02 * steps.mean(axis=0)).all(axis=1) & bool(columns)
    moved = demos.steps[:, demos.moving]
    return demos.moving[moved[resting].sum(axis=0) <= 0.1 * moved.sum(axis=0)]


def predicted_terms(demos: Evidence) -> list[Term]:
    """Pairs each goal column with a moving one whose last value it clearly predicts, and its first least."""
    count, found = len(demos.last), []
    # At least a quarter of the variance, and a t statistic of 6, which chance seldom gives.
    unexplained = min(0.75, (count - 2) / (36 + count - 2)) if count >= FEWEST_EPISODES else 0
    first, last = demos.first[:, demos.moving], demos.last[:, demos.moving]
    for desired in demos.goals.tolist():
        goal = demos.last[:, [desired]]
        gains = ((goal - goal.mean()) * last).mean(axis=0) / goal.var()
        shifts = (last - gains * goal).mean(axis=0)
        start, end = (rms(rows - gains * goal - shifts) for rows in (first, last))
        left = end**2 / np.maximum(last.var(axis=0), 1e-60) + (last.var(axis=0) == 0)
        for at in np.flatnonzero(left < min(unexplained, 2 * left.min(initial=1) + 0.02)):
            term = Term(int(demos.moving[at]), desired, float(gains[at]), float(shifts[at]))
            found.append((end[at] / start[at], term))
    terms: list[Term] = []
    for _, term in sorted(found, key=itemgetter(0)):
        if not shares_a_column(term, terms):
            terms.append(term)
    return terms
