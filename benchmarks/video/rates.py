"""Frames per CPU second of importing videos and of caching their features, against the bare libraries.

python benchmarks/video/rates.py FOLDER [--backbone NAME] [--device cuda --wall]
"""

import os
import shutil
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import torch
import tyro

from gpil_data import import_dataset, read_episodes
from gpil_data.importers.video import SUFFIXES
from gpil_models.config import DEFAULT_BACKBONE
from gpil_models.nets.precision import mixed_precision
from gpil_models.vision.backbone import Backbone
from gpil_models.vision.cache import cache_folder, dataset_patches


def compare(
    name: str, frames: int, ours: Callable[[], object], bare: Callable[[], object], wall: bool
) -> None:
    """The best of three turns each."""
    clock, best = time.perf_counter if wall else time.process_time, {ours: 0.0, bare: 0.0}
    for work in (ours, bare) * 3:
        began = clock()
        work()
        best[work] = max(best[work], frames / (clock() - began))
    print(f"{name}: {best[ours]:.0f} against {best[bare]:.0f} frames a second, {best[ours] / best[bare]:.0%}")


def import_rate(folder: Path, wall: bool) -> None:
    names = (f"videos-v{at}" for at in count())
    info = import_dataset(folder, next(names)).info
    height, width, _ = info.observation_space.shape

    def bare() -> None:
        for path in folder.iterdir():
            if path.suffix in SUFFIXES:
                with av.open(path) as container:
                    for frame in container.decode(video=0):
                        frame.to_ndarray(format="rgb24", height=height, width=width)

    frames = info.steps + info.episodes
    compare("import", frames, lambda: import_dataset(folder, next(names)), bare, wall)


def feature_rate(backbone: Backbone, wall: bool) -> None:
    """The bare network gets one batch over and over, which is already resized and on its device."""
    frames, inputs = sum(episode.steps + 1 for episode in read_episodes("videos-v0")), []
    with backbone.network.register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        backbone(next(iter(read_episodes("videos-v0"))).observations)

    def ours() -> None:
        shutil.rmtree(cache_folder(backbone), ignore_errors=True)
        list(dataset_patches("videos-v0", backbone))

    @torch.no_grad()
    def bare() -> None:
        with mixed_precision():
            for done in range(0, frames, len(inputs[0])):
                maps = backbone.network(inputs[0][: frames - done]).feature_maps[-1]
        maps.sum().item()  # waits for a GPU

    compare("features", frames, ours, bare, wall)


def main(folder: Path, /, backbone: str = DEFAULT_BACKBONE, device: str = "cpu", wall: bool = False) -> None:
    """`--backbone none` times only the import, and `--wall` counts seconds on the clock."""
    with TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        import_rate(folder, wall)
        if backbone != "none":
            feature_rate(Backbone.named(backbone, device=device), wall)


if __name__ == "__main__":
    tyro.cli(main)
