"""What the learners with a replay buffer share: short episodes, inferred actions and the reward's samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_models.data.demos import DemoDataModule
from gpil_models.data.episodic import EpisodicBuffer
from gpil_models.data.moved import MovedDemos
from gpil_models.data.rollouts import Rollout
from gpil_models.inverse import LaggedInverseDynamics, lagged
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.optim import adam, gradient_step
from gpil_models.nets.whitening import Whitener
from gpil_rl.algorithms.idm import unbounded
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.config import Recipe
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.spaces import Actions

EPISODE_LENGTH = 1.5  # of a training episode, in demo lengths
CARRY_ON = 3  # steps that are added to each demo, so that its end is not the very edge of the goal
AT_END = 0.25  # the share of the reward's demo samples that are last states
RESCORE_EVERY = 3  # rounds


def suits(actions: Actions) -> bool:
    return not (actions.discrete or actions.parts or unbounded(actions).any())


def lagged_steps(episode: Tensor) -> Tensor:
    """One for each state of a demo, and for those that are added to it. It goes on with its last action."""
    steps = lagged(torch.cat([episode[:1], episode[:-2]]), episode[:-1], episode[1:])
    return steps[np.minimum(np.arange(len(episode) + CARRY_ON), len(steps) - 1)]


def carried_on(episode: Tensor) -> Tensor:
    onward = torch.arange(1, CARRY_ON + 1)[:, None]
    return torch.cat([episode, episode[-1] + onward * episode[-3:].diff(dim=0).mean(dim=0)])


class ReplayingLearner(ABC):
    """Part of a `ReplayingSource`. Each round, every environment plays one short episode.

    It needs vector observations and bounded, continuous actions, and runs on the CPU.
    """

    STATE = (
        "simulator",
        "policy",
        "agent",
        "inverse_dynamics",
        "inverse_optimizer",
        "buffer",
        "rng",
        "rounds",
    )
    updates_per_step: float

    def __init__(self, simulator: Simulator, data: DemoDataModule, recipe: Recipe, seed: int) -> None:
        demos, actions = data.demos, simulator.actions
        if not (demos.layout.is_vector and isinstance(demos.rows, np.ndarray) and suits(actions)):
            raise GpilError(
                f"{recipe.learner} needs vector observations that fit in memory, and bounded, "
                "continuous actions"
            )
        self.simulator, self.config, self.steps = simulator, recipe.td3, recipe.steps
        self.rng, self.rounds = np.random.default_rng([seed, 1]), 0
        recorded = self._shown(list(torch.from_numpy(demos.rows).split((demos.lengths + 1).tolist())))
        self.demo_length = float(np.mean([len(episode) - 1 for episode in recorded]))
        self.recorded_length = data.profile.mean_length  # in which the reward counts progress
        self.length = max(2, int(EPISODE_LENGTH * self.demo_length))
        self.discount = max(0.5, 1 - self.config.impatience / self.demo_length)
        self.episodes = [carried_on(episode) for episode in recorded]
        self.demo_steps = torch.cat([lagged_steps(episode) for episode in recorded])
        self.buffer = EpisodicBuffer(self.config.buffer)

        whitened = replace(recipe.policy, scaling="whitened")
        self.policy = self._build(PolicySpec(demos.layout, actions, whitened, critic=False), recipe)
        self.encoder = self._row_encoder(demos.layout)  # which the reward shares
        self.whitener: Whitener = self.encoder.parts[0][0]
        self.inverse_dynamics = LaggedInverseDynamics(demos.layout.size, actions.size, recipe.cloning.hidden)
        self.inverse_optimizer = adam(self.inverse_dynamics, recipe.cloning.lr)
        self.score: Callable[[np.ndarray], np.ndarray]
        self._demos: MovedDemos | None = None
        self.fresh = True  # whether its policy has yet to be calibrated and cloned

    @classmethod
    def from_recipe(
        cls, simulator: Simulator, demos: DemoDataModule, recipe: Recipe, seed: int, device: str, threads: int
    ) -> Self:
        return cls(simulator, demos, recipe, seed)

    @abstractmethod
    def _build(self, spec: PolicySpec, recipe: Recipe) -> Policy:
        """Make the policy, and the `agent` that trains it."""

    @abstractmethod
    def _clone(self, labels: Tensor) -> None:
        """Fit the policy to the demos, given an unscaled action for each of their states."""

    def _shown(self, episodes: list[Tensor]) -> list[Tensor]:
        """The demos as the learner takes them."""
        return episodes

    def _row_encoder(self, layout: Layout) -> Encoder:
        return self.policy.encoder

    def _calibrate(self, played: Tensor) -> None:
        if self.fresh:
            self.whitener.calibrate(torch.cat(self.episodes), played)

    @property
    def demos(self) -> MovedDemos:
        """Built on first use, when the whitener has been calibrated or restored."""
        self._demos = self._demos or MovedDemos(self.episodes, self.whitener)
        return self._demos

    @property
    def finished(self) -> bool:
        return not (self.updates_per_step and self.simulator.steps_left(self.steps))

    def warm_up(self) -> None:
        """Play at random, infer the demos' actions, and clone them. A second call does nothing."""
        simulator, config, rng = self.simulator, self.config, self.rng
        if simulator.steps:
            return
        held = simulator.actions.random(simulator.count, rng)

        def wander(rows: np.ndarray) -> np.ndarray:
            np.copyto(held, simulator.actions.random(len(rows), rng), where=rng.random(held.shape) < 0.3)
            return held.copy()

        while not simulator.steps or simulator.steps < min(config.random_steps, self.steps // 4):
            self._play(wander, most=simulator.steps_left(self.steps) // 2, at_random=True)
        played = self._tensors(np.arange(len(self.buffer)))
        self._calibrate(played["obs"])
        steps = lagged(played["previous_obs"], played["obs"], played["next_obs"])
        self.inverse_dynamics.start(self.demo_steps, steps, played["actions"])
        labels = self._infer_actions(config.first_inverse_updates)
        if self.fresh:
            self._clone(labels)

    def reward_samples(self, count: int) -> dict[str, np.ndarray]:
        index, mix = self.demos.draw(count, self._starts(), self.rng, AT_END)
        return {
            "obs": self.demos.moved(self.demos.rows, index, mix).numpy(),
            "steps_left": (1 - self.demos.progress[index]).numpy() * np.float32(self.recorded_length),
            "agent_obs": self.buffer.columns["next_obs"][self.rng.integers(len(self.buffer), size=count)],
        }

    def rescore(self, score: Callable[[np.ndarray], np.ndarray]) -> None:
        self.score = score
        self.buffer.rescore(score, everything=self.rounds % RESCORE_EVERY == 1)

    def _play(self, act: Callable[[np.ndarray], np.ndarray], most: int, at_random: bool = False) -> Rollout:
        rollout = self.simulator.collect(act, max(1, min(self.length, most)))
        if not rollout.done[-1].all():
            self.simulator.restart(shortest=len(rollout.obs))  # one that began late has not failed yet
        self.rounds += not at_random
        return self._remember(rollout, at_random)

    def _remember(self, rollout: Rollout, at_random: bool) -> Rollout:
        unscaled = self.policy.unscaled(torch.from_numpy(rollout.actions)).numpy()
        self.buffer.add_episodes(replace(rollout, actions=unscaled), at_random)
        return rollout

    def _tensors(self, slots: np.ndarray) -> dict[str, Tensor]:
        return {name: torch.from_numpy(column) for name, column in self.buffer.take(slots).items()}

    def _starts(self) -> Tensor:
        columns = self.buffer.columns
        return torch.from_numpy(columns["obs"][np.flatnonzero(columns["elapsed"][: len(self.buffer)] == 0)])

    def _infer_actions(self, updates: int) -> Tensor:
        """Fit the inverse model, most of all to steps like the demos', and label every demo state."""
        weights = np.nan_to_num(self.buffer.columns["score"][: len(self.buffer)]).astype(float) + 0.02
        for slots in self.rng.choice(len(weights), (updates, 192), p=weights / weights.sum()):
            batch = self._tensors(slots)
            steps = lagged(batch["previous_obs"], batch["obs"], batch["next_obs"])
            gradient_step(self.inverse_optimizer, self.inverse_dynamics.loss(steps, batch["actions"]))
        with torch.no_grad():
            return self.inverse_dynamics(self.demo_steps).clamp(-1, 1)
