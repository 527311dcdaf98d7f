"""Stock Minari recordings without success marks give the same demos when trained on and when imported."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from gpil_data import GpilError, import_dataset, load_demos

STOCK, NEW = "lab/stock-v0", "lab/new-v0"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def record(rewards, endings, rows=None, flags=None):
    """`endings` has T for an episode that terminates, and - for one that times out."""
    buffers = []
    for index, (paid, ending) in enumerate(zip(rewards, endings, strict=True)):
        last = np.arange(len(paid)) == len(paid) - 1
        states = np.array(rows[index] if rows else 10 * index + np.arange(len(paid) + 1), float)[:, None]
        buffers.append(
            EpisodeBuffer(
                observations=states,
                actions=states[: len(paid)] + 0.5,
                rewards=np.array(paid, float),
                terminations=last & (ending == "T"),
                truncations=last & (ending != "T"),
                infos={"success": np.array(flags[index])} if flags and flags[index] else {},
            )
        )
    box = gym.spaces.Box(-99, 99, (1,), float)
    minari.create_dataset_from_buffers(STOCK, buffers, observation_space=box, action_space=box)


def learned():
    import_dataset(STOCK, NEW)
    direct, imported = load_demos(STOCK, actions=True), load_demos(NEW, actions=True)
    np.testing.assert_array_equal(direct.rows, imported.rows)
    np.testing.assert_array_equal(direct.actions, imported.actions)
    np.testing.assert_array_equal(direct.actions, direct.rows[direct.starts] + 0.5)
    return direct.rows[direct.steps_left == 0, 0].tolist(), direct.lengths.tolist()


# The rewards and endings, then each demo's goal and its steps.
CLEAR = {
    "paid at the goal": ([[0, 0, 0], [0, 0.7], [0, 0, 0.4]], "-TT", [12, 23], [2, 3]),
    "crashes terminate too": ([[-1, -50], [-1, -1, 9], [-1, -1, -1]], "TT-", [13], [3]),
    "only crashes cost": ([[0, -1], [0, 0, 0], [0, 0, 0]], "T--", [13, 23], [3, 3]),
    "waits at the goal": ([[-1, 0, 0, 0], [-1] * 4, [-1, -1, 0, 0]], "---", [2, 23], [2, 3]),
    "every step costs": ([[-1] * 4, [-1] * 2, [-1] * 4], "-T-", [12], [2]),
    "distance": ([[-3, -2, -0.1], [-4, -1, -2], [-5, -6, -7]], "T--", [3], [3]),
    "no rewards": ([[0] * 2, [0] * 4, [0] * 3], "T-T", [2, 23], [2, 3]),
    "nothing differs": ([[-3, -2.5], [-4, -1.5]], "--", [2, 12], [2, 2]),
}


@pytest.mark.parametrize("name", CLEAR)
def test_rewards_and_endings_show_the_successes(name):
    rewards, endings, *expected = CLEAR[name]
    record(rewards, endings)
    assert list(learned()) == expected


UNCLEAR = {
    "2 of 3 episodes end with terminations": ([[1] * 2, [1] * 4, [1] * 3], "T-T"),
    "1 of 3 episodes end with terminations": ([[0] * 2, [0] * 4, [0] * 4], "T--"),
    "1 of 2 episodes end with terminations": ([[1.2, 1.4], [1.1, 1.6, 1.3]], "T-"),
    "again and again": ([[0, 1, 0, 1], [0, 1, 0, 0, 1]], "--"),
    "--success rewards=2": ([[0, 0, 1, 1, 2, 2], [0, 0, 0, 1, 1, 1]], "--"),
}


@pytest.mark.parametrize("message", UNCLEAR)
def test_what_may_mean_either_is_asked_about(message):
    rewards, endings = UNCLEAR[message]
    record(rewards, endings)
    for use in (lambda: load_demos(STOCK), lambda: import_dataset(STOCK, NEW)):
        with pytest.raises(GpilError, match=message):
            use()
    assert import_dataset(STOCK, NEW, success="none").info.episodes == len(rewards)


def test_a_value_names_the_goal():
    record(*UNCLEAR["--success rewards=2"])
    import_dataset(STOCK, NEW, success="rewards=2")
    assert load_demos(NEW).lengths.tolist() == [5]


def test_what_an_episode_carries_over_from_the_last_is_removed():
    rows, flags = [[1, 2, 3], [3, 4, 5, 6], [7, 8, 9]], [[0, 0, 1], [1, 0, 0, 1], [1, 0, 1]]
    record([[0] * (len(row) - 1) for row in rows], "---", rows, flags)
    assert learned() == ([3, 6, 9], [2, 2, 2])


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("episode 1 .* 2 observations for 2 steps", {"rows": [[1, 2, 3], [4, 5]]}),
        ("not all 0 or 1", {"flags": [[0, 0.2, 0.3], [0, 0.5, 1]]}),
        ("episode 0 has no", {"flags": [None, [0, 0, 1]]}),
    ],
)
def test_broken_recordings_are_named(message, arguments):
    record([[0, 0], [0, 0]], "TT", **arguments)
    for use in (lambda: load_demos(STOCK), lambda: import_dataset(STOCK, NEW)):
        with pytest.raises(GpilError, match=message):
            use()
