"""Film Fetch Pick as MP4 files: the expert in videos/train and videos/test, random actions in videos/failed.

It needs OpenGL (MUJOCO_GL=egl without a display) and `pip install av`.
"""

from pathlib import Path

import imageio.v3 as iio
import numpy as np

from gpil_data import make_task

SIZE = 64


def film(folder: Path, count: int, seed: int, by_expert: bool) -> None:
    env, rng = make_task("fetch-pick", count, autoreset_mode="Disabled"), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    act = env.expert(rng) if by_expert else lambda _: rng.uniform(-1, 1, (count, 4))
    frames, arrived = [[env.draw(index, SIZE)] for index in range(count)], np.zeros(count, dtype=bool)
    for _ in range(env.horizon):
        obs, _, _, _, info = env.step(act(obs))
        for index in np.flatnonzero(~arrived):
            frames[index].append(env.draw(index, SIZE))
        arrived |= info["is_success"]
    env.close()
    folder.mkdir(parents=True)
    for index in np.flatnonzero(arrived == by_expert):
        iio.imwrite(
            folder / f"{index:03}.mp4", np.stack(frames[index]), fps=25, plugin="pyav", codec="libx264"
        )


if __name__ == "__main__":
    film(Path("videos/train"), 100, seed=0, by_expert=True)
    film(Path("videos/test"), 30, seed=1, by_expert=True)
    film(Path("videos/failed"), 15, seed=2, by_expert=False)
