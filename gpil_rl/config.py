"""Settings of the learners. They stand apart from the learners so that the CLI starts without torch."""

import json
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gpil_models.config import (
    Activation,
    DemoConfig,
    DiscriminatorConfig,
    OnlineConfig,
    ProximityConfig,
    Scaling,
    Share,
    settings,
)


@settings
class PolicyConfig:
    """The actor's and the critic's networks."""

    hidden: tuple[PositiveInt, ...] = (96, 96, 96)
    """Widths of the actor's hidden layers, and of the critic's."""
    activation: Activation = "relu"
    """The nonlinearity after each hidden layer."""
    scaling: Scaling = "floored"
    """How vector inputs are scaled: as in `proximity.scaling`, but by running statistics."""
    head_gain: PositiveFloat = 0.01
    """Gain of the last layer's orthogonal initialisation, for continuous actions."""
    std: PositiveFloat = 0.5
    """Initial exploration noise, in units of the action scale."""
    mixed_precision: bool = True
    """Fit in bfloat16 on processors that have instructions for it, unless the inputs are raw."""


@settings
class PpoConfig:
    """PPO, the learner for fast simulators."""

    envs: PositiveInt = 64
    """Environments that step side by side."""
    rollout_steps: PositiveInt = 32
    """Steps per environment per round."""
    epochs: NonNegativeInt = 6
    """Passes over each rollout."""
    minibatches: PositiveInt = 4
    """Gradient steps in each of those passes."""
    lr: PositiveFloat = 1e-3
    """Falls linearly to 0 over the run."""
    discount: Share = 0.95
    """γ, by which a reward shrinks for each step that it lies ahead."""
    gae_lambda: Share = 0.85
    """λ of generalised advantage estimation."""
    clip: PositiveFloat = 0.2
    """How far the ratio of new to old action probabilities may move from 1 and still gain."""
    clip_values: bool = False
    """Also clip the change of the critic's values, by `clip`."""
    value_weight: NonNegativeFloat = 0.5
    """The weight of the critic's loss."""
    entropy: NonNegativeFloat = 0.04
    """The weight of the entropy bonus."""
    mean_entropy: bool = True
    """Average the entropy over an action's dimensions. The sum lets the noise grow without end in many."""
    shortcut_weight: NonNegativeFloat = 0.5
    """The weight of imitating the shortcuts that the reward model picks; see online.shortcuts."""
    max_grad_norm: PositiveFloat = 0.5
    """Longer gradients are scaled down to this norm."""
    bootstrap_timeouts: bool = True
    """If false, a timeout counts as terminal, as in the authors' code."""
    normalise_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    overlap: bool = True
    """Collect the next rollout while learning from this one, if the simulator is `thread_safe`."""


@settings
class CloningConfig:
    """Inferring the demos' actions from the learner's own transitions, and cloning them."""

    explore_steps: NonNegativeInt = 12_288
    """Random steps before the first fit of the inverse model. With 0, no action is inferred."""
    hidden: tuple[PositiveInt, ...] = (128, 128)
    """Widths of the inverse model's hidden layers."""
    linear: bool = True
    """Add a linear map to the inverse model. It infers the actions of many joints far better."""
    first_updates: PositiveInt = 600
    """Gradient steps of the inverse model after exploring."""
    updates: NonNegativeInt = 10
    """Its gradient steps in each later round."""
    buffer: PositiveInt = 50_000
    """How many of the learner's latest transitions the inverse model is fitted on."""
    batch_size: PositiveInt = 256
    """Samples in each gradient step."""
    lr: PositiveFloat = 2e-3
    """The inverse model's learning rate."""
    sparsity: NonNegativeFloat = 0.03
    """What the inverse model pays for each input that it uses. Few inputs carry over better to the demos."""
    clone_updates: NonNegativeInt = 1000
    """Gradient steps of cloning before PPO starts. With 0, inferred actions only set the action scale."""
    weight: NonNegativeFloat = 1.0
    """The cloning loss's first weight in PPO."""
    half_life: PositiveFloat = 20_000
    """The environment steps over which that weight halves."""


@settings
class Td3Config:
    """The learner for slow simulators."""

    envs: PositiveInt = 8
    """Environments that step side by side."""
    random_steps: PositiveInt = 2400
    """Environment steps of random play before the first fit."""
    buffer: PositiveInt = 100_000
    """How many of the learner's latest transitions are kept."""
    first_inverse_updates: PositiveInt = 300
    """Gradient steps of the inverse model after the random steps."""
    inverse_updates: NonNegativeInt = 30
    """Its gradient steps in each later round."""
    clone_updates: NonNegativeInt = 600
    """Gradient steps of cloning before the first round."""
    updates_per_step: NonNegativeFloat = 0.15
    """With 0, the run ends with the cloned policy."""
    batch_size: PositiveInt = 64
    """The learner's own samples in each update."""
    demo_batch_size: PositiveInt = 64
    """Demo samples in each update."""
    lookahead: PositiveInt = 3
    """The steps of each return."""
    impatience: PositiveFloat = 0.7
    """The discount is 1 minus this over the mean demo length. Near 2, a quick gamble beats a sure success."""
    push: NonNegativeFloat = 1.5
    """Random actions of up to this size push demo states off their path, and cloning steers back."""
    lr: PositiveFloat = 5e-4
    """The actor's learning rate."""
    critic_lr: PositiveFloat = 1e-3
    """The critics' learning rate."""
    target_rate: Share = 0.02
    """How far the target networks move towards the trained ones at each update of the actor."""
    noise: NonNegativeFloat = 0.2
    """Exploration noise, as a share of half the action range."""
    smoothing: NonNegativeFloat = 0.25
    """Noise on the actions that the critics judge, so that the actor leaves itself a margin."""
    clone_weight: NonNegativeFloat = 2.0
    """The weight of cloning the actions that were inferred for the demos."""
    anchor_weight: NonNegativeFloat = 0.03
    """The weight that holds the actor near the actions in its buffer."""
    repeat_weight: NonNegativeFloat = 0.5
    """What is added to that weight for an action after which the learner reached a score of 1."""


@settings
class FlowConfig:
    """The learner for many long demos, as people record them. It plays and infers actions as `td3` does."""

    chunk: PositiveInt = 16
    """The actions that the policy draws at a time."""
    executed: PositiveInt = 8
    """How many of those it takes before it draws again."""
    candidates: PositiveInt = 8
    """The chunks that it draws each time, of which the critics pick one."""
    width: PositiveInt = 256
    """Of the network that draws them."""
    clone_updates: NonNegativeInt = 4000
    """Gradient steps of cloning before the first round."""
    updates_per_step: NonNegativeFloat = 0.03
    """Gradient steps of cloning, and of the critics. With 0, the run ends with the cloned policy."""
    batch_size: PositiveInt = 256
    """The samples in each update."""
    lr: PositiveFloat = 2e-3
    """The learning rate of cloning."""
    expectile: Share = 0.8
    """A state is worth this expectile of the values of the chunks that were taken in it."""


@settings
class BcConfig:
    """Behaviour cloning, and the rounds of BCO."""

    epochs: PositiveInt = 1000
    """Passes over the demos; in BCO, per round."""
    batch_size: PositiveInt = 128
    """Transitions in each gradient step."""
    lr: PositiveFloat = 1e-3
    """The first learning rate."""
    validation: Share = 0.2
    """The share of transitions that BC holds out."""
    round_steps: PositiveInt = 10_000
    """BCO's environment steps per round. Its inverse model takes the `cloning` settings."""


@settings
class OffPolicyConfig:
    """SAC, soft Q-learning and DDPG."""

    envs: PositiveInt = 16
    """Environments that step side by side."""
    round_steps: PositiveInt = 64
    """Environment steps between bursts of updates."""
    updates: PositiveInt = 64
    """Gradient steps per burst."""
    random_steps: NonNegativeInt = 5000
    """Environment steps of random actions before the first update."""
    batch_size: PositiveInt = 128
    """Transitions in each gradient step."""
    buffer: PositiveInt = 1_000_000
    """How many of the learner's latest transitions are kept."""
    lr: PositiveFloat = 1e-4
    """The actor's learning rate."""
    critic_lr: PositiveFloat = 1e-4
    """The critics' learning rate."""
    anneal: bool = True
    """Let both learning rates fall linearly to 0 over the run."""
    discount: Share = 0.99
    """γ, by which a reward shrinks for each step that it lies ahead."""
    target_rate: Share = 0.005
    """How far the target networks move towards the trained ones at a time."""
    target_every: PositiveInt = 2
    """Gradient steps between those moves."""
    temperature: PositiveFloat = 0.1
    """SAC's first temperature, or soft Q-learning's fixed one."""
    absorbing: bool = True
    """SQIL's demos go on earning once they end. If false, undoing progress earns more than finishing."""
    noise: NonNegativeFloat = 0.2
    """DDPG's exploration noise."""
    random_actions: Share = 0.3
    """The share of DDPG's actions that are drawn at random."""
    relabel: Share = 0.8
    """The share of GoalGAIL's samples that get a later state as their goal."""
    imitation_weight: NonNegativeFloat = 0.1
    """The weight of log D in GoalGAIL's reward."""


@settings
class Recipe:
    """Every setting of a run. A method reads the sections that concern it. The defaults are `gpil-plus`."""

    steps: PositiveInt = 500_000
    """Environment steps, exploration included."""
    reduced_physics: bool = True
    """Train on cheaper physics where a task has them. Evaluation never does."""
    eval_episodes: PositiveInt = 200
    """Fresh episodes on which the final policy is evaluated."""
    eval_envs: PositiveInt | None = None
    """How many environments share those episodes. By default as many as suit the task."""
    reward: str = "proximity"
    """The reward model of `gpil` and `gpil-plus`: a name in `gpil_models.config.REWARDS`."""
    learner: str = "ppo"
    """What learns from a reward model: a name in `LEARNERS`."""
    backbone: str = "none"
    """The pretrained network that reads cameras: a name on the Hugging Face hub, a folder, or `none`.
    Unless this is set, `gpil-plus` takes a ResNet-18 wherever it fits the support reward to cameras."""
    policy_sees: Literal["demos", "states"] = "demos"
    """What the policy observes: whatever the demos hold, or the simulator's states though they are videos."""
    pretrain_epochs: NonNegativeInt = 5
    """Passes of the reward model over the demos before the simulator is used."""
    pretrain_updates: NonNegativeInt = 600
    """Pretraining adds epochs until it has taken this many steps, which matters for small datasets."""
    expert_action_scale: bool = False
    """Scale the policy's outputs by the expert's actions. Only for methods that are given them."""
    demos: DemoConfig = field(default_factory=DemoConfig)
    proximity: ProximityConfig = field(default_factory=ProximityConfig)
    online: OnlineConfig = field(default_factory=OnlineConfig)
    discriminator: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    ppo: PpoConfig = field(default_factory=PpoConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
    td3: Td3Config = field(default_factory=Td3Config)
    flow: FlowConfig = field(default_factory=FlowConfig)
    bc: BcConfig = field(default_factory=BcConfig)
    off_policy: OffPolicyConfig = field(default_factory=OffPolicyConfig)

    @property
    def replays(self) -> bool:
        """Whether its learner keeps a replay buffer, and plays as the `td3` settings say."""
        return self.learner in ("td3", "flow")


# name: module:Class. A learner is a `RolloutSource` with a `policy` and a `from_recipe`, as `Learner` is.
LEARNERS = {
    "ppo": "gpil_rl.algorithms.on_policy:Learner",
    "td3": "gpil_rl.algorithms.td3_learner:Td3Learner",
    "flow": "gpil_rl.algorithms.flow_learner:FlowLearner",
}
MethodName = Literal["gpil-plus", "gpil", "bc", "bco", "gail", "gaifo", "gaifo-s", "sqil", "goal-gail"]


def as_assignments(value: Any) -> Any:
    """From Python, arguments may come as a dict."""
    return (json.dumps(value),) if isinstance(value, dict) else value


@settings
class TrainConfig:
    """Learn a reward and a policy from demonstrations, evaluate the policy, and write a run folder."""

    task: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TASK")]
    """navigation, maze2d, ant-reach, fetch-pick, fetch-push, hand-rotate, metaworld/NAME, robosuite/NAME,
    or a Gymnasium id with --dataset. module:Id imports your module first."""
    method: MethodName = "gpil-plus"
    """gpil-plus is this toolkit's recipe, gpil the paper's, and the rest are the paper's baselines."""
    coverage: float | None = None
    """Navigation and Maze2D: the share of starts and goals that the demos cover (1, 0.75, 0.5, 0.25)."""
    noise: float | None = None
    """Other tasks: how widely the learner's resets scatter (Fetch 1 to 2, Ant 0 to 0.05, Hand 0 to 0.5)."""
    dataset: str | None = None
    """A Minari id. By default the task's standard dataset, which is built if it is missing."""
    env_kwargs: Annotated[tuple[str, ...], BeforeValidator(as_assignments)] = ()
    """Arguments for the environment, such as obs_type=state, or one JSON object."""
    max_episode_steps: PositiveInt | None = None
    """A time limit in place of the task's own."""
    success_signal: Annotated[bool | None, tyro.conf.DisallowNone] = None
    """Whether training may know of success. By default on, except in Maze2D, Ant and tasks with no flag."""
    steps: PositiveInt | None = None
    """Environment steps, exploration included. By default the preset's."""
    seed: NonNegativeInt = 0
    """Seeds the networks, the simulator and the sampling."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint. With a larger --steps, extend it."""
    reward: Path | None = None
    """Start from the reward in this folder, which was pretrained, fine-tuned or learned in a run."""
    policy: Path | None = None
    """Start from the policy in this folder."""
    eval_every: PositiveInt | None = None
    """Evaluate after every so many steps, into metrics.csv."""
    patience: PositiveInt | None = None
    """Stop once the run's own estimate of its success has been level for so many evaluations."""
    ablation: tuple[str, ...] = ()
    """Named changes to the preset, such as untrained. `gpil recipe` lists them."""
    set: tuple[str, ...] = ()
    """Changes to single settings, such as ppo.lr=1e-3. `gpil recipe` lists them."""
    threads: PositiveInt | None = None
    """Cores to use. By default all, up to 8."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes CUDA, where there is one, for convolutional encoders."""
    video: bool = True
    """Record the final policy, where rendering works."""
    archive: bool = False
    """Keep every rollout in the run folder's rollouts.zarr, for `gpil finetune`."""
    checkpoint_seconds: NonNegativeFloat = 30.0
    """How often to save a checkpoint."""
    keep_checkpoint: bool = True
    """Keep the last checkpoint of a finished run, so that it can be extended."""
