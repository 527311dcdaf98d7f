"""Film a Meta-World expert, and its near misses, as the datasets OUT/{train,test,drop,miss,wrong}-v0.

    python benchmarks/video/film_metaworld.py metaworld/basketball --out basketball

A near miss replays a success with one fault, and is kept only if the task then fails. It needs OpenGL, which
is MUJOCO_GL=egl without a display.
"""

from collections.abc import Iterator
from itertools import islice

import gymnasium as gym
import numpy as np
import tyro

from gpil_data import import_arrays
from gpil_data.tasks.resolve import resolve_task
from gpil_rl.envs.filming import Filmed

SIDE = 128
CAMERA = {"width": SIDE, "height": SIDE, "antialias": False}
FAULTS = "drop", "miss", "wrong"


def spoilt(actions: np.ndarray, fault: str, rng: np.random.Generator) -> np.ndarray:
    """The fingers open late, or never close, or the arm drifts sideways in the last third."""
    actions, late, opened = actions.copy(), 2 * len(actions) // 3, -np.sign(actions[-1, 3])
    if fault == "wrong":
        angle = rng.uniform(0, 2 * np.pi)
        actions[late:, :2] += 0.5 * np.array([np.cos(angle), np.sin(angle)])
    else:
        actions[late if fault == "drop" else 0 :, 3] = opened
    return actions.clip(-1, 1)


def clips(env: Filmed, blind: gym.Env, seed: int, fault: str | None = None) -> Iterator[np.ndarray]:
    """The expert acts in `blind`, and `env` replays that from the same start."""
    rng = np.random.default_rng(seed)
    for start in [int(rng.integers(2**30, 2**31)), *[None] * 1000]:
        first = env.reset(seed=start)[0]
        obs, actions, arrived, late = blind.reset(seed=start)[0], [], False, False
        while not (arrived or late):
            actions.append(env.unwrapped.expert(obs))
            obs, _, _, late, info = blind.step(actions[-1])
            arrived = info["is_success"]
        if arrived:
            steps = [env.step(x) for x in (spoilt(np.array(actions), fault, rng) if fault else actions)]
            if any(step[4]["is_success"] for step in steps) == (fault is None):
                yield np.stack([first, *(step[0] for step in steps)])


def main(task: str, /, out: str, train: int = 40, test: int = 20, failures: int = 8, seed: int = 0) -> None:
    """`failures` counts the clips of each fault."""
    spec = resolve_task(task, None, CAMERA)
    env, blind = Filmed(spec.make(render_mode="rgb_array"), (SIDE, SIDE, 3)), spec.make()
    sets = {"train": (train, None), "test": (test, None)} | {fault: (failures, fault) for fault in FAULTS}
    for at, (name, (count, fault)) in enumerate(sets.items()):
        if count:
            import_arrays(f"{out}/{name}-v0", islice(clips(env, blind, len(sets) * seed + at, fault), count))
    env.close()


if __name__ == "__main__":
    tyro.cli(main)
