"""TD3 for a policy that sees the simulator's states, while the demos and the reward have only frames."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_models.data.episodic import EpisodicBuffer
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.encoders import Encoder
from gpil_models.nets.whitening import Whitener
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.td3_learner import Td3Learner
from gpil_rl.config import Recipe

RIDGE = 1e-3
SAMPLES = 8192  # steps to which the map from frames to states is fitted


def with_bias(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x.double(), (0, 1), value=1)


class StateTd3Learner(Td3Learner):
    """The simulator's rows hold a frame's features and then the state.

    The learner's own steps show both. A regression on those guesses the states behind the demos' frames,
    and its guesses improve as the learner comes nearer to what the demos do.
    """

    STATE = (*Td3Learner.STATE, "encoder", "states", "readout")  # type: ignore[assignment]

    def _build(self, spec: PolicySpec, recipe: Recipe) -> Policy:
        self.width, self.states = spec.layout.size, EpisodicBuffer(self.config.buffer)
        layout = Layout(tuple(replace(part, path=part.path[1:]) for part in self.simulator.layout.parts[1:]))
        policy = super()._build(replace(spec, layout=layout), recipe)
        self.state_whitener: Whitener = policy.encoder.parts[0][0]
        self.readout = torch.zeros((2 * self.width + 1, layout.size), dtype=torch.float64)
        return policy

    def _row_encoder(self, layout: Layout) -> Encoder:
        return Encoder(layout, "whitened")

    def start_from(self, policy: Policy) -> None:
        if (theirs := policy.spec.layout) != (ours := self.policy.spec.layout):
            raise GpilError(f"the policy to start from sees {theirs}, and the simulator's states are {ours}")
        super().start_from(policy)

    def _act(self, rows: np.ndarray) -> np.ndarray:
        return self.policy.act(rows[:, self.width :])

    def _remember(self, rollout: Rollout, at_random: bool) -> Rollout:
        seen, states = (
            replace(rollout, obs=rollout.obs[..., columns], next_obs=rollout.next_obs[..., columns])
            for columns in (slice(self.width), slice(self.width, None))
        )
        self.states.add_episodes(states, at_random)  # in the same slots as the features
        return super()._remember(seen, at_random)

    def _calibrate(self, played: Tensor) -> None:
        shown = torch.cat(self.episodes)
        self.whitener.calibrate(shown, played)
        self._fit_readout()
        if self.fresh:
            states = torch.from_numpy(self.states.columns["obs"][: len(self.states)])
            self.state_whitener.calibrate(torch.cat([self._guessed_states(shown), states]), states)

    def _adapt(self) -> None:
        super()._adapt()
        self._fit_readout()

    def _fit_readout(self) -> None:
        slots = self._like_the_demos((SAMPLES,))
        inputs = with_bias(self.whitener(torch.from_numpy(self.buffer.columns["next_obs"][slots])))
        states = torch.from_numpy(self.states.columns["next_obs"][slots]).double()
        penalty = RIDGE * SAMPLES * (torch.arange(inputs.shape[1]) < inputs.shape[1] - 1)
        self.readout = torch.linalg.solve(inputs.T @ inputs + penalty.diag(), inputs.T @ states)

    def _guessed_states(self, rows: Tensor) -> Tensor:
        return (with_bias(self.whitener(rows)) @ self.readout).float()

    def _own_features(self, column: str, slots: np.ndarray) -> Tensor:
        return self.state_whitener(torch.from_numpy(self.states.columns[column][slots]))

    def _demo_features(self, rows: Tensor, jitter: float = 0.0) -> Tensor:
        return self.state_whitener(self._guessed_states(rows), jitter)
