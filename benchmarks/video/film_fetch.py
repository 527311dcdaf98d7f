"""Film Fetch Pick's expert, and its near misses, as the datasets OUT/{train,test,drop,miss,wrong,failed}-v0.

    python benchmarks/video/film_fetch.py --out fetch

In `drop` the fingers open five steps before the end, in `miss` they never close, and in `wrong` the block
goes 12 cm beside the goal. `failed` holds other clips of all three, to learn from. It needs OpenGL, which is
MUJOCO_GL=egl without a display.
"""

from contextlib import closing

import numpy as np
import tyro

from gpil_data import import_arrays, make_task

SIDE, HORIZON = 128, 50
BLOCK, GOAL, FINGERS = slice(3, 6), slice(13, 16), 3
FAULTS = "drop", "miss", "wrong"


def clips(count: int, seed: int, fault: str | None = None) -> list[np.ndarray]:
    """Of `count` attempts, those that succeed without a fault, or fail with one."""
    with closing(make_task("fetch-pick", count, noise=2.0, autoreset_mode="Disabled")) as env:
        rng, obs, plan, there = np.random.default_rng(seed), env.reset(seed=seed)[0], [], []
        expert, error = env.expert(rng), np.zeros(obs.shape)
        if fault == "wrong":
            angles = rng.uniform(0, 6.28, count)
            error[:, GOAL][:, :2] = 0.12 * np.column_stack([np.cos(angles), np.sin(angles)])
        for _ in range(HORIZON):
            plan.append(expert(obs + error))
            obs = env.step(plan[-1])[0]
            there.append(np.linalg.norm(obs[:, BLOCK] - (obs + error)[:, GOAL], axis=1) < 0.05)
        lengths = np.where(np.any(there, axis=0), np.argmax(there, axis=0) + 1, HORIZON)

        env.reset(seed=seed)
        films, won = [[env.draw(at, SIDE)] for at in range(count)], np.zeros(count, bool)
        for step, actions in enumerate(plan[: lengths.max()]):
            if fault == "miss":
                actions[:, FINGERS] = 0.05
            if fault == "drop":
                actions[step >= lengths - 5, FINGERS] = 1
            won |= env.step(actions)[4]["is_success"] & (step < lengths)
            for at in np.flatnonzero(step < lengths):
                films[at].append(env.draw(at, SIDE))
    return [np.stack(film) for film, success in zip(films, won, strict=True) if success == (fault is None)]


def main(out: str = "fetch") -> None:
    import_arrays(f"{out}/train-v0", clips(40, 0))
    import_arrays(f"{out}/test-v0", clips(20, 1))
    import_arrays(
        f"{out}/failed-v0", [x for at, fault in enumerate(FAULTS) for x in clips(5, 10 + at, fault)]
    )
    for at, fault in enumerate(FAULTS):
        import_arrays(f"{out}/{fault}-v0", clips(8, 20 + at, fault))


if __name__ == "__main__":
    tyro.cli(main)
