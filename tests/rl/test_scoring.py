import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from own_envs import tenth, write_walks

from gpil_data import GpilError, build_dataset
from gpil_data.tasks.maze2d import WALLS
from gpil_data.tasks.navigation import GOAL, PLAYER
from gpil_models import save_reward
from gpil_rl.cli import main
from gpil_rl.maps import proximity_map


def score(*arguments):
    assert main(["score", "reward", *arguments, "--out", "scores"]) == 0
    return json.loads(Path("scores/score.json").read_text())


def pretrain(dataset_id, updates):
    assert main(["pretrain", dataset_id, "--out", "reward", "--set", f"pretrain_updates={updates}"]) == 0


def test_scores_of_a_known_reward(capsys):
    save_reward(tenth(), "reward")
    scores = score(write_walks(paths=[(1, 0, 2, 3)]), "--failures", write_walks("bad-v0", paths=[(0, 1)]))
    assert (scores["value_order_correlation"], scores["gap"]) == pytest.approx((0.8, 0.2))
    assert scores["held_out"] is None
    assert "0.200 (successful 0.300, failed 0.100)" in capsys.readouterr().out
    assert {path.name for path in Path("scores").iterdir()} == {"score.json", "proximity.png"}


def test_training_episodes_never_pass_for_held_out_ones(capsys, minari_root):
    pretrain(write_walks(), 60)
    assert score("walks-v0")["held_out"] is False
    assert "NOT held out" in capsys.readouterr().out

    # The first is a training demo with a tail, and the last a failure.
    write_walks("mixed-v0", paths=[(0, 1, 2, 3, 4), (0, 2, 3), (0, 1, 0)], marked=True)
    scores = score("mixed-v0")
    assert [scores[name] for name in ("held_out", "left_out", "successes", "failures")] == [True, 1, 1, 1]
    assert scores["value_order_correlation"] == pytest.approx(1) and scores["gap"] > 0.4

    shutil.rmtree(minari_root / "walks-v0")
    assert score("mixed-v0")["held_out"] is None


def test_another_shape_is_refused_with_both_shapes(capsys):
    save_reward(tenth(), "reward")
    assert main(["score", "reward", write_walks(kind="dict")]) == 1
    assert "more/odd: Discrete(2), but the reward's are (1,)" in capsys.readouterr().err


def test_a_maze_gets_its_map_in_the_rewards_folder():
    info = build_dataset("navigation", episodes=8, dataset_id="lab/rooms-v0")
    pretrain(info.id, 1)
    assert main(["score", "reward", info.id]) == 0
    assert Path("reward/scores/lab.rooms-v0/map.png").read_bytes().startswith(b"\x89PNG")


def nearness(obs):
    if obs.ndim == 2:
        return -np.linalg.norm(obs[:, :2] - obs[:, 4:], axis=1)
    player, goal = (
        np.array(np.divmod(obs[:, each].reshape(len(obs), -1).argmax(1), 19)) for each in (PLAYER, GOAL)
    )
    return -np.abs(player - goal).sum(axis=0) * obs[:, GOAL].any(axis=(1, 2))


@pytest.mark.parametrize("task", ["navigation", "maze2d"])
def test_a_map_of_true_nearness_peaks_at_each_star(task):
    figure = proximity_map(SimpleNamespace(proximity=nearness, uncertainty=nearness), task)
    for axes in figure.axes[:3]:
        picture = axes.images[0].get_array()
        assert np.unravel_index(picture.argmax(), picture.shape)[::-1] == tuple(axes.lines[0].get_xydata()[0])
        assert task != "maze2d" or np.array_equal(picture.mask[::8, ::8], WALLS)


def test_other_tasks_have_no_map():
    with pytest.raises(GpilError, match="not for fetch-pick"):
        proximity_map(tenth(), "fetch-pick")
