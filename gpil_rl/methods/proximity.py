"""gpil and gpil-plus: a proximity ensemble, pretrained and then fine-tuned while a learner consumes it."""

from typing import Any

from gpil_data.errors import GpilError
from gpil_models.data.rollouts import ReplayingSource
from gpil_models.rewards.online import ReplayDataModule, RolloutDataModule
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_models.rewards.saving import own_methods, reward_class
from gpil_models.rewards.support import SupportEnsemble
from gpil_models.trainer import fit_online, pretrain
from gpil_rl.methods.base import Report, Setup


def reward_model(setup: Setup) -> ProximityEnsemble:
    recipe, encoder = setup.recipe, setup.plugins.encoder
    kind = setup.plugins.reward or reward_class(recipe.reward)
    model = kind(setup.data.profile, recipe.proximity, *([] if encoder is None else [encoder]))
    if setup.earlier_reward:
        model.load_state_dict(setup.earlier_reward.state_dict())
    return model


class Proximity:
    """The parts of a run: a Trainer fits `model` to `online`, while `learner` improves `policy`."""

    STATE = ("model", "learner", "online")
    online: RolloutDataModule | ReplayDataModule

    def __init__(self, setup: Setup) -> None:
        self.setup, recipe = setup, setup.recipe
        self.model = reward_model(setup)
        self.learner: Any = setup.learner()
        self.policy = self.learner.policy
        if not isinstance(self.learner, ReplayingSource):
            self.online = RolloutDataModule(self.learner, setup.data, recipe.online, setup.seed)
        elif isinstance(self.model, SupportEnsemble):
            self.online = ReplayDataModule(self.learner, recipe.online)
            if not setup.earlier_reward:  # whose weights go with its own statistics
                # The learner calibrates this encoder.
                self.model.encoder = getattr(self.learner, "encoder", self.policy.encoder)
                self.model.calibrated.fill_(True)
        else:
            raise GpilError(f"{recipe.learner} needs reward=support and proximity.scaling=whitened")
        if isinstance(self.online, ReplayDataModule) and {"form", "score"} & {*own_methods(type(self.model))}:
            raise GpilError(
                f"{recipe.learner} learns from the proximity itself, and would ignore your reward's form; "
                "override `forward`, or set learner=ppo"
            )

    def run(self, report: Report) -> None:
        self.pretrain()
        fit_online(self.model, self.online, self.setup.device, report)

    def pretrain(self) -> None:
        """Do what comes before the online phase, unless that has begun."""
        setup, updates = self.setup, self.setup.recipe.pretrain_updates
        if setup.simulator.steps:
            return
        if isinstance(self.online, ReplayDataModule):
            self.learner.warm_up()
            if updates and not setup.earlier_reward:
                pretrain(self.model, self.online.pretraining(updates), 1, updates, setup.device)
        elif not setup.earlier_reward:
            pretrain(self.model, setup.data, setup.recipe.pretrain_epochs, updates, setup.device)


build = Proximity
