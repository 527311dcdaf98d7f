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
from gpil_models.vision.local import local_fit
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.video_learner import VideoTd3Learner
from gpil_rl.config import Recipe


class StateTd3Learner(VideoTd3Learner):
    """The simulator's rows hold a frame's features and then the state.

    The learner's own steps show both. A regression on those guesses the states behind the demos' frames,
    and its guesses improve as the learner comes nearer to what the demos do.
    """

    STATE = (*VideoTd3Learner.STATE, "encoder", "states")  # type: ignore[assignment]

    def _build(self, spec: PolicySpec, recipe: Recipe) -> Policy:
        self.width, self.states = spec.layout.size, EpisodicBuffer(self.config.buffer)
        layout = Layout(tuple(replace(part, path=part.path[1:]) for part in self.simulator.layout.parts[1:]))
        policy = super()._build(replace(spec, layout=layout), recipe)
        self.state_whitener: Whitener = policy.encoder.parts[0][0]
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
        self.whitener.calibrate(torch.cat(self.episodes), played)
        if self.fresh:
            states = torch.from_numpy(self.states.columns["obs"][: len(self.states)])
            self.state_whitener.calibrate(torch.cat([self._seen_demos(), states]), states)

    def _seen_steps(self) -> EpisodicBuffer:
        return self.states

    def _seen_demos(self) -> Tensor:
        demos, slots = self.demos, self._some_slots()
        shown, seen = self.whitener.standard(demos.rows), self._standard("obs")[slots]
        guesses = local_fit((seen, seen), torch.from_numpy(self.states.columns["obs"][slots]), (shown, shown))
        around = torch.arange(len(shown))[:, None] + torch.tensor([-1, 0, 1])
        return guesses[around.clamp(demos.first[:, None], demos.last[:, None])].mean(dim=1)
