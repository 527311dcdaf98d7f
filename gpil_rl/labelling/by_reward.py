"""Label a dataset with a reward that was fitted beforehand."""

from pathlib import Path

import numpy as np

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError
from gpil_data.store import DatasetInfo
from gpil_models.labelling.pile import Curves, label_curves
from gpil_models.labelling.views import moving_span
from gpil_models.rewards.metrics import trace
from gpil_models.rewards.proximity import ProximityEnsemble, proximity_reward
from gpil_models.rewards.saving import load_reward
from gpil_rl.envs.spaces import check_observations
from gpil_rl.labelling.judging import Labelled, Pile


def curves_of(model: ProximityEnsemble, episode: Episode, index: int) -> Curves:
    traced = trace(model, episode)
    if not np.isfinite(traced.proximity).all():
        raise GpilError(f"the reward is NaN on episode {index}")
    progress, uncertainty = traced.proximity, traced.uncertainty
    rewards = proximity_reward(progress[:-1], progress[1:], uncertainty[1:], model.config)
    return Curves(progress=progress, uncertainty=uncertainty, rewards=rewards)


def label_by_reward(info: DatasetInfo, by_task: bool, folder: Path) -> list[Labelled]:
    model, pile = load_reward(folder), Pile(info, by_task)
    check_observations(info.observation_space, info.id, model.profile.layout, "the reward")
    if model.config.labels == "ranked":
        raise GpilError(f"the reward in {folder} only ranks states, so it cannot say how far an episode got")
    curves, spans = {}, {}
    for index, episode in pile.read():
        curves[index], spans[index] = curves_of(model, episode, index), moving_span(episode, pile.layout)
    for group in filter(None, pile.groups()):
        labels = label_curves([curves[index] for index in group], [spans[index] for index in group])
        pile.labels |= zip(group, labels, strict=True)
    return pile.labelled()
