"""The learner for many long demos."""

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy
from own_envs import NAMES, Walk
from tiny import TD3, after_rounds, command, ctrl_c, outcome

from gpil_data import import_arrays
from gpil_data.layout import Layout
from gpil_models.nets.flow import Flow
from gpil_rl import TrainConfig, export_onnx, load_policy, train
from gpil_rl.algorithms.chunk_policy import ChunkPolicy
from gpil_rl.algorithms.policy import PolicySpec
from gpil_rl.cli import main
from gpil_rl.config import FlowConfig, PolicyConfig
from gpil_rl.envs.spaces import Actions
from gpil_rl.workflows.plan import make_plan

SMALL = ("learner=flow", "flow.width=32", "flow.chunk=3", "flow.executed=2", "flow.batch_size=64")


def test_a_flow_draws_both_modes_and_not_their_mean():
    torch.manual_seed(0)
    flow, context = Flow(1, 1, 32), torch.zeros(128, 1)
    optimizer = torch.optim.Adam(flow.parameters(), 5e-3)
    for _ in range(250):
        optimizer.zero_grad()
        flow.loss(context, torch.randint(2, (128, 1)) * 4.0 - 2).backward()
        optimizer.step()
    drawn = flow.sample(context, torch.randn(128, 1)).detach()
    assert (drawn.abs() > 1).float().mean() > 0.8 and 0.3 < (drawn > 0).float().mean() < 0.7


@pytest.fixture
def turning():
    """A policy for demos whose first column grows and whose second is an angle."""
    times = torch.arange(200.0)
    rows = torch.column_stack([times / 100, times / 10 % (2 * np.pi)])
    layout, actions = Layout.of(gym.spaces.Box(-9, 9, (2,))), Actions.of(gym.spaces.Box(-1, 1, (1,)))
    config = FlowConfig(chunk=4, executed=3, width=8)
    policy = ChunkPolicy(PolicySpec(layout, actions, PolicyConfig(scaling="whitened"), flow=config))
    policy.whitener.calibrate(rows, rows)
    policy.calibrate([rows], torch.rand(200, 4, 1) / 10)
    policy.stride.fill_(1)
    return policy


def test_a_column_that_wraps_is_read_as_an_angle(turning):
    assert turning.frequency.tolist() == pytest.approx([0, 1], abs=0.02)


def test_a_chunk_is_played_out_unless_the_state_jumps(turning):
    rows = np.zeros((2, 2), np.float32)
    turning.act(rows)
    planned = turning.planned.clone()
    second = turning.act(rows + np.float32([[0.01, 0], [2, 0]]))
    assert second[0] == planned[0, 1].numpy() and second[1] != planned[1, 1].numpy()
    assert turning.taken.tolist() == [2, 1]


@pytest.mark.parametrize("change", [None, toy.misleading])
def test_it_learns_what_the_demos_show(point, change):
    dataset = toy.write_demos("toy/demos-v0", change or (lambda episode: episode))
    changes = (*SMALL, "td3.random_steps=400", "td3.first_inverse_updates=20", "pretrain_updates=1")
    changes += ("flow.clone_updates=400", "flow.updates_per_step=0", "eval_episodes=50")
    options = {"steps": 3200, "success_signal": False, "threads": 1, "video": False}
    result = train(TrainConfig(task=point, dataset=dataset, set=changes, **options))
    assert result["success_rate"] <= 0.3 if change else result["success_rate"] >= 0.8


def test_a_run_resumes_starts_another_and_is_exported(point):
    changes = (*TD3[1:], *SMALL, "flow.clone_updates=2")
    dataset = toy.write_demos("toy/good-v0")
    assert main(command(point, dataset, "whole", *changes)) == 0
    with after_rounds(3, ctrl_c):
        assert main(command(point, dataset, "parts", *changes)) == 130
    assert main(command(point, dataset, "parts", *changes, "--resume")) == 0
    assert outcome("parts") == outcome("whole")

    assert main(command(point, dataset, "next", *TD3[1:], "--policy", "whole")) == 0
    first, then = (load_policy(name).policy for name in ("whole", "next"))
    assert torch.equal(first.baseline, then.baseline) and then.spec.flow.chunk == 3
    assert "output action: float32 [B, 2, 2]" in export_onnx(load_policy("whole"), "policy.onnx")


@pytest.mark.parametrize(
    ("demos", "steps", "learner"), [(100, 100, "flow"), (9, 100, "ppo"), (200, 50, "ppo")]
)
def test_many_long_demos_get_it_by_default(demos, steps, learner):
    class Slide(Walk):
        action_space = gym.spaces.Box(0, 1, ())

    name = f"Slide{next(NAMES)}-v0"
    gym.register(name, Slide, max_episode_steps=100, disable_env_checker=True)
    import_arrays(name, [np.linspace(0, 3, steps + 1, dtype=np.float32)[:, None]] * demos)
    assert make_plan(TrainConfig(task=name, dataset=name)).recipe.learner == learner
