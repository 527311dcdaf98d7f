"""gpil and gpil-plus: a proximity ensemble, pretrained and then fine-tuned while a learner consumes it."""

from typing import Any

from gpil_data.errors import GpilError
from gpil_models.data.rollouts import ReplayingSource
from gpil_models.rewards.online import ReplayDataModule, RolloutDataModule
from gpil_models.rewards.saving import reward_class
from gpil_models.trainer import fit_online, pretrain
from gpil_rl.methods.base import Report, Setup


class Proximity:
    STATE = ("model", "learner", "online")
    online: RolloutDataModule | ReplayDataModule

    def __init__(self, setup: Setup) -> None:
        self.setup, recipe = setup, setup.recipe
        self.model = reward_class(recipe.reward)(setup.data.profile, recipe.proximity)
        self.learner: Any = setup.learner()
        self.policy = self.learner.policy
        if not isinstance(self.learner, ReplayingSource):
            self.online = RolloutDataModule(self.learner, setup.data, recipe.online, setup.seed)
        elif (recipe.reward, recipe.proximity.scaling) == ("support", "whitened"):
            self.online = ReplayDataModule(self.learner, recipe.online)
            self.model.encoder = self.policy.encoder  # which the learner calibrates
            self.model.calibrated.fill_(True)
        else:
            raise GpilError(f"{recipe.learner} needs reward=support and proximity.scaling=whitened")

    def run(self, report: Report) -> None:
        if self.setup.simulator.steps == 0:
            self._pretrain()
        fit_online(self.model, self.online, self.setup.device, report)

    def _pretrain(self) -> None:
        setup, updates = self.setup, self.setup.recipe.pretrain_updates
        if isinstance(self.online, RolloutDataModule):
            pretrain(self.model, setup.data, setup.recipe.pretrain_epochs, updates, setup.device)
            return
        self.learner.warm_up()
        if updates:
            pretrain(self.model, self.online.pretraining(updates), 1, updates, setup.device)


build = Proximity
