"""Read a dataset once, and label its episodes task by task."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tqdm import tqdm

from gpil_data.episodes import Episode, Origin
from gpil_data.errors import GpilError
from gpil_data.loading import read_episodes
from gpil_data.store import DatasetInfo
from gpil_data.stored import layout_of, origin_of
from gpil_models.labelling.pile import FEWEST_EPISODES, Label, label_pile, unjudged
from gpil_models.labelling.views import record
from gpil_models.vision.backbone import Backbone


@dataclass(frozen=True)
class Labelled:
    index: int  # in the dataset
    origin: Origin
    label: Label

    @property
    def steps(self) -> int:
        return len(self.label.curves.rewards)

    @property
    def name(self) -> str:
        """As the source calls it, on one line."""
        return " ".join(self.origin.name.split()) or str(self.origin.index)


class Pile:
    """The episodes of a dataset, each read once and kept as little as labelling needs."""

    def __init__(self, info: DatasetInfo, by_task: bool) -> None:
        self.info, self.layout = info, layout_of(info)
        self.origins = [origin_of(info, index) or Origin(index) for index in range(info.episodes)]
        self.labels: dict[int, Label] = {}
        self.marks: dict[int, bool] = {}
        self.tasks: dict[str, list[int]] = defaultdict(list)
        for index, origin in enumerate(self.origins):
            self.tasks[origin.task if by_task else ""].append(index)

    def read(self) -> Iterator[tuple[int, Episode]]:
        """The episodes that can be judged, without their marks. The others get their labels here."""
        episodes = tqdm(read_episodes(self.info.id), "reading", self.info.episodes, leave=False, disable=None)
        for index, episode in enumerate(episodes):
            if episode.steps < 1 or not episode.finite:
                reason = "holds NaN or infinity" if episode.steps else "has only one frame"
                self.labels[index] = unjudged(episode.steps, "failure", reason)
                continue
            if episode.success is not None:
                self.marks[index] = bool(episode.success.any())
            yield index, replace(episode, success=None)

    def groups(self) -> list[list[int]]:
        return [[index for index in task if index not in self.labels] for task in self.tasks.values()]

    def labelled(self) -> list[Labelled]:
        return [
            Labelled(index, origin, with_mark(self.labels[index], self.marks.get(index)))
            for index, origin in enumerate(self.origins)
        ]


def with_mark(label: Label, succeeded: bool | None) -> Label:
    """The source's own mark outweighs our verdict. It changes no score."""
    if succeeded is None or label.verdict == ("keep" if succeeded else "failure"):
        return label
    reason = f"marked as a {'success' if succeeded else 'failure'} in the source, though it {label.reason}"
    if succeeded:
        return replace(label, verdict="doubtful", reason=reason)
    return replace(label, verdict="failure", reason=reason, events=replace(label.events, arrival=None))


def label_by_itself(info: DatasetInfo, by_task: bool, backbone_name: str, seed: int) -> list[Labelled]:
    pile = Pile(info, by_task)
    if (most := max(map(len, pile.tasks.values()), default=0)) < FEWEST_EPISODES:
        several = len(pile.tasks) > 1
        raise GpilError(
            f"{info.id} has {f'at most {most} episodes of a task' if several else f'{most} episodes'}, and "
            f"telling good from bad takes {FEWEST_EPISODES}; give a fitted --reward"
            + ", or take the tasks as one with --no-by-task"
            * several
        )
    cameras = backbone_name != "none" and any(part.is_camera for part in pile.layout.parts)
    backbone = Backbone.named(backbone_name) if cameras else None
    recordings = {index: record(episode, pile.layout, backbone) for index, episode in pile.read()}
    for group in pile.groups():
        if len(group) >= FEWEST_EPISODES:
            labels = label_pile([recordings[index] for index in group], seed)
        else:
            reason = f"is not judged: its task has fewer than {FEWEST_EPISODES} episodes"
            labels = [unjudged(recordings[index].steps, "keep", reason) for index in group]
        pile.labels |= zip(group, labels, strict=True)
    return pile.labelled()
