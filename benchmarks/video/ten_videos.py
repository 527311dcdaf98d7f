"""Train on ten videos of a Meta-World task, with no states, actions or success signal.

python benchmarks/video/ten_videos.py door-open --sees states --seed 0 [--untrained]
"""

import json
from typing import Literal

import film_metaworld
import tyro

from gpil_data.store import exists
from gpil_rl import TrainConfig, train


def main(
    name: str,
    /,
    sees: Literal["demos", "states"] = "demos",
    seed: int = 0,
    untrained: bool = False,
    steps: int = 50_000,
    threads: int | None = None,
    set: tuple[str, ...] = (),
) -> None:
    """Each seed has videos of its own."""
    task, films = f"metaworld/{name}", f"videos/{name}-seed{seed}"
    if not exists(f"{films}/train-v0"):
        film_metaworld.main(task, films, train=10, test=0, failures=0, seed=seed)
    config = TrainConfig(
        task=task,
        dataset=f"{films}/train-v0",
        env_kwargs=tuple(f"{key}={json.dumps(x)}" for key, x in film_metaworld.CAMERA.items()),
        seed=seed,
        steps=steps,
        success_signal=False,
        video=False,
        threads=threads,
        ablation=("untrained",) if untrained else (),
        set=(f"policy_sees={sees}", "eval_episodes=50", *set),
    )
    result = train(config)
    print(f"{result['success_rate']:.0%} in {result['wall_seconds']:.0f} s; see {result['folder']}")


if __name__ == "__main__":
    tyro.cli(main)
