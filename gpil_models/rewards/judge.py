"""Whether a state has come to where the demos end, by a reward alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpil_data import Demos
from gpil_models.rewards.proximity import ProximityEnsemble

LAST_STRETCH = 0.1  # the share of a demo's steps in which it counts as having arrived
MOST_DEMOS = 200


@dataclass(frozen=True)
class Judge:
    """A state has arrived if it passes the reward's goal test or, without one, reaches `threshold`."""

    model: ProximityEnsemble
    threshold: float

    @classmethod
    def calibrated(cls, model: ProximityEnsemble, demos: Demos) -> Self:
        """With the proximity at which the median demo begins its last stretch.

        No fixed number would do, since how high a reward scores the demos' own ends differs between tasks.
        """
        ends = np.cumsum(demos.lengths + 1) - 1
        index = (ends - np.ceil(LAST_STRETCH * demos.lengths).astype(int))[:MOST_DEMOS]
        return cls(model, float(np.median(model.estimate(demos.rows[index])[:, 0])))

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `[B]` proximities of packed rows, and which of them have arrived."""
        proximity, goal = self.model.estimate(rows)[:, 0], self.model.profile.goal
        return proximity, goal.reached(rows) if goal else proximity > self.threshold
