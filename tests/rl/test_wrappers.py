import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from own_envs import MODES, Walk, register, tenth, walks

from gpil_data import GpilError, make_task
from gpil_data.layout import Layout
from gpil_models import ProximityEnsemble, save_reward
from gpil_models.data.demos import DemoProfile
from gpil_rl import ProximityReward, VectorProximityReward


@pytest.mark.parametrize("options", [{}, {"kind": "dict"}, {"quirk": "reuses its buffer"}])
def test_the_reward_is_the_change_in_proximity(options):
    env = ProximityReward(Walk(ends_at=2, **options), tenth(options.get("kind", "box")))
    for _ in range(2):
        env.reset()
        _, rewards, terminated, _, infos = zip(*(env.step(action) for action in (1, 0, 1)), strict=True)
        assert rewards == pytest.approx([0.1, 0, 0.1], abs=1e-6)
        assert terminated == (False, False, True)
        assert infos[0] == {"is_success": False, "task_reward": -1}


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_a_saved_reward_makes_an_environment_that_gymnasium_accepts():
    save_reward(tenth(), "reward")
    env = ProximityReward(gym.make(register()), "reward")
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    again.reset()
    assert again.step(1)[1] == pytest.approx(0.1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["box", "dict"])
def test_no_reward_spans_a_reset(mode, kind):
    env, earned = VectorProximityReward(walks(2, mode, kind=kind, ends_at=2), tenth(kind)), []
    env.reset(seed=0)
    for _ in range(6):
        _, rewards, terminated, truncated, info = env.step(np.array([1, 0]))
        earned.append(rewards)
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    walker = [0.1, 0.1, 0] * 2 if mode is AutoresetMode.NEXT_STEP else [0.1] * 6
    np.testing.assert_allclose(np.transpose(earned), [walker, [0] * 6], atol=1e-6)
    assert info["task_reward"].tolist() == ([0, 0] if mode is AutoresetMode.NEXT_STEP else [-1, -1])


def test_a_reset_by_hand_takes_the_place_of_the_resetting_step():
    env = VectorProximityReward(walks(2, AutoresetMode.NEXT_STEP, ends_at=1), tenth())
    env.reset(seed=0)
    env.step(np.array([1, 1]))
    env.reset(options={"reset_mask": np.array([True, False])})
    assert env.step(np.array([1, 1]))[1] == pytest.approx([0.1, 0])


def test_a_native_vector_environment_is_scored_on_its_batch_of_final_observations():
    envs = [
        make_task("maze2d", 3, max_episode_steps=1, autoreset_mode=mode) for mode in ("SameStep", "Disabled")
    ]
    model = ProximityEnsemble(
        DemoProfile(Layout.of(envs[0].single_observation_space), None, 3.0, 3), {"form": "difference"}
    )
    model.estimate = lambda rows: np.column_stack([rows[:, 0], np.zeros(len(rows))])
    wrapped, actions = VectorProximityReward(envs[0], model), np.ones((3, 2))
    wrapped.reset(seed=0)
    first, last = envs[1].reset(seed=0)[0], envs[1].step(actions)[0]
    obs, rewards, *_ = wrapped.step(actions)
    np.testing.assert_allclose(rewards, model.reward(first, last))
    assert not np.allclose(rewards, model.reward(first, obs))


def test_the_wrong_environment_is_refused():
    with pytest.raises(GpilError, match=r"observations are \(3,\), but the reward's are \(1,\)"):
        ProximityReward(gym.make("Pendulum-v1"), tenth())
    with pytest.raises(GpilError, match="wrap it in VectorProximityReward"):
        ProximityReward(walks(2, AutoresetMode.NEXT_STEP), tenth())
    with pytest.raises(GpilError, match="wrap single ones in ProximityReward"):
        VectorProximityReward(Walk(), tenth())
