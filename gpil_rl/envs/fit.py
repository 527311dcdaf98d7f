"""Compare demos with an environment's first steps under random actions, before anything is trained."""

import time
from math import inf

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from gpil_data.episodes import Demos, flatten
from gpil_data.errors import GpilError
from gpil_data.layout import Layout, keyed
from gpil_rl.envs.misfits import Motion, misfits, ruled_out
from gpil_rl.envs.simulator import Simulator

EPISODES, STEPS = 16, 16  # that the environment is tried for
MORE_EPISODES, MORE_SECONDS = 256, 10  # before a refusal, since the demos may show a rare start
MOST_DEMOS, MOST_VALUES = 64, 2**22  # that are read
MOST_NAMED = 6
ADVICE = "If that is meant, set demos.check_fit=false"


def compared_columns(layout: Layout) -> dict[int, str]:
    """The columns of a row that hold quantities, and their names."""
    return {
        columns.start + at: f"{'/'.join(part.path)}[{at}]" if part.path else str(at)
        for part, columns in layout.columns
        if part.kind == "vector" and not layout.entities
        for at in range(part.size)
    }


class FirstSteps:
    """The beginnings of an environment's episodes, under random actions that are held for a while."""

    def __init__(self, env: VectorEnv, layout: Layout, columns: list[int]) -> None:
        self.simulator, self.columns = Simulator(env, layout, seed=0), columns
        self.rng = np.random.default_rng(0)
        self.held = self.simulator.actions.random(env.num_envs, self.rng)
        self.episodes: list[np.ndarray] = []
        self.taken: list[np.ndarray] = []

    def act(self, rows: np.ndarray) -> np.ndarray:
        redrawn = self.rng.random(len(rows)) < 0.4
        self.held[redrawn] = self.simulator.actions.random(len(rows), self.rng)[redrawn]
        return self.held.copy()

    def play(self, episodes: int, seconds: float = inf) -> Motion:
        """Go on until there are so many episodes, or the time is up."""
        deadline = time.monotonic() + seconds
        while len(self.episodes) < episodes and time.monotonic() < deadline:
            if self.episodes:
                self.simulator.restart()
            rollout = self.simulator.collect(self.act, STEPS)
            rows = np.concatenate([rollout.obs[:1, :, self.columns], rollout.next_obs[..., self.columns]])
            for index, later in enumerate(rollout.done.cumsum(axis=0).T > rollout.done.T):
                self.episodes.append(rows[: STEPS + 1 - later.sum(), index])
                self.taken.append(rollout.actions[~later, index])
        return Motion(self.episodes)

    def actions(self) -> np.ndarray | None:
        """As numbers, or None if they have no known range."""
        space, taken = self.simulator.actions, np.concatenate(self.taken)
        if space.discrete:
            return taken[:, None] == np.arange(space.size)
        return taken if np.ptp([space.low, space.high], axis=0).max() < 1e6 else None


def shown_steps(demos: Demos, columns: list[int]) -> Motion:
    """Demos from all over the dataset, as far as they fit in a small sample."""
    ends, most_rows = np.cumsum(demos.lengths + 1), max(STEPS, MOST_VALUES // demos.layout.size)
    count = int(np.clip(most_rows // demos.lengths.mean(), 4, MOST_DEMOS))
    chosen = np.unique(np.linspace(0, len(ends) - 1, count).astype(int))
    spans = zip((ends - demos.lengths - 1)[chosen], ends[chosen], strict=True)
    return Motion([demos.rows[start : min(end, start + most_rows)][:, columns] for start, end in spans])


def declared_bounds(space: gym.Space, layout: Layout) -> np.ndarray:
    """`[2, size]`: the lowest and the highest row that the observation space allows."""
    bounds, spaces = np.repeat([[-inf], [inf]], layout.size, axis=1), flatten(keyed(space))
    for part, columns in layout.columns:
        box = spaces.get("/".join(part.path))
        if isinstance(box, gym.spaces.Box) and box.low.size == part.size:
            bounds[:, columns] = box.low.ravel(), box.high.ravel()
    return bounds - layout.origin


def check_fit(env: VectorEnv, demos: Demos, horizon: int | None = None, name: str = "the demos") -> None:
    """Refuse demos that this environment cannot have given. It must be reset with a seed afterwards."""
    named = compared_columns(demos.layout)
    if not named:
        return
    columns = list(named)
    registered = env.spec.max_episode_steps if env.spec else None
    horizon = horizon or registered or getattr(env.unwrapped, "horizon", None)
    shown, tried = shown_steps(demos, columns), FirstSteps(env, demos.layout, columns)
    bounds = declared_bounds(env.single_observation_space, demos.layout)[:, columns]
    for episodes, seconds in (EPISODES, inf), (MORE_EPISODES, MORE_SECONDS):
        played = tried.play(episodes, seconds)
        found = misfits(shown, played, tried.actions(), horizon, demos.layout.origin[columns])
        if not (found := found or list(ruled_out(shown, played, bounds))):
            return
    labels, causes = list(named.values()), []
    for misfit in found:
        listed = ", ".join(labels[at] for at in misfit.columns[:MOST_NAMED])
        more = f" and {len(misfit.columns) - MOST_NAMED} more" * (len(misfit.columns) > MOST_NAMED)
        causes.append(f"in column{'s' * (len(misfit.columns) > 1)} {listed}{more}, {misfit.cause}")
    raise GpilError(f"{name} do not fit the environment: {'; '.join(causes)}. {ADVICE}")
