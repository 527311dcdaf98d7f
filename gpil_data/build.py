"""Record a task's expert as a dataset."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from tqdm import tqdm

from gpil_data.episodes import Episode
from gpil_data.errors import GpilError
from gpil_data.store import DatasetInfo, require_free, write_dataset
from gpil_data.tasks import make_task, task_class
from gpil_data.tasks.base import Task

BATCH = 250


def standard_id(
    task: str,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    actions: bool = True,
) -> str:
    """The id that a dataset gets unless one is given. It names whatever differs from the defaults."""
    kind = task_class(task)
    kind.check_level(coverage, noise)
    words = [f"coverage{100 * (coverage or 1):g}" if kind.coverages else "expert"]
    if noise is not None and noise != kind.noises[0]:
        words.append(f"noise{noise:g}")
    if episodes not in (None, kind.demo_episodes):
        words.append(f"{episodes}episodes")
    if seed:
        words.append(f"seed{seed}")
    if not actions:
        words.append("noactions")
    return f"gpil/{task}/{'-'.join(words).replace('.', '_')}-v0"


def expert_batch(env: Task, rng: np.random.Generator) -> list[Episode | None]:
    """One expert episode per environment, cut at the goal; None where it failed."""
    obs = [env.reset(seed=int(rng.integers(2**63)))[0]]
    expert = env.expert(rng)
    actions: list[np.ndarray] = []
    lengths = np.zeros(env.num_envs, dtype=int)
    while len(actions) < env.horizon and not lengths.all():
        actions.append(expert(obs[-1]).astype(env.single_action_space.dtype))
        next_obs, _, _, _, info = env.step(actions[-1])
        obs.append(next_obs)
        lengths[(lengths == 0) & env.demo_finished(next_obs, info["is_success"])] = len(actions)
        env.idle[:] = lengths > 0
    all_obs, all_actions = np.stack(obs, axis=1), np.stack(actions, axis=1)
    return [Episode(all_obs[i, : n + 1], all_actions[i, :n]) if n else None for i, n in enumerate(lengths)]


def build_dataset(
    task: str,
    *,
    coverage: float | None = None,
    noise: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    actions: bool = True,
    dataset_id: str | None = None,
    threads: int = 0,
) -> DatasetInfo:
    """Store successful expert episodes on unreduced physics. The defaults give the paper's dataset."""
    dataset_id = dataset_id or standard_id(task, coverage, noise, episodes, seed, actions)
    require_free(dataset_id)
    count = task_class(task).demo_episodes if episodes is None else episodes
    if count < 1 or seed < 0:
        raise GpilError(f"a dataset needs at least one episode and a seed from 0; got {count} and {seed}")
    env = make_task(
        task,
        min(BATCH, count + 7),
        coverage=coverage,
        noise=noise,
        threads=threads,
        autoreset_mode="Disabled",
    )
    split = {"coverage": env.coverage} if env.coverages else {"noise": env.noise}
    details = {"task": task, "split": split, "seed": seed}

    def demos() -> Iterator[Episode]:
        rng = np.random.default_rng(seed)
        while True:
            batch = expert_batch(env, rng)
            if not any(batch):
                raise GpilError(f"the {task} expert solved none of {len(batch)} episodes at {split}")
            yield from (episode for episode in batch if episode and env.demo_usable(episode.steps))

    return write_dataset(
        dataset_id,
        tqdm(islice(demos(), count), total=count, desc="demos", unit="episode", disable=None, leave=False),
        env.single_observation_space,
        env.single_action_space if actions else None,
        description=f"Successful expert episodes of the GPIL task {task}, cut at the goal. Rewards are zero.",
        details=details,
    )
