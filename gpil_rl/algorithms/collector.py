"""Collect rollouts one at a time, or the next one while the learner works on this one."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from gpil_models.data.rollouts import Rollout
from gpil_rl.algorithms.policy import Policy
from gpil_rl.config import PpoConfig
from gpil_rl.envs.simulator import Simulator

Early = dict[str, Any]  # as plain data: a rollout's fields, and its actions' `log_probs` when they were taken


def in_a_thread(job: Callable[[], Early]) -> Callable[[], Early]:
    """Start `job`, and return a function that waits for its result."""
    # A new thread starts with torch on every core, and its idle helpers would spin on the learner's.
    pool = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),))
    running = pool.submit(job)
    pool.shutdown(wait=False)
    return running.result


class Collector:
    """With `config.overlap`, a copy of the policy collects a round ahead, in a thread if there are cores.

    The rollouts are the same either way. A simulator may be bound to its thread, so only one that says
    that it is `thread_safe` does so.
    """

    STATE = ("ahead", "log_probs", "summary")

    def __init__(
        self, simulator: Simulator, policy: Policy, config: PpoConfig, budget: int, threads: int
    ) -> None:
        self.simulator, self.policy = simulator, policy
        self.length, self.budget = config.rollout_steps, budget
        overlaps = config.overlap and getattr(simulator.env, "thread_safe", False)
        self.actor = copy.deepcopy(policy) if overlaps else None
        self.threaded = threads > 1
        self.awaited: Callable[[], Early] | None = None
        self.ahead: Early | None = None
        # These two describe the rollout that `next` gave last.
        self.log_probs: np.ndarray | None = None  # if an earlier policy collected it
        self.summary: dict[str, float] = {}  # of the simulator at its end

    @property
    def finished(self) -> bool:
        return not (self.awaited or self.ahead or self.simulator.steps_left(self.budget))

    def next(self, rng: np.random.Generator) -> Rollout:
        self.wait()
        self.log_probs = self.ahead.pop("log_probs") if self.ahead else None
        rollout = Rollout(**self.ahead) if self.ahead else self._roll_out(self.policy, rng)
        self.ahead, self.summary = None, self.simulator.summary()
        if self.actor and not self.finished:
            self.actor.load_state_dict(self.policy.state_dict())
            job = partial(self._roll_out_early, self.actor, np.random.default_rng(rng.integers(2**63)))
            self.awaited = in_a_thread(job) if self.threaded else job
        return rollout

    def wait(self) -> None:
        """Finish the rollout that is under way, so that the simulator rests and can be saved."""
        if self.awaited:
            self.ahead, self.awaited = self.awaited(), None

    def _roll_out(self, policy: Policy, rng: np.random.Generator) -> Rollout:
        steps = min(self.length, self.simulator.steps_left(self.budget))
        return self.simulator.collect(lambda rows: policy.act(rows, rng), steps)

    def _roll_out_early(self, actor: Policy, rng: np.random.Generator) -> Early:
        rollout = self._roll_out(actor, rng)
        return vars(rollout) | {"log_probs": actor.log_probs(*rollout.transitions()[:2])}
