"""The off-policy learner, which spends computation to save steps of a slow simulator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpil_data.errors import GpilError
from gpil_models.data.demos import DemoDataModule
from gpil_models.data.episodic import EpisodicBuffer
from gpil_models.data.moved import MovedDemos
from gpil_models.data.rollouts import Rollout, Shortcuts
from gpil_models.inverse import LaggedInverseDynamics, lagged
from gpil_models.nets.mlp import MemberMlp
from gpil_models.nets.optim import adam, finite, gradient_step
from gpil_models.nets.whitening import Whitener
from gpil_rl.algorithms.idm import unbounded
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.td3 import SETTLING, Steps, Td3
from gpil_rl.config import Recipe
from gpil_rl.envs.simulator import Simulator
from gpil_rl.envs.spaces import Actions

EPISODE_LENGTH = 1.5  # of a training episode, in demo lengths
CARRY_ON = 3  # steps that are added to each demo, so that its end is not the very edge of the goal
JITTER = 0.05  # on the demos' standardised states
AT_END = 0.25  # the share of the reward's demo samples that are last states
RESCORE_EVERY = 3  # rounds


def suits(actions: Actions) -> bool:
    return not (actions.discrete or actions.parts or unbounded(actions).any())


class Td3Learner:
    """A `ReplayingSource`. Each round, every environment plays one short episode.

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

    def __init__(self, simulator: Simulator, data: DemoDataModule, recipe: Recipe, seed: int) -> None:
        demos, actions = data.demos, simulator.actions
        if not (demos.layout.is_vector and isinstance(demos.rows, np.ndarray) and suits(actions)):
            raise GpilError(
                "td3 needs vector observations that fit in memory, and bounded, continuous actions"
            )
        self.simulator, self.config, self.steps = simulator, recipe.td3, recipe.steps
        self.rng, self.rounds, self.demo_length = (
            np.random.default_rng([seed, 1]),
            0,
            data.profile.mean_length,
        )
        self.length = max(2, int(EPISODE_LENGTH * self.demo_length))
        self.episodes = torch.from_numpy(demos.rows).split((demos.lengths + 1).tolist())
        self.buffer = EpisodicBuffer(self.config.buffer)

        self.policy = Policy(
            PolicySpec(demos.layout, actions, replace(recipe.policy, scaling="whitened"), critic=False)
        )
        self.whitener: Whitener = self.policy.encoder.parts[0][0]
        sizes = [self.whitener.size + actions.size, *recipe.policy.hidden, 1]
        critics = MemberMlp(2, sizes, recipe.policy.activation, layer_norm=True)
        self.agent = Td3(
            self.policy.networks, critics, self.config, discount=max(0.5, 1 - 2 / self.demo_length)
        )
        self.policy.networks = self.agent.trailing.network  # type: ignore[assignment]

        self.inverse_dynamics = LaggedInverseDynamics(demos.layout.size, actions.size, recipe.cloning.hidden)
        self.inverse_optimizer = adam(self.inverse_dynamics, recipe.cloning.lr)
        # A demo goes on with its last action.
        self.demo_steps = torch.cat(
            [
                steps[np.minimum(np.arange(len(steps) + 1 + CARRY_ON), len(steps) - 1)]
                for steps in map(self._lagged, self.episodes)
            ]
        )
        self.score: Callable[[np.ndarray], np.ndarray]
        self._demos: MovedDemos | None = None
        self.fresh = True  # whether its policy has yet to be calibrated and cloned

    @classmethod
    def from_recipe(
        cls, simulator: Simulator, demos: DemoDataModule, recipe: Recipe, seed: int, device: str, threads: int
    ) -> Self:
        return cls(simulator, demos, recipe, seed)

    def start_from(self, policy: Policy) -> None:
        """Go on from an earlier policy of the same sizes, which rests until the new critics have settled."""
        self.policy.load_state_dict(policy.state_dict())
        self.agent.actor.load_state_dict(policy.networks.state_dict())
        self.fresh, self.agent.resting = False, 2 * SETTLING

    @staticmethod
    def _lagged(episode: Tensor) -> Tensor:
        return lagged(torch.cat([episode[:1], episode[:-2]]), episode[:-1], episode[1:])

    def _extended(self) -> list[Tensor]:
        onward = torch.arange(1, CARRY_ON + 1)[:, None]
        return [torch.cat([x, x[-1] + onward * x[-3:].diff(dim=0).mean(dim=0)]) for x in self.episodes]

    @property
    def demos(self) -> MovedDemos:
        """Built on first use, when the whitener has been calibrated or restored."""
        self._demos = self._demos or MovedDemos(self._extended(), self.whitener)
        return self._demos

    @property
    def finished(self) -> bool:
        return not (self.config.updates_per_step and self.simulator.steps_left(self.steps))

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
        if self.fresh:
            self.whitener.calibrate(torch.cat(self._extended()), played["obs"])
        steps = lagged(played["previous_obs"], played["obs"], played["next_obs"])
        self.inverse_dynamics.start(self.demo_steps, steps, played["actions"])
        labels = self._infer_actions(config.first_inverse_updates)
        if config.clone_updates and self.fresh:
            features, actions, *_ = self._demo_samples(128 * config.clone_updates, labels)
            self.agent.clone(features, actions, config.clone_updates)

    def collect(self) -> Rollout:
        reach, noise = self.simulator.actions.centre_and_reach()[1], np.zeros(1)

        def explore(rows: np.ndarray) -> np.ndarray:
            nonlocal noise
            actions = self.simulator.actions.clip(self.policy.act(rows))
            noise = 0.7 * noise + 0.71 * self.rng.standard_normal(actions.shape)  # of unit variance
            return self.simulator.actions.clip(actions + self.config.noise * reach * noise)

        rollout = self._play(explore, most=self.simulator.steps_left(self.steps))
        self.rounds += 1
        if self.rounds > 2:
            sample = self.buffer.sample(4096, self.rng)
            early = ~sample["at_random"] & (sample["elapsed"] < self.demo_length)
            self.whitener.fade(torch.from_numpy(sample["obs"][early]))
        return rollout

    def reward_samples(self, count: int) -> dict[str, np.ndarray]:
        index, mix = self.demos.draw(count, self._starts(), self.rng, AT_END)
        return {
            "obs": self.demos.moved(self.demos.rows, index, mix).numpy(),
            "steps_left": (1 - self.demos.progress[index]).numpy() * np.float32(self.demo_length),
            "agent_obs": self.buffer.columns["next_obs"][self.rng.integers(len(self.buffer), size=count)],
        }

    def rescore(self, score: Callable[[np.ndarray], np.ndarray]) -> None:
        self.score = score
        self.buffer.rescore(score, everything=self.rounds % RESCORE_EVERY == 1)

    def learn(self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None) -> dict[str, float]:
        config = self.config
        labels = self._infer_actions(config.inverse_updates)
        updates = max(1, round(rollout.valid.sum() * config.updates_per_step))
        slots = self.rng.integers(len(self.buffer), size=updates * config.batch_size)
        now, (scores, later, ended) = (
            self._tensors(slots),
            map(torch.from_numpy, self.buffer.ahead(slots, config.lookahead)),
        )
        own = self.whitener(now["obs"]), now["actions"], scores, self.whitener(later), ended

        features, actions, later, ended = self._demo_samples(updates * config.demo_batch_size, labels)
        scores = torch.from_numpy(self.score(later.numpy()))[:, None].expand(-1, config.lookahead)
        shown = features, actions, scores, self.whitener(later), ended

        columns = (
            torch.cat([x.unflatten(0, (updates, -1)) for x in pair], dim=1)
            for pair in zip(own, shown, strict=True)
        )
        losses = [self.agent.update(Steps(*batch)) for batch in zip(*columns, strict=True)]
        return self.simulator.summary() | {"value_loss": finite(losses[-1].item(), "the critics' loss")}

    def _play(self, act: Callable[[np.ndarray], np.ndarray], most: int, at_random: bool = False) -> Rollout:
        rollout = self.simulator.collect(act, max(1, min(self.length, most)))
        if not rollout.done[-1].all():
            self.simulator.restart(shortest=len(rollout.obs))  # one that began late has not failed yet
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

    def _demo_samples(self, count: int, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Features of moved demo states, their actions, the states some steps on, and which are last."""
        demos = self.demos
        index, mix = demos.draw(count, self._starts(), self.rng)
        ahead = (index + self.config.lookahead).minimum(demos.last[index])
        features = self.whitener(demos.moved(demos.rows, index, mix), JITTER)
        actions = demos.moved(labels, index, mix).clamp(-1, 1)
        return features, actions, demos.moved(demos.rows, ahead, mix), ahead == demos.last[index]
