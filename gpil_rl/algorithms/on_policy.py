"""The on-policy learner that a reward model streams from."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from gpil_data.errors import GpilError
from gpil_models.data.demos import DemoDataModule
from gpil_models.data.rollouts import Rollout, Shortcuts
from gpil_models.nets.optim import adam
from gpil_rl.algorithms.bc import clone_epoch, set_action_scale
from gpil_rl.algorithms.collector import Collector
from gpil_rl.algorithms.idm import InverseDynamicsLearner
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.ppo import Imitation, Ppo
from gpil_rl.config import CloningConfig, PolicyConfig, PpoConfig, Recipe
from gpil_rl.envs.fit import check_fit
from gpil_rl.envs.simulator import Simulator, check_actions
from gpil_rl.runtime import available_cores

CLONING_STAGE = 10  # gradient steps between changes of the learning rate


class Learner:
    """A policy, its simulator and PPO, as a `RolloutSource`. It first explores and clones, if set to.

    Args:
        env: a Gymnasium vector environment in any autoreset mode.
        steps: the budget of environment steps, exploration included.
        success_signal: whether rollouts carry the environment's success flag.
        threads: with 1, rollouts get no thread of their own. It changes no result.
    """

    STATE = ("simulator", "policy", "ppo", "inverse_dynamics", "rng", "collector")

    def __init__(
        self,
        env: VectorEnv | Simulator,
        demos: DemoDataModule,
        steps: int,
        *,
        success_signal: bool = False,
        policy: PolicyConfig | None = None,
        ppo: PpoConfig | None = None,
        cloning: CloningConfig | None = None,
        seed: int = 0,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        profile, self.budget = demos.profile, steps
        if demos.config.check_fit and not isinstance(env, Simulator):
            check_fit(env, demos.demos)
        self.simulator = (
            env if isinstance(env, Simulator) else Simulator(env, profile.layout, seed, success_signal)
        )
        self.simulator.check_budget(steps)
        self.demos, self.steps, self.cloning = demos, steps, cloning or CloningConfig()
        self.rng = np.random.default_rng([seed, 1])
        spec = PolicySpec(profile.layout, self.simulator.actions, policy or PolicyConfig(), profile.goal)
        self.threads = threads or available_cores()
        usual = PpoConfig()  # whose rounds keep their size, so that fewer environments take longer rollouts
        length = max(usual.rollout_steps, usual.envs * usual.rollout_steps // self.simulator.count)
        self._take(Policy(spec).to(device), ppo or PpoConfig(rollout_steps=length))
        explores = self.cloning.explore_steps > 0
        self.inverse_dynamics = (
            InverseDynamicsLearner(self.policy, demos.demos, self.cloning, self.rng) if explores else None
        )
        self.clones = explores and self.cloning.clone_updates > 0
        self.fresh = True  # whether the policy began untrained

    def _take(self, policy: Policy, config: PpoConfig) -> None:
        self.policy = policy
        self.ppo = Ppo(policy, config, self.simulator.count, self.rng)
        self.collector = Collector(self.simulator, policy, config, self.steps, self.threads)

    def start_from(self, policy: Policy) -> None:
        """Go on from an earlier policy, with its sizes and statistics. Nothing is explored or cloned."""
        ours = self.policy.spec
        if (policy.spec.layout, policy.spec.critic) != (ours.layout, True):
            raise GpilError("PPO cannot take up this policy: it reads other observations, or has no critic")
        check_actions(policy.spec.actions, ours.actions, "the environment")
        self._take(policy.to(self.policy.centre.device).train(), self.ppo.config)
        self.inverse_dynamics, self.clones, self.fresh = None, False, False

    @classmethod
    def from_recipe(
        cls, simulator: Simulator, demos: DemoDataModule, recipe: Recipe, seed: int, device: str, threads: int
    ) -> Self:
        sections: dict[str, Any] = {"policy": recipe.policy, "ppo": recipe.ppo, "cloning": recipe.cloning}
        return cls(simulator, demos, recipe.steps, **sections, seed=seed, device=device, threads=threads)

    @property
    def finished(self) -> bool:
        return self.collector.finished

    def collect(self) -> Rollout:
        if self.finished:
            raise GpilError(f"the learner has already spent its {self.steps} steps")
        if self.simulator.steps == 0 and self.fresh:
            self._warm_up()
        return self.collector.next(self.rng)

    def wait(self) -> None:
        """Finish the rollout that is under way, so that the learner can be saved in mid-round."""
        self.collector.wait()

    def learn(
        self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None = None
    ) -> dict[str, float]:
        count, cloning, tensor = int(rollout.valid.sum()), self.cloning, self.policy.tensor
        summary, acted = self.collector.summary, self.collector.log_probs
        steps, imitate = summary["env_steps"] - count, []
        weight = cloning.weight * 0.5 ** (max(0, steps - cloning.explore_steps) / cloning.half_life)
        if self.inverse_dynamics and self.clones and weight > 1e-2:
            self.inverse_dynamics.fit(rollout, cloning.updates, peak=0.5)
            imitate.append(Imitation(*self.inverse_dynamics.sample(count // 4 + 1), weight))
        if shortcuts:
            actions = tensor(self.simulator.actions.clip(shortcuts.actions))
            imitate.append(Imitation(tensor(shortcuts.obs), actions, self.ppo.config.shortcut_weight))
        metrics = self.ppo.update(rollout, rewards, steps / self.steps, imitate, acted) if count else {}
        if self.fresh and not self.clones:  # new statistics would change what a trained policy does
            self.policy.encoder.observe(self.policy.tensor(rollout.obs[rollout.valid]))
        self.collector.wait()
        return summary | metrics

    def _warm_up(self) -> None:
        simulator, policy, cloning = self.simulator, self.policy, self.cloning
        if self.inverse_dynamics is None:
            policy.encoder.observe(policy.tensor(simulator.obs))
            return
        steps = max(
            1, min(cloning.explore_steps // simulator.count, self.simulator.steps_left(self.steps) // 2)
        )
        rollout = self.inverse_dynamics.explore(simulator, steps)
        self.inverse_dynamics.fit(rollout, cloning.first_updates, peak=1.0)
        rows, actions = self.inverse_dynamics.sample(min(65_536, 2**24 // policy.spec.layout.size))
        set_action_scale(policy, actions)
        explored = policy.tensor(rollout.obs[rollout.valid])
        policy.encoder.observe(torch.cat([rows[: len(explored)], explored]) if self.clones else explored)
        if self.clones:
            policy.encoder.fade(explored, rows)
        optimizer = adam(policy, cloning.lr)
        for step in range(0, cloning.clone_updates, CLONING_STAGE):
            optimizer.param_groups[0]["lr"] = cloning.lr * (1 - step / cloning.clone_updates)
            count = min(CLONING_STAGE, cloning.clone_updates - step) * cloning.batch_size
            index = policy.tensor(self.rng.integers(len(rows), size=count))
            clone_epoch(policy, optimizer, rows[index], actions[index], cloning.batch_size, self.rng)
