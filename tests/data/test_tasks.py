"""Contracts that all six tasks keep, and each against its stock counterpart."""

import os
import subprocess
import sys
from ctypes.util import find_library

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from threadpoolctl import threadpool_limits

from gpil_data import TASKS, GpilError, make_task
from gpil_data.robotics import register_robotics
from gpil_data.tasks import GYM_IDS, maze2d, navigation, task_class
from gpil_data.tasks.recording import expert_batch

every_task = pytest.mark.parametrize("task", TASKS)


def play(env, steps, seed):
    env.action_space.seed(seed)
    seen = [env.reset(seed=seed)[0]]
    return np.stack(seen + [env.step(env.action_space.sample())[0] for _ in range(steps)])


@every_task
@pytest.mark.parametrize("reduced", [False, True])
def test_a_seed_repeats_its_episodes_whatever_ran_before(task, reduced):
    used, fresh = (make_task(task, 2, reduced=reduced, max_episode_steps=4) for _ in range(2))
    other = play(used, 7, seed=1)
    assert np.array_equal(play(used, 7, seed=0), expected := play(fresh, 7, seed=0))
    assert not np.array_equal(other, expected)


@every_task
def test_saved_state_gives_the_same_future(task):
    env, twin = (make_task(task, 2, reduced=True, max_episode_steps=5) for _ in range(2))
    play(env, 3, seed=0)
    twin.reset(seed=9)
    twin.load_state_dict(env.state_dict())
    for _ in range(5):
        actions = env.action_space.sample()
        assert np.array_equal(env.step(actions)[0], twin.step(actions)[0])


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("gym_id", GYM_IDS)
def test_registered_environments_keep_gymnasiums_contract(gym_id):
    check_env(gym.make(gym_id).unwrapped, skip_render_check=True)
    single, batch = gym.make(gym_id), gym.make_vec(gym_id, 1)
    assert np.array_equal(single.reset(seed=3)[0], batch.reset(seed=3)[0][0])


@every_task
def test_autoreset_modes_agree_on_the_final_observation(task):
    ends = {}
    for mode in ("NextStep", "SameStep", "Disabled"):
        env = make_task(task, 2, max_episode_steps=2, end_on_success=False, autoreset_mode=mode)
        env.reset(seed=0)
        for _ in range(2):
            obs, _, _, truncated, info = env.step(np.zeros_like(env.action_space.sample()))
        assert truncated.all()
        ends[mode] = info.get("final_obs", obs)
    assert np.array_equal(ends["NextStep"], ends["SameStep"])
    assert np.array_equal(ends["NextStep"], ends["Disabled"])


@pytest.mark.parametrize(
    ("task", "share", "shortest", "longest"),
    [
        ("navigation", 0.98, 10, 18),
        ("maze2d", 0.98, 120, 220),
        ("fetch-pick", 0.98, 28, 38),
        ("fetch-push", 0.98, 23, 33),
        ("ant-reach", 0.9, 18, 32),
        ("hand-rotate", 0.9, 7, 13),
    ],
)
def test_experts_succeed_with_demos_about_as_long_as_the_papers(task, share, shortest, longest):
    episodes = expert_batch(make_task(task, 60, autoreset_mode="Disabled"), np.random.default_rng(0))
    solved = [episode.steps for episode in episodes if episode]
    assert len(solved) >= share * len(episodes)
    assert shortest <= np.mean(solved) <= longest


@pytest.mark.parametrize("task", ["fetch-pick", "fetch-push"])
@pytest.mark.parametrize("noise", [1.0, 2.0])
def test_fetch_resets_fill_the_papers_boxes(task, noise):
    env = make_task(task, 300, noise=noise)
    block, goal = (xy - env.origin[:2] for xy in env.start_and_goal(env.reset(seed=0)[0]))
    for offsets in (block, goal * [1, -1]):
        np.testing.assert_allclose(offsets.min(axis=0), [-0.05 * noise, 0.1], atol=0.004)
        np.testing.assert_allclose(offsets.max(axis=0), [0.05 * noise, 0.1 + 0.04 * noise], atol=0.004)


def test_the_ants_goal_scatters_with_its_noise():
    def distances(noise):
        env = make_task("ant-reach", 50, noise=noise)
        env.reset(seed=0)
        return np.linalg.norm(env.goal, axis=1)

    assert np.ptp(distances(0.0)) < 1e-6 and 0.05 < np.ptp(distances(0.05)) < 0.15


@every_task
def test_bad_levels_and_actions_are_refused(task):
    with pytest.raises(GpilError, match="varies by"):
        make_task(task, **({"noise": 1.0} if task_class(task).coverages else {"coverage": 0.5}))
    env = make_task(task, 2)
    env.reset(seed=0)
    with pytest.raises(GpilError, match="shape"):
        env.step(env.action_space.sample()[:1])
    with pytest.raises(GpilError, match="NaN"):
        env.step(np.full(env.action_space.shape, np.nan))


@pytest.mark.skipif(not find_library("EGL"), reason="needs a headless OpenGL")
def test_every_task_draws_a_picture_that_follows_its_state():
    program = """
import gpil_data
for task in gpil_data.TASKS:
    env = gpil_data.make_task(task, 2)
    env.reset(seed=0)
    first, second = env.draw(0, 64), env.draw(1, 64)
    assert first.shape == (64, 64, 3) and (first != second).any(), task
    env.close()
"""
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "MUJOCO_GL": "egl"}, check=True)


def test_importing_the_tasks_does_not_load_torch():
    program = "import sys, gpil_data; gpil_data.make_task('maze2d'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_navigation_follows_minigrid():
    stock, ours = gym.make("minigrid:MiniGrid-FourRooms-v0").unwrapped, make_task("navigation", 1)
    rng, doors, arrivals = np.random.default_rng(0), set(), 0
    for seed in range(80):
        stock.reset(seed=seed)
        ours.reset(seed=seed)
        kinds = stock.grid.encode()[..., 0]
        doors |= set(map(tuple, np.argwhere(navigation.CLOSED_ROOMS & (kinds != 2))))
        ours.walls[0], ours.goal[0], ours.player[0] = kinds == 2, np.argwhere(kinds == 8)[0], stock.agent_pos
        expert = ours.expert(rng)
        for _ in range(30):
            action = expert(None)[0] if rng.random() < 0.6 else rng.integers(4)
            stock.agent_dir = action
            arrived = stock.step(stock.actions.forward)[2]
            obs, _, terminated, _, _ = ours.step([action])
            assert obs[0, navigation.PLAYER, *stock.agent_pos] == 1
            assert terminated[0] == arrived
            if arrived:
                arrivals += 1
                break
    many = make_task("navigation", 500)
    many.reset(seed=0)
    assert doors == set(map(tuple, np.argwhere(navigation.CLOSED_ROOMS & ~many.walls.all(axis=0))))
    assert arrivals > 20


def test_maze_follows_point_maze():
    register_robotics()
    stock, ours = gym.make("PointMaze_Medium-v3").unwrapped, make_task("maze2d", 1)
    assert np.array_equal(stock.maze.maze_map, maze2d.WALLS)
    stock.reset(seed=0)
    ours.reset(seed=0)

    def as_xy(row_column):
        return np.array([row_column[1], -row_column[0]])

    stock.point_env.set_state(as_xy(ours.qpos[0] - 3.3), as_xy(ours.qvel[0]))
    touched = 0
    for action in np.random.default_rng(0).uniform(-1, 1, (8, 2)).repeat(40, axis=0):
        theirs, obs = stock.step(as_xy(action))[0]["observation"], ours.step(action[None])[0][0]
        np.testing.assert_allclose(theirs, [*as_xy(obs[:2] - 3.3), *as_xy(obs[2:4])], atol=1e-4)
        touched += stock.point_env.data.ncon
    assert touched


@pytest.mark.parametrize(("task", "name"), [("fetch-pick", "FetchPickAndPlace"), ("fetch-push", "FetchPush")])
def test_fetch_follows_gymnasium_robotics(task, name):
    import mujoco

    register_robotics()
    stock, ours = gym.make(f"{name}-v4").unwrapped, make_task(task, 1)
    stock.reset(seed=0)
    obs, rng = ours.reset(seed=0)[0], np.random.default_rng(0)
    stock.data.joint("object0:joint").qpos[:2], stock.goal = ours.block[0, :2], ours.goal[0].copy()
    mujoco.mj_forward(stock.model, stock.data)
    expert, success = ours.expert(rng), False
    while not success:
        action = expert(obs)
        obs, _, terminated, truncated, _ = ours.step(action)
        theirs, _, _, _, info = stock.step(np.append(action, 0)[:4])
        np.testing.assert_allclose(obs[0, :13], theirs["observation"][:13], atol=1e-5)
        success = terminated[0]
        assert success == info["is_success"]
        assert not truncated[0]


def test_hand_follows_gymnasium_robotics():
    import mujoco

    register_robotics()
    stock, ours = gym.make("HandManipulateBlockRotateZ-v1").unwrapped, make_task("hand-rotate", 1)
    stock.reset(seed=0)
    obs = ours.reset(seed=0)[0]
    stock.data.qpos[:31], stock.data.qvel[:30] = ours.qpos[0], ours.qvel[0]
    mujoco.mj_forward(stock.model, stock.data)
    expert = ours.expert(np.random.default_rng(0))
    for _ in range(4):
        action = expert(obs)
        obs = ours.step(action)[0]
        np.testing.assert_allclose(obs[0, :61], stock.step(action[0])[0]["observation"], atol=2e-3)


@pytest.mark.parametrize("task", ["ant-reach", "hand-rotate"])
def test_a_trained_expert_acts_the_same_on_any_number_of_cores(task):
    env, rng = make_task(task), np.random.default_rng(0)
    expert, obs = env.expert(rng), rng.normal(0, 0.3, (250, *env.single_observation_space.shape))
    with threadpool_limits(1):
        alone = expert(obs.astype(np.float32))
    with threadpool_limits(2):
        np.testing.assert_array_equal(expert(obs.astype(np.float32)), alone)
