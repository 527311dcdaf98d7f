"""Saved policies, and how a policy is measured: fresh episodes on unreduced physics."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from gpil_data.errors import GpilError
from gpil_data.layout import Observations
from gpil_data.tasks import TASKS
from gpil_models.saving import load_tensors, save_tensors
from gpil_rl.environments import available_cores, make_env
from gpil_rl.policy import Policy, PolicySpec
from gpil_rl.probing import check_time_limit
from gpil_rl.runs import CONFIG, read_json
from gpil_rl.simulator import Simulator

POLICY_FILE = "policy.safetensors"
SPEC = TypeAdapter(PolicySpec)
EVALUATION_SEEDS = 1_000_000  # added to a run's seed, so that evaluation meets no training episode


class FinalPolicy:
    """Maps a NumPy batch of raw observations to actions.

    Continuous actions are the Gaussian's mean. Discrete ones are sampled from a seeded generator, since
    the likeliest action alone can walk into the same wall for ever.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rng = np.random.default_rng(0) if policy.discrete else None

    def act(self, rows: np.ndarray) -> np.ndarray:
        return self.policy.act(rows, self.rng)

    def __call__(self, obs: Observations) -> np.ndarray:
        spec = self.policy.spec
        return spec.actions.for_env(self.act(spec.layout.pack(obs)))


def save_policy(policy: Policy, folder: str | Path) -> None:
    save_tensors(Path(folder) / POLICY_FILE, policy.state_dict(), SPEC.dump_python(policy.spec, mode="json"))


def load_policy(folder: str | Path) -> FinalPolicy:
    """The policy of a run folder, exactly as it was evaluated."""
    tensors, description = load_tensors(Path(folder) / POLICY_FILE)
    policy = Policy(SPEC.validate_python(description))
    policy.load_state_dict(tensors)
    return FinalPolicy(policy.eval())


def evaluate(
    policy: FinalPolicy,
    task: str,
    episodes: int = 200,
    noise: float | None = None,
    seed: int = 0,
    threads: int = 1,
) -> dict[str, Any]:
    """Each environment plays a fixed number of episodes, so that short ones are not favoured."""
    if episodes < 1 or seed < 0:
        raise GpilError(f"evaluation needs at least one episode and a seed from 0; got {episodes} and {seed}")
    count = min(episodes, 250 if task in TASKS else 20)
    quota, played = (episodes + np.arange(count)) // count, []
    with closing(make_env(task, count, noise=noise, threads=threads)) as env:
        simulator = Simulator(env, policy.policy.spec.layout, EVALUATION_SEEDS + seed)
        monitor = simulator.monitor
        while quota.any():
            simulator.collect(policy.act, 1)
            if task not in TASKS:
                check_time_limit(task, monitor.lengths.max())
            while monitor.episodes:
                index, *outcome = monitor.episodes.popleft()
                if quota[int(index)]:
                    quota[int(index)] -= 1
                    played.append(outcome)
    success, total, _ = np.mean(played, axis=0).tolist()
    return {
        "task": task,
        "success_rate": success if monitor.has_flag else None,
        "mean_return": total,
        "eval_episodes": len(played),
    }


def evaluate_run(
    folder: Path,
    episodes: int | None = None,
    noise: float | None = None,
    seed: int | None = None,
    threads: int = 0,
) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    policy = load_policy(folder)
    return evaluate(
        policy,
        config["task"],
        config["recipe"]["eval_episodes"] if episodes is None else episodes,
        config["noise"] if noise is None else noise,
        config["seed"] if seed is None else seed,
        threads or available_cores(),
    )
