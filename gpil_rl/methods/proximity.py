"""gpil and gpil-plus: a proximity ensemble, pretrained and then fine-tuned while PPO consumes its reward."""

from gpil_models.rewards.online import RolloutDataModule
from gpil_models.rewards.saving import reward_class
from gpil_models.trainer import fit_online, pretrain
from gpil_rl.methods.base import Report, Setup


class Proximity:
    STATE = ("model", "learner", "online")

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.model = reward_class(setup.recipe.reward)(setup.data.profile, setup.recipe.proximity)
        self.learner = setup.learner()
        self.policy = self.learner.policy
        self.online = RolloutDataModule(self.learner, setup.data, setup.recipe.online, setup.seed)

    def run(self, report: Report) -> None:
        setup, recipe = self.setup, self.setup.recipe
        if setup.simulator.steps == 0:
            pretrain(self.model, setup.data, recipe.pretrain_epochs, recipe.pretrain_updates, setup.device)
        fit_online(self.model, self.online, setup.device, report)


build = Proximity
