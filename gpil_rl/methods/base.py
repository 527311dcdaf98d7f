"""What a method is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol

from gpil_data import Demos
from gpil_data.tasks.spec import GoalStructure
from gpil_models.data.demos import DemoDataModule
from gpil_rl.algorithms.on_policy import Learner
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.config import LEARNERS, Recipe
from gpil_rl.envs.simulator import Simulator

Report = Callable[[dict[str, float]], None]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a method is given. Whatever it has not declared is already missing from here."""

    recipe: Recipe
    data: DemoDataModule
    demos: Demos  # the same episodes, with their actions if the method declares them
    simulator: Simulator
    goal_structure: GoalStructure | None
    seed: int
    device: str
    threads: int

    def learner(self) -> Learner:
        kind = resolve_name(LEARNERS[self.recipe.learner])
        return kind.from_recipe(self.simulator, self.data, self.recipe, self.seed, self.device, self.threads)

    def policy(self, squashed: bool = False) -> Policy:
        spec = PolicySpec(self.demos.layout, self.simulator.actions, self.recipe.policy, squashed=squashed)
        return Policy(spec).to(self.device)

    def calibrate(self, policy: Policy) -> None:
        """Standardise the policy's inputs by the demos."""
        policy.encoder.observe(self.data.calibration_rows().to(self.device))


class Method(Protocol):
    """It names its changing parts in `STATE`, so that a run can be saved after any round."""

    policy: Policy

    def run(self, report: Report) -> None:
        """Train from wherever the state stands, and call `report` with the metrics of each round."""
