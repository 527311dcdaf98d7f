import gymnasium as gym
import numpy as np
import pytest

from gpil_data import GpilError, build_dataset, load_demos, make_task
from gpil_data.layout import VIEW_RADIUS, Layout


def test_a_dict_packs_in_key_order_with_indices_one_hot():
    space = gym.spaces.Dict(b=gym.spaces.Discrete(3, start=1), a=gym.spaces.Box(-9, 9, (2,)))
    rows = Layout.of(space).pack({"b": np.array([3, 1]), "a": np.array([[5, 6], [7, 8]])})
    assert rows.tolist() == [[5, 6, 0, 0, 1], [7, 8, 1, 0, 0]]


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (gym.spaces.Box(0, 1, (4, 19, 19), np.uint8), "grid"),
        (gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), "image"),
        (gym.spaces.Box(0, 255, (3, 32, 32), np.uint8), "image"),
        (gym.spaces.Box(-1, 1, (3, 4)), "vector"),
    ],
)
def test_each_kind_of_array_is_recognised(space, kind):
    assert [part.kind for part in Layout.of(space).parts] == [kind]


def test_a_wrong_shape_names_both():
    with pytest.raises(GpilError, match=r"\(3,\).*\(5, 2\)"):
        Layout.of(gym.spaces.Box(-1, 1, (3,))).pack(np.zeros((5, 2)))


def test_entities_are_found_from_the_demos_alone():
    layout = load_demos(build_dataset("navigation", episodes=10).id).with_entities().layout
    env = make_task("navigation", 20)
    rows = layout.pack(env.reset(seed=0)[0])
    assert np.array_equal(rows[:, :4], np.hstack([env.player, env.goal]))
    views = rows[:, 4:].reshape(20, 2 * VIEW_RADIUS + 1, -1)
    x, y = env.player.T
    assert np.array_equal(views[:, VIEW_RADIUS + 1, VIEW_RADIUS], env.walls[np.arange(20), x + 1, y])
