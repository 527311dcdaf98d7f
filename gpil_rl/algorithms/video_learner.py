"""TD3 on the features of videos.

From one frame to the next, features change as much by aliasing as by motion. So actions are inferred from
the change over several steps, and no demo is extrapolated past its last frame.
"""

import numpy as np
import torch
from torch import Tensor

from gpil_models.data.demos import DemoDataModule
from gpil_models.vision.local import local_fit
from gpil_rl.algorithms.replaying import CARRY_ON
from gpil_rl.algorithms.td3_learner import Td3Learner
from gpil_rl.config import Recipe
from gpil_rl.envs.simulator import Simulator

WINDOW = 0.1  # of a demo's length, on each side of a step
BOLDNESS = 1.5  # a regression on noisy inputs shrinks the actions, and this restores them
SURE = 0.7  # the cosine between a change and an action's effect at which that action is trusted in full
SAMPLES = 16_384  # of the learner's steps, to which the regressions are fitted


def trend(before: Tensor, after: Tensor, behind: np.ndarray, ahead: np.ndarray) -> Tensor:
    """`[B, D]`: the change per step, from the starts of the steps `behind` to the ends of those `ahead`."""
    span = torch.from_numpy(ahead.mean(axis=1) + 1 - behind.mean(axis=1))
    return ((after[ahead].mean(dim=1) - before[behind].mean(dim=1)) / span[:, None]).float()


class VideoTd3Learner(Td3Learner):
    """For demos that hold nothing but cameras."""

    def __init__(self, simulator: Simulator, data: DemoDataModule, recipe: Recipe, seed: int) -> None:
        super().__init__(simulator, data, recipe, seed)
        for episode in self.episodes:
            episode[-CARRY_ON:] = episode[-CARRY_ON - 1]
        self.window = np.arange(max(1, round(WINDOW * self.demo_length)))

    def _some_slots(self) -> np.ndarray:
        return self.rng.permutation(len(self.buffer))[:SAMPLES]

    def _standard(self, column: str) -> Tensor:
        return self.whitener.standard(torch.from_numpy(self.buffer.columns[column][: len(self.buffer)]))

    def _infer_actions(self, updates: int) -> Tensor:
        columns, slots = self.buffer.columns, self._some_slots()[:, None]
        # An episode that wraps round the buffer's end is cut there.
        behind = (slots - np.minimum(self.window, columns["elapsed"][slots])).clip(min=0)
        ahead = (slots + np.minimum(self.window, columns["left"][slots])).clip(max=len(self.buffer) - 1)
        before, after = self._standard("obs"), self._standard("next_obs")
        actions = torch.from_numpy(columns["actions"][: len(self.buffer)]).double()
        total = actions.cumsum(dim=0)
        near, changes = (before + after)[slots[:, 0]], trend(before, after, behind, ahead)
        causes = trend(total - actions, total, behind, ahead)
        places, shown = map(torch.cat, zip(*map(self._shown_steps, self.episodes), strict=True))
        labels = local_fit((near, changes), causes, (places, shown), bias=False)
        # Where the learner has yet to come, no action explains the change, and a demo goes on as it was.
        effects = local_fit((near, causes), changes, (places, labels), bias=False)
        trust = (torch.cosine_similarity(effects, shown) / SURE).clamp(0, 1) ** 2
        labels = (BOLDNESS * labels).clamp(-1, 1)
        for row in torch.nonzero(self.demos.progress).flatten().tolist():
            labels[row] = labels[row - 1].lerp(labels[row], trust[row])
        return labels

    def _shown_steps(self, episode: Tensor) -> tuple[Tensor, Tensor]:
        """For each state of a demo, the place and the trend of its step. The last step stands for its end."""
        rows = self.whitener.standard(episode[:-CARRY_ON])
        before, after, last = rows[:-1], rows[1:], len(rows) - 2
        steps = np.arange(len(episode)).clip(max=last)[:, None]
        behind, ahead = (steps - self.window).clip(min=0), (steps + self.window).clip(max=last)
        return (before + after)[steps[:, 0]], trend(before, after, behind, ahead)
