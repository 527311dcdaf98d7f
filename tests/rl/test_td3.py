"""The learner for slow simulators, and its reward."""

import time

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy
from own_envs import NAMES, Walk
from tiny import after_rounds, ctrl_c, outcome

from gpil_data import Episode, GpilError, import_arrays
from gpil_models import load_reward
from gpil_models.data.episodic import EpisodicBuffer
from gpil_models.data.moved import MovedDemos
from gpil_models.data.pauses import without_pauses
from gpil_models.data.replay import ReplayBuffer
from gpil_models.data.rollouts import Rollout
from gpil_models.nets.whitening import Whitener
from gpil_rl import TrainConfig, load_policy, train
from gpil_rl.algorithms.td3 import returns
from gpil_rl.cli import main
from gpil_rl.workflows.plan import make_plan

SMALL = ("learner=td3", "policy.hidden=[32,32]", "proximity.hidden=[32,32]", "cloning.hidden=[16]")
BRIEF = ("td3.random_steps=400", "td3.first_inverse_updates=20", "td3.inverse_updates=1", "online.updates=3")


def test_returns_by_hand():
    rewards = torch.tensor([[0.2, 0.4], [0.8, 0.0]])
    # The first goes on to a value of 1. The second could stop at 0.8, which is more than what follows it.
    found = returns(rewards, torch.tensor([1.0, 0.1]), discount=0.5)
    torch.testing.assert_close(found, torch.tensor([0.1 + 0.1 + 0.25, 0.4 + 0 + 0.2]))


def test_the_buffer_looks_ahead_within_an_episode_only():
    places = np.float32([0, 1, 2, 10, 11])[:, None, None]
    ends = np.array([False, False, True, False, False])[:, None]
    steps = {"terminated": ends, "truncated": ends & False, "valid": ends | True, "success": ends}
    buffer = EpisodicBuffer(8)
    for _ in range(2):  # so that the ring wraps round
        buffer.add_episodes(
            Rollout(obs=places, actions=places, next_obs=places + 1, **steps), at_random=False
        )
    buffer.rescore(lambda rows: rows[:, 0] / 100, everything=False)
    scores, later, terminal = buffer.ahead(np.array([5, 7, 0]), steps=2)
    np.testing.assert_allclose(scores, [[0.01, 0.02], [1, 1], [0.11, 0.12]], rtol=1e-6)
    assert later[:, 0].tolist() == [2, 3, 12] and terminal.tolist() == [False, True, False]
    np.testing.assert_allclose(buffer.peaks(np.array([5, 0]), steps=9), [1, 0.12], rtol=1e-6)


def test_a_buffer_takes_room_only_as_it_fills():
    buffer = ReplayBuffer(100)
    buffer.add(x=np.arange(10))
    assert len(buffer.columns["x"]) < 20
    buffer.add(x=np.arange(10, 103))
    assert buffer.columns["x"].tolist() == [100, 101, 102, *range(3, 100)]


def test_a_moved_demo_ends_at_the_new_starts_goal():
    def demo(goal, steps):
        return torch.column_stack([torch.linspace(goal - 1, goal, steps), torch.full((steps,), goal)])

    episodes, whitener = [demo(1.0, 8), demo(2.0, 12), demo(3.0, 10)], Whitener(2)
    whitener.calibrate(torch.cat(episodes), torch.cat(episodes))
    demos = MovedDemos(episodes, whitener)
    index, mix = demos.draw(999, torch.tensor([[1.5, 2.5]]), np.random.default_rng(0), at_end=1)
    moved = demos.moved(demos.rows, index, mix)
    torch.testing.assert_close(moved, torch.full((999, 2), 2.5), atol=0.1, rtol=0)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_pauses_are_cut_and_a_brief_halt_is_not(unit):
    paths = [[0] * 30 + [1, 2, 2, 2, 3, 3.001, 3, 3, 3, 4] + [5] * 9, [7] * 6]
    episodes = [torch.tensor([[x * unit, 9.0] for x in path]) for path in paths]
    moving, resting = ((episode[:, 0] / unit).tolist() for episode in without_pauses(episodes))
    assert moving == pytest.approx([0, 1, 2, 2, 2, 3, 4, 5]) and len(resting) == 6


def test_features_ignore_the_units_of_columns():
    demos, play = torch.randn(2, 50, 3, generator=torch.Generator().manual_seed(0))
    plain, scaled, units = Whitener(3), Whitener(3), torch.tensor([1e-6, 1, 1e4])
    plain.calibrate(demos, play)
    scaled.calibrate((demos + 5) * units, (play + 5) * units)
    torch.testing.assert_close(scaled((play + 5) * units), plain(play), atol=1e-4, rtol=0)


def run(task, dataset, *changes, ablation=()):
    changes = (*SMALL, *BRIEF, "eval_episodes=100", *changes)
    options = {"steps": 3200, "success_signal": False, "threads": 1, "video": False, "ablation": ablation}
    return train(TrainConfig(task=task, dataset=dataset, set=changes, **options))


@pytest.mark.parametrize("trained", [True, False])
def test_the_reward_teaches_the_task_without_cloning(point, trained):
    alone = (
        "td3.clone_updates=0",
        "td3.clone_weight=0",
        "td3.updates_per_step=0.5",
        "td3.lr=2e-3",
        "td3.envs=16",
    )
    control = () if trained else ("online.updates=0",)
    result = run(
        point, toy.write_demos("toy/good-v0"), *alone, *control, ablation=() if trained else ("untrained",)
    )
    assert result["success_rate"] >= 0.8 if trained else result["success_rate"] <= 0.3
    assert ("reward_auroc" in result) == trained
    if trained:
        assert result["estimated_success"] == pytest.approx(result["success_rate"], abs=0.15)
        start, there, astray = load_reward(result["folder"]).proximity(
            [[0, 0, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0]]
        )
        assert there > 0.3 > max(start, astray)


@pytest.mark.parametrize("wait", [0, 12])
def test_inferred_actions_alone_can_be_cloned_however_long_the_demos_wait(point, wait):
    def late(episode):
        return Episode(np.concatenate([episode.observations[[0] * wait], episode.observations]))

    dataset = toy.write_demos("toy/good-v0", late, actions=False)
    result = run(point, dataset, "td3.updates_per_step=0", "td3.clone_updates=200")
    assert result["success_rate"] >= 0.8 and result["env_steps"] < 500


@pytest.mark.parametrize("push", [0, 1.5])
def test_pushed_demos_teach_the_way_back_to_their_path(point, push):
    path = np.float32([[x, 0, 1, 0] for x in np.linspace(0, 1, 11)])
    import_arrays("toy/line-v0", [path] * 3)
    changes = ("td3.updates_per_step=0", "td3.clone_updates=200", "demos.check_fit=false", "eval_episodes=1")
    policy = load_policy(run(point, "toy/line-v0", *changes, f"td3.push={push}")["folder"])
    above, below = policy(np.float32([[0.5, 0.2, 1, 0], [0.5, -0.2, 1, 0]]))[:, 1]
    assert below - above == pytest.approx(0.6 if push else 0, abs=0.2)  # a push of 1 each way, times 0.3


def test_ctrl_c_and_resume_change_nothing(point):
    changes = [
        *SMALL,
        *BRIEF,
        "td3.clone_updates=5",
        "pretrain_updates=5",
        "eval_episodes=2",
        "td3.buffer=300",
    ]
    args = ["train", point, "--dataset", toy.write_demos("toy/good-v0"), "--steps", "500", "--no-video"]
    assert main([*args, "--out", "whole", "--set", *changes]) == 0
    with after_rounds(3, ctrl_c):
        assert main([*args, "--out", "parts", "--set", *changes]) == 130
    assert main([*args, "--out", "parts", "--resume", "--set", *changes]) == 0
    assert outcome("parts") == outcome("whole")


def test_only_a_slow_simulator_gets_td3_by_default():
    class Slide(Walk):
        action_space = gym.spaces.Box(0, 1, ())

        def step(self, action):
            if self.quirk:
                time.sleep(self.quirk)
            return super().step(action)

    def recipe(seconds, **options):
        name = f"Slide{next(NAMES)}-v0"
        gym.register(name, lambda: Slide(quirk=seconds), max_episode_steps=5, disable_env_checker=True)
        import_arrays(name, [np.float32([[0], [1], [2], [3]])])
        found = make_plan(TrainConfig(task=name, dataset=name, **options)).recipe
        return found.learner, found.reward, found.steps

    assert recipe(0.001) == ("td3", "support", 100_000)
    assert recipe(0) == recipe(0.001, set=("ppo.lr=1e-4",)) == ("ppo", "proximity", 500_000)


def test_discrete_actions_are_refused():
    with pytest.raises(GpilError, match="bounded, continuous actions"):
        train(TrainConfig(task="navigation", set=("learner=td3",)))
