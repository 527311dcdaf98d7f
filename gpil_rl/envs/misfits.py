"""What must hold between demos and an environment's first steps, however little the demos cover.

An expert goes where random actions do not, moves objects that they leave alone, and may be far gentler.
So no test asks for similar values or speeds. Each looks for something that the environment rules out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

EARLY = 16  # moves at the start of a demo, where it is still near what random actions have seen
OTHER_UNITS = 30  # a ratio of sizes that no difference in coverage explains
OTHER_RATE = 4  # of time steps
OTHER_PACE = 3  # of a demo's steps and the largest random ones
TINY = 1e-30


@dataclass(frozen=True)
class Misfit:
    columns: list[int]
    cause: str  # with the figures of the first column


class Motion:
    """Episodes of `[T + 1, D]` rows, and what each column does in them."""

    def __init__(self, episodes: list[np.ndarray]) -> None:
        self.episodes = episodes = [rows.astype(float) for rows in episodes]
        self.rows, self.starts = np.concatenate(episodes), np.array([rows[0] for rows in episodes])
        self.steps = np.concatenate([np.diff(rows, axis=0) for rows in episodes])
        self.after = np.concatenate([rows[1:] for rows in episodes])
        self.travel = np.array([np.ptp(rows, axis=0) for rows in episodes])
        self.range, self.speed = np.ptp(self.rows, axis=0), np.abs(self.steps).max(axis=0)

    def moves(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each episode's steps and the states after them, without those in which it idles."""
        for rows in self.episodes:
            steps = np.diff(rows, axis=0)
            sizes = np.abs(steps / (self.range + TINY)).sum(axis=1)
            # The size at which half of the way is covered, which no amount of standing still changes.
            ordered = np.sort(sizes)
            usual = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
            yield steps[sizes >= usual / 10], rows[1:][sizes >= usual / 10]


def rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))


def gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far the ranges of two sets of rows lie apart."""
    return np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0))


def span(values: np.ndarray) -> str:
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"


def misfits(
    demos: Motion, env: Motion, actions: np.ndarray | None, horizon: int | None, origin: np.ndarray
) -> list[Misfit]:
    """`actions` led to `env.steps`, and are None if the expert's may have been any amount larger."""

    def starting(faulty: np.ndarray, guess: str) -> Iterator[Misfit]:
        if columns := np.flatnonzero(faulty).tolist():
            shown, seen = (span(each.starts[:, columns[0]] + origin[columns[0]]) for each in (demos, env))
            yield Misfit(columns, f"the demos start at {shown} and the environment at {seen} ({guess}?)")

    scaled = other_units(demos, env)
    found = [
        *starting(scaled, "other units"),
        *starting(elsewhere(demos, env, horizon) & ~scaled, "another order, frame or task"),
    ]
    found = found or list(other_roles(demos, env))
    found = found or list(other_velocities(demos, env))
    return found or ([] if actions is None else list(other_pace(demos, env, actions, horizon)))


def ruled_out(demos: Motion, env: Motion, bounds: np.ndarray) -> Iterator[Misfit]:
    """Demos that mostly lie outside bounds which the environment keeps to, or move where it never does."""
    low, high = bounds
    margin = np.where(np.isfinite(high - low), (high - low) / 10, np.inf)
    shown, seen = (
        ((each.rows < low - margin) | (each.rows > high + margin)).mean(axis=0) for each in (demos, env)
    )
    if columns := np.flatnonzero((shown > 0.5) & (seen == 0)).tolist():
        yield Misfit(columns, "most demo states lie outside the observation space (other units?)")
    elif not env.range.any() and demos.speed.any():
        yield Misfit(
            np.flatnonzero(demos.speed).tolist(), "the demos move, and the environment never changes"
        )


def noise_floor(env: Motion) -> float:
    """Less than this may be a sensor's or a solver's jitter."""
    return 0.02 * float(np.median(env.range[env.range > 0])) if env.range.any() else np.inf


def other_units(demos: Motion, env: Motion) -> np.ndarray:
    """Columns whose values are many times the environment's, or a shrunken copy of them."""
    seen, reached = np.abs(env.starts).max(axis=0), np.abs(env.rows).max(axis=0)
    drawn = np.ptp(env.starts, axis=0) > np.maximum(env.range / 2, noise_floor(env) / 100)  # at each reset
    telling = drawn | (seen > noise_floor(env))
    larger = 2 * np.quantile(np.abs(demos.starts), 0.75, axis=0, method="higher") > OTHER_UNITS * reached
    # Demos may start anywhere in a wide world, but they do not cross it any faster for that.
    larger &= (demos.speed > env.speed) | (demos.speed == 0)
    # A few columns may stay near zero where demos cover little, so it takes most, or a far smaller copy.
    shrinkage, scatter = seen / (np.abs(demos.rows).max(axis=0) + TINY), np.ptp(demos.starts, axis=0)
    smaller = (shrinkage > OTHER_UNITS) & (scatter > 0) & telling
    if 2 * smaller.sum() <= (telling & (np.ptp(env.starts, axis=0) > 0)).sum():
        smaller &= (shrinkage > 10 * OTHER_UNITS) & (scatter > demos.range / 3)
    return (larger & telling) | smaller


def elsewhere(demos: Motion, env: Motion, horizon: int | None) -> np.ndarray:
    """Columns in which neither side starts near anything that the other shows.

    Demos may begin late, so a column that moves counts only if no episode is long enough to close the gap,
    or if its values are those of another such column.
    """
    apart = np.minimum(gap(demos.starts, env.rows), gap(env.starts, demos.rows))
    scatter = np.maximum(np.ptp(demos.starts, axis=0), np.ptp(env.starts, axis=0))
    size = np.minimum(np.abs(demos.starts).min(axis=0), np.abs(env.starts).min(axis=0))
    slack = np.maximum(np.maximum(scatter, 0.1 * size), noise_floor(env))
    faulty = apart > slack + np.maximum(demos.speed, env.speed) * (horizon or 1000)
    odd = np.flatnonzero(apart > slack)
    if len(odd) > 1:
        distances = np.abs(np.median(demos.starts[:, odd], axis=0)[:, None] - env.starts[:, odd].mean(axis=0))
        faulty[odd] |= (distances < slack[odd] / 2).any(axis=1)
    return faulty


def other_roles(demos: Motion, env: Motion) -> Iterator[Misfit]:
    """A column that only a reset changes, such as a goal, where the environment has one that moves."""

    def roles(motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        between = np.ptp(motion.starts, axis=0)
        fixed = motion.travel.max(axis=0) < 1e-3 * between
        return fixed, np.median(motion.travel, axis=0) > 0.02 * motion.range

    (shown_fixed, shown_moving), (fixed, moving) = roles(demos), roles(env)
    frozen, loose = shown_fixed & moving, shown_moving & fixed
    if frozen.any() and loose.any():
        yield Misfit(np.flatnonzero(frozen).tolist(), "the environment moves and the demos never do")
        yield Misfit(np.flatnonzero(loose).tolist(), "it is the other way round (another order?)")


def other_velocities(demos: Motion, env: Motion) -> Iterator[Misfit]:
    """Where one column is another's velocity, it must be so in the demos too, by the same time step."""
    if len(env.steps) < 100 or env.rows.shape[1] > 2000:
        return
    midway = env.after - env.steps / 2
    likeness = np.abs((env.steps / (rms(env.steps) + TINY)).T @ (midway / (rms(midway) + TINY)))
    np.fill_diagonal(likeness, 0)
    velocity = likeness.argmax(axis=1)

    def velocities(steps: np.ndarray, after: np.ndarray) -> np.ndarray:
        """`[D, B, 2]`: before and after each step, since integrators differ in which they use."""
        return np.stack([(after - steps).T[velocity], after.T[velocity]], axis=2)

    weights = np.linalg.pinv(velocities(env.steps, env.after)) @ env.steps.T[..., None]
    error = rms(env.steps - (velocities(env.steps, env.after) @ weights)[..., 0].T)
    related = (error < 0.4 * rms(env.steps)) & (env.travel.mean(axis=0) > noise_floor(env) / 10)
    # A velocity's weights do not cancel, as they do for a column that only moves along with another.
    related &= np.abs(weights.sum(axis=(1, 2))) > np.abs(weights).sum(axis=(1, 2)) / 2
    # No law shows in what all episodes do alike, such as settling, or in spikes, such as contact forces.
    related &= np.abs(env.steps.mean(axis=0)) < rms(env.steps) / 2
    related &= np.median(np.abs(env.steps), axis=0) > rms(env.steps) / 10

    early = [(steps[:EARLY], after[:EARLY]) for steps, after in demos.moves()]
    steps, after = (np.concatenate(column) for column in zip(*early, strict=True))
    expected = (velocities(steps, after) @ weights)[..., 0].T
    related &= rms(steps - expected) > error
    ratio = (steps * expected).sum(axis=0) / ((expected**2).sum(axis=0) + TINY)
    doubt = 3 * rms(steps - ratio * expected) / (np.sqrt((expected**2).sum(axis=0)) + TINY)
    faulty = (ratio + doubt < 1 / OTHER_RATE) & (rms(expected) > rms(env.steps) / 10)
    faulty |= (ratio - doubt > OTHER_RATE) & (rms(steps) > rms(env.steps) / 10)
    if columns := np.flatnonzero(faulty & related).tolist():
        cause = f"the demos move {ratio[columns[0]]:.3g} times as far in a step as their velocity would"
        yield Misfit(columns, f"{cause} take the environment (another rate, order or unit?)")


def under_way(rows: np.ndarray) -> int:
    """The steps from leaving the first place to reaching the last, so that no jitter at either counts."""
    away = [np.abs(rows - place).sum(axis=1) for place in (rows[0], rows[-1])]
    left, short = (np.flatnonzero(distance >= distance.max() / 10) for distance in away)
    return int(short[-1] - left[0])


def other_pace(demos: Motion, env: Motion, actions: np.ndarray, horizon: int | None) -> Iterator[Misfit]:
    """Steps that no action could take, or so many small ones that no episode has the time for them."""
    inputs = np.column_stack([actions, np.ones(len(actions))])
    unexplained = env.steps - inputs @ np.linalg.lstsq(inputs, env.steps, rcond=None)[0]
    driven = unexplained.var(axis=0) < 0.7 * env.steps.var(axis=0)
    driven &= (env.travel.mean(axis=0) > noise_floor(env)) & (len(inputs) > 5 * inputs.shape[1])
    if not driven.any():
        return
    moves = list(demos.moves())
    shown = np.median([np.quantile(np.abs(steps[:EARLY]), 0.75, axis=0) for steps, _ in moves], axis=0)
    ratio = shown / (env.speed + TINY)
    if columns := np.flatnonzero(driven & (ratio > OTHER_PACE)).tolist():
        cause = f"the demos' steps are {ratio[columns[0]]:.3g} times the environment's largest"
        yield Misfit(columns, f"{cause} (other units, or a lower rate?)")
    length = np.median([under_way(after[:, driven] / env.speed[driven]) for _, after in moves])
    if horizon and length > 2 * horizon and np.median(ratio[driven]) < 1 / OTHER_PACE:
        cause = f"the demos move in small steps for {length:.0f} of them, and an episode has {horizon}"
        yield Misfit(np.flatnonzero(driven).tolist(), f"{cause} (a higher rate, or too short a time limit?)")
