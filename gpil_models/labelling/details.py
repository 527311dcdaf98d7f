"""Small things that are wrong in a last frame, such as a dropped block, which a whole picture hides."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gpil_models.labelling.groups import MAJORITY, deviations
from gpil_models.vision.patches import smoothed

REFERENCES = 64  # episodes that each is compared with
AGREEING = 0.2  # the share of the good ones that must hold a patch, for it to be usual
DOUBTFUL = 7  # squared deviations that count as much as a distance of 1 from the goal


def strangeness(frames: Sequence[Tensor], references: np.ndarray) -> np.ndarray:
    """`[E]`: by how many deviations each frame's strangest patch is stranger than those of most frames."""
    bank = smoothed(torch.stack([frames[at] for at in references.tolist()]))
    gaps = np.empty((len(frames), *bank.shape[:2]), np.float32)  # to the nearest patch of each reference
    for at, frame in enumerate(frames):
        table = torch.cdist(bank.flatten(0, 1), smoothed(frame[None])[0])
        gaps[at] = table.unflatten(0, bank.shape[:2]).amin(dim=1).numpy()
    gaps[references, np.arange(len(references))] = np.inf

    floor = 0.02 * float(bank.norm(dim=2).mean()) + 1e-9  # for piles of all but identical frames

    def among(good: np.ndarray) -> np.ndarray:
        count = max(2, round(AGREEING * good.sum()))
        worst = [np.sort(each[good], axis=0)[:count].mean(axis=0).max() for each in gaps]
        return deviations(np.log(np.array(worst) + floor))

    found = among(np.ones(len(references), bool))
    for _ in range(2):
        found = among(found[references] <= np.quantile(found[references], MAJORITY))
    return among(found[references] <= max(2.5, np.quantile(found[references], MAJORITY))).clip(0)


def detail_distances(ends: Sequence[Tensor]) -> np.ndarray:
    """`[E]`, from the `[2, rows, columns, C]` patches of each episode's first and last frame.

    What is as strange in the first frame is scenery, such as a cable that someone left in view.
    """
    references = torch.randperm(len(ends))[:REFERENCES].numpy()
    first, last = (strangeness(frames, references) for frames in zip(*ends, strict=True))
    return (last - first).clip(0) ** 2 / DOUBTFUL
