"""gpil and gpil-plus: a proximity ensemble, pretrained and then fine-tuned while PPO consumes its reward."""

from gpil_models.proximity import ProximityEnsemble
from gpil_models.rollout_data import RolloutDataModule
from gpil_rl.fitting import fit_online, pretrain
from gpil_rl.methods import Report, Setup


class Proximity:
    STATE = ("model", "learner", "online")

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.model = ProximityEnsemble(setup.data.profile, setup.recipe.proximity)
        self.learner = setup.learner()
        self.policy = self.learner.policy
        self.online = RolloutDataModule(self.learner, setup.data, setup.recipe.online, setup.seed)

    def run(self, report: Report) -> None:
        setup = self.setup
        if setup.simulator.steps == 0:
            pretrain(self.model, setup.data, setup.recipe, setup.device)
        fit_online(self.model, self.online, setup.device, report)


build = Proximity
