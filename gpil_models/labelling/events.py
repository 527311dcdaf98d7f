"""What an episode's progress shows: where it stalls, where it goes backwards, and when it arrives."""

from dataclasses import dataclass

import numpy as np

Span = tuple[int, int]  # from one step to a later one
SHORTEST_STALL = 0.2  # of a usual episode, and at least 5 steps
STALLED_PACE = 0.25  # of the usual one
SETBACK = 0.2  # of progress
ARRIVED = 0.03  # short of the final progress


@dataclass(frozen=True)
class Events:
    moving: Span
    stalls: list[Span]
    regressions: list[Span]
    arrival: int | None

    @property
    def wasted(self) -> float:
        """The share of the steps between the idle ends that stall or go backwards."""
        return len({at for span in self.stalls + self.regressions for at in range(*span)}) / np.ptp(
            self.moving
        )


def smoothed(values: np.ndarray, usual_steps: float) -> np.ndarray:
    """A running median over about a twentieth of a usual episode. It keeps jumps, and both ends."""
    reach = max(1, round(usual_steps / 40))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)
    return np.median(windows, axis=1)


def runs(flags: np.ndarray) -> list[Span]:
    """The first index of each run of true flags, and the index after its last."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def find_stalls(progress: np.ndarray, usual_steps: float) -> list[Span]:
    width = max(5, round(SHORTEST_STALL * usual_steps))
    if len(progress) <= width:
        return []
    windows = np.lib.stride_tricks.sliding_window_view(progress, width + 1)
    flat = np.ptp(windows, axis=1) < STALLED_PACE * width / usual_steps
    return runs(np.convolve(flat, np.ones(width)) > 0)


def find_regressions(progress: np.ndarray) -> list[Span]:
    """From a peak to the lowest point before progress has recovered by `SETBACK`."""
    found: list[Span] = []
    values, peak, trough = progress.tolist(), 0, None
    for step, value in enumerate(values):
        if trough is None and value >= values[peak]:
            peak = step
        elif value < (values[peak] - SETBACK if trough is None else values[trough]):
            trough = step
        elif trough is not None and value > values[trough] + SETBACK:
            found.append((peak, trough))
            peak, trough = step, None
    return found if trough is None else [*found, (peak, trough)]


def find_events(progress: np.ndarray, moving: Span, usual_steps: float, arrives: bool) -> Events:
    """Staying at the goal is no stall, but coming to a halt short of it is."""
    start, stop = moving
    short = np.flatnonzero(progress < progress[-1] - ARRIVED)
    arrival = int(np.clip(short[-1] + 1 if len(short) else 0, start, stop)) if arrives else None
    stalls = find_stalls(progress[start : (stop if arrival is None else arrival) + 1], usual_steps)
    regressions = find_regressions(progress[start : stop + 1])
    stalls, regressions = ([(start + a, start + b) for a, b in spans] for spans in (stalls, regressions))
    return Events(moving, stalls, regressions, arrival)
