"""What a method is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Protocol

from torch import nn

from gpil_data import Demos, GpilError
from gpil_data.tasks.spec import GoalStructure
from gpil_models.data.demos import DemoDataModule
from gpil_models.data.state import has_state
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_rl.algorithms.on_policy import Learner
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.algorithms.state_learner import StateTd3Learner
from gpil_rl.algorithms.video_learner import VideoTd3Learner
from gpil_rl.config import LEARNERS, Recipe
from gpil_rl.envs.simulator import Simulator

Report = Callable[[dict[str, float]], None]


@dataclass(frozen=True, kw_only=True)
class Plugins:
    """A script's own parts, for `train` and `assemble` to use in place of the built-in ones.

    Args:
        encoder: the reward's encoder, from a batch of observations `[B, ...]` to `[B, F]` features.
        reward: a subclass of `ProximityEnsemble`, with another `form`, `label`, `loss` or `forward`.
        learner: a class with the methods of `Learner`, such as a subclass of it or of `Td3Learner`.
    """

    encoder: nn.Module | None = None
    reward: type[ProximityEnsemble] | None = None
    learner: type[Any] | None = None

    def names(self) -> dict[str, str]:
        """The classes of the parts that are given."""
        kinds = {
            name: x if isinstance(x, type) else type(x) for name, x in vars(self).items() if x is not None
        }
        return {name: kind.__name__ for name, kind in kinds.items()}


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
    plugins: Plugins
    earlier_reward: ProximityEnsemble | None
    earlier_policy: Policy | None

    def built_in_learner(self) -> type:
        layout = self.data.profile.layout
        if self.recipe.learner == "td3" and layout.sight and all(part.is_camera for part in layout.parts):
            return StateTd3Learner if self.recipe.policy_sees == "states" else VideoTd3Learner
        return resolve_name(LEARNERS[self.recipe.learner])

    def learner(self) -> Learner:
        kind: Any = self.plugins.learner or self.built_in_learner()
        learner = kind.from_recipe(
            self.simulator, self.data, self.recipe, self.seed, self.device, self.threads
        )
        if not has_state(learner):
            raise GpilError(f"{kind.__name__} needs a STATE or a state_dict, so that the run can be saved")
        if earlier := self.earlier_policy:
            if not hasattr(learner, "start_from") or earlier.spec.critic != learner.policy.spec.critic:
                raise GpilError(f"the policy to start from is another learner's than {kind.__name__}'s")
            learner.start_from(earlier.to(self.device))
        return learner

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
