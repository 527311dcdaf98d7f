"""Evaluations during training, and the stop when the run's own estimate of its success levels off."""

from collections.abc import Sequence
from typing import Any

from gpil_data.errors import GpilError
from gpil_models.rewards.judge import Judge, can_judge
from gpil_rl.algorithms.policy import FinalPolicy
from gpil_rl.methods.base import Method, Setup
from gpil_rl.methods.proximity import Proximity
from gpil_rl.workflows.evaluate import EVALUATION_SEEDS, evaluate
from gpil_rl.workflows.plan import Plan

EPISODES = 50
EVALUATIONS = 20  # in a budget, unless their spacing is given
RISE, FALL = 0.02, 0.1  # of the estimate: the least that counts as progress, and as a setback
COLUMNS = {
    "eval_success": "success_rate",
    "eval_return": "mean_return",
    "estimated_success": "estimated_success",
}


def judge_of(method: Method, setup: Setup) -> Judge | None:
    """The run's reward as it stands, if it has a fitted one that can judge."""
    if not (isinstance(method, Proximity) and can_judge(method.model)):
        return None
    model = method.model
    fitted = model.last_loss is not None or setup.earlier_reward
    return Judge.calibrated(model, setup.data.demos) if fitted or model.profile.goal else None


def will_judge(method: Method, setup: Setup) -> bool:
    recipe = setup.recipe
    fits = recipe.online.updates or recipe.pretrain_updates or recipe.pretrain_epochs
    return isinstance(method, Proximity) and can_judge(method.model) and bool(fits or judge_of(method, setup))


def levelled_off(estimates: Sequence[float], patience: int) -> bool:
    """Whether the last `patience` estimates brought no progress.

    A run that has yet to succeed has not levelled off, and nor has one that is in a setback.
    """
    if len(estimates) <= patience:
        return False
    best = max(estimates[:-patience])
    return best >= FALL and max(estimates[-patience:]) <= best + RISE and estimates[-1] >= best - FALL


class Watch:
    """It plays other episodes than the final evaluation, and only the estimate decides the stop."""

    def __init__(self, plan: Plan, method: Method, setup: Setup) -> None:
        self.plan, self.method, self.setup, self.patience = plan, method, setup, plan.config.patience
        self.every = plan.config.eval_every or (self.patience and max(1, plan.recipe.steps // EVALUATIONS))
        self.steps = 0  # at the last look
        self.estimates: list[float] = []
        if self.patience and not will_judge(method, setup):
            raise GpilError(
                "--patience needs an estimate of success, which only a fitted proximity reward gives, "
                "and none that reads video through a backbone"
            )

    @property
    def level(self) -> bool:
        return self.patience is not None and levelled_off(self.estimates, self.patience)

    def look(self, steps: int) -> dict[str, float]:
        """After a round: the scores of an evaluation, if one is due."""
        before, self.steps, recipe = self.steps, steps, self.plan.recipe
        if not self.every or before // self.every == steps // self.every:
            return {}
        scores = evaluate(
            FinalPolicy(self.method.policy),
            self.plan.task,
            min(EPISODES, recipe.eval_episodes),
            seed=EVALUATION_SEEDS + self.setup.seed,
            threads=self.setup.threads,
            envs=recipe.eval_envs,
            judge=judge_of(self.method, self.setup),
        )
        if "estimated_success" in scores:
            self.estimates.append(scores["estimated_success"])
        return {column: scores[name] for column, name in COLUMNS.items() if scores.get(name) is not None}

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "estimates": self.estimates, "budget": self.plan.recipe.steps}

    def take_up(self, state: dict[str, Any] | None) -> None:
        """A run that is extended gets its patience anew."""
        if state:
            self.steps = state["steps"]
            self.estimates = state["estimates"] if state["budget"] == self.plan.recipe.steps else []
