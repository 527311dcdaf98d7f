"""Whether a state has come to where the demos end, by a reward alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpil_data import Demos
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.support import SupportEnsemble

LEFT = np.append(1, np.linspace(0.5, 0, 11))  # the shares of a demo that are left where it is scored
LEAST_RISE = 0.1
ARRIVED = 0.7  # of the rise of the score along a demo
MOST_DEMOS = 100


def can_judge(model: ProximityEnsemble) -> bool:
    """Not on a backbone's features. In those, fine-tuning tells even a successful policy from the videos."""
    return model.profile.layout.sight is None


@dataclass(frozen=True)
class Judge:
    """A state has arrived if it passes the reward's goal test or, without one, reaches `threshold`."""

    model: ProximityEnsemble
    threshold: float

    @classmethod
    def calibrated(cls, model: ProximityEnsemble, demos: Demos) -> Self | None:
        """With a threshold most of the way from the median demo's first score to its highest.

        No fixed number would do, since how high a reward scores the demos' own ends differs between tasks.
        A reward that has no goal test and hardly rises along the demos is no judge.
        """
        chosen = np.unique(np.linspace(0, len(demos.lengths) - 1, MOST_DEMOS).astype(int))
        lengths, ends = demos.lengths[chosen, None], np.cumsum(demos.lengths + 1)[chosen, None] - 1
        index = ends - np.rint(lengths * LEFT).astype(int)
        scores = model.arrival(demos.rows[index.ravel()]).reshape(index.shape)
        first, highest = np.median(scores[:, 0]), np.median(scores[:, 1:].max(axis=1))
        if highest - first < LEAST_RISE and not model.profile.goal:
            return None
        return cls(model, float(first + ARRIVED * (highest - first)))

    @property
    def basis(self) -> str:
        """What it goes by. Proximity alone may be high in states that are unlike any demo's."""
        if self.model.profile.goal:
            return "goal test"
        return "progress and support" if isinstance(self.model, SupportEnsemble) else "proximity"

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `[B]` scores of packed rows, and which of them have arrived."""
        scores, goal = self.model.arrival(rows), self.model.profile.goal
        return scores, goal.reached(rows) if goal else scores > self.threshold
