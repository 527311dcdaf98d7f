"""Settings of the reward models. They stand apart from the models so that the CLI starts without torch."""

from typing import Annotated, Literal, TypeVar, cast, dataclass_transform

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
Activation = Literal["tanh", "relu", "silu"]
Scaling = Literal["raw", "standard", "floored", "whitened"]
DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
# name: module:Class, of a `ProximityEnsemble`. A saved reward holds the name, and never a path to import.
REWARDS = {
    "proximity": "gpil_models.rewards.proximity:ProximityEnsemble",
    "support": "gpil_models.rewards.support:SupportEnsemble",
}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass that checks its fields and refuses unknown ones."""
    rules = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules))


@settings
class ProximityConfig:
    """The reward model. The defaults are those of `gpil-plus`, except that it uses three members."""

    members: PositiveInt = 5
    """Networks in the ensemble."""
    hidden: tuple[PositiveInt, ...] = (128, 128, 128)
    """Widths of each member's hidden layers."""
    activation: Activation = "relu"
    """The nonlinearity after each hidden layer."""
    scaling: Scaling = "floored"
    """How vector inputs are scaled: not at all, by the demos' statistics, by those whatever the units,
    or also whitened."""
    labels: Literal["exponential", "linear", "ranked"] = "exponential"
    """How a demo state's label falls with its steps to the goal. Ranked labels only order the states."""
    delta: Annotated[float, Field(gt=0, lt=1)] | None = None
    """δ of exponential labels. None takes exp(-1 / mean demo length)."""
    slope: PositiveFloat | None = None
    """What linear labels lose per step. None takes 1 / longest demo."""
    doorstep: Annotated[float, Field(gt=0, le=1)] = 0.6
    """With an inferred goal test, labels outside the goal rise only to this, so arriving stands out."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """Above 0.5, the fit to the learner's states leans towards their better outcomes."""
    form: Literal["difference", "absolute", "log-odds"] = "difference"
    """The reward: f(s') - f(s), f(s'), or log f(s') - log(1 - f(s'))."""
    uncertainty: NonNegativeFloat = 0.0
    """λ, the weight of the ensemble's disagreement in the reward."""
    step_cost: NonNegativeFloat = 0.0
    """What is taken off the reward at each step."""
    lr: PositiveFloat = 2e-3
    """The reward model's learning rate."""
    mixed_precision: bool = True
    """Fit in bfloat16 on processors that have instructions for it. Scoring keeps full precision."""


@settings
class DemoConfig:
    """How the demos are read and served."""

    batch_size: PositiveInt = 256
    """Demo states in each step of pretraining."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of episodes held out for validation."""
    entities: bool = True
    """Read a one-hot grid as object positions and nearby terrain, and not through convolutions."""
    infer_goal: bool = True
    """Look in the demos for the columns that say when the goal is reached."""
    pairs: bool = False
    """Put each state's successor in the batch, which ranked labels need."""
    check_fit: bool = True
    """Compare the demos with the environment's first steps before training, and stop if they differ."""


@settings
class OnlineConfig:
    """How the reward model goes on learning from the learner's states."""

    labels: Literal["zero", "bootstrap"] = "bootstrap"
    """What the learner's states are labelled with."""
    updates: NonNegativeInt = 16
    """Gradient steps per round. With 0 the model stays frozen."""
    batch_size: PositiveInt = 256
    """Learner states per step. As many demo states go with them."""
    buffer: PositiveInt = 200_000
    """How many of the learner's latest states are kept."""
    lookahead: PositiveFloat = 0.3
    """How far bootstrapped labels look ahead, as a share of the mean demo length."""
    hindsight: Share = 0.7
    """The share of learner states that are given, as their goal, something that the learner has achieved."""
    stitching: Share = 0.4
    """The share of those goals that come from any episode, and not from later in the state's own."""
    shortcuts: NonNegativeInt = 1024
    """How many past actions the policy is shown per round: those after which proximity rose most."""
    shortcut_lookahead: PositiveFloat = 0.15
    """The stretch over which that rise is measured, as a share of the mean demo length."""


@settings
class DiscriminatorConfig:
    """The discriminator of GAIL, GAIfO and GoalGAIL."""

    inputs: Literal["state", "transition", "state-action"] = "state"
    """What it judges: s', (s, s') or (s, a)."""
    members: PositiveInt = 1
    """How many discriminators are trained, through their mean logit."""
    hidden: tuple[PositiveInt, ...] = (64, 64)
    """Widths of its hidden layers."""
    form: Literal["log-odds", "survival", "log"] = "log-odds"
    """The reward: log D - log(1 - D), -log(1 - D), or log D."""
    uncertainty: NonNegativeFloat = 0.0
    """The weight of the standard deviation of the members' logits in the reward."""
    spectral_norm: bool = False
    """Apply spectral normalisation to each linear layer of its perceptron."""
    batch_size: PositiveInt = 128
    """The learner's samples in each gradient step. As many demo samples go with them."""
    lr: PositiveFloat = 1e-4
    """Its learning rate."""
