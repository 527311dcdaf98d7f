"""One module per family of methods. Each has a `build(setup)` that returns a `Method`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from gpil_data import Demos
from gpil_models.demo_data import DemoDataModule
from gpil_rl.config import Recipe
from gpil_rl.goal_structure import GoalStructure
from gpil_rl.learner import Learner
from gpil_rl.policy import Policy, PolicySpec
from gpil_rl.simulator import Simulator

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
        recipe = self.recipe
        return Learner(
            self.simulator,
            self.data,
            recipe.steps,
            policy=recipe.policy,
            ppo=recipe.ppo,
            cloning=recipe.cloning,
            seed=self.seed,
            device=self.device,
            threads=self.threads,
        )

    def policy(self, squashed: bool = False) -> Policy:
        spec = PolicySpec(self.demos.layout, self.simulator.actions, self.recipe.policy, squashed=squashed)
        return Policy(spec).to(self.device)


class Method(Protocol):
    """It names its changing parts in `STATE`, so that a run can be saved after any round."""

    policy: Policy

    def run(self, report: Report) -> None:
        """Train from wherever the state stands, and call `report` with the metrics of each round."""
