"""Judging a pile against itself, and reading events off a curve."""

import numpy as np
import pytest
from carrying import STEPS, carries, filmed

from gpil_data import Episode
from gpil_data.layout import Layout, Part
from gpil_models.labelling import progress
from gpil_models.labelling.events import find_events
from gpil_models.labelling.groups import second_group, usual_limit
from gpil_models.labelling.pile import Curves, judged, label_pile
from gpil_models.labelling.views import moving_span, record


def layout_of(rows):
    kind = "image" if rows.ndim > 2 else "vector"
    return Layout((Part((), kind, rows.shape[1:], dtype=str(rows.dtype)),))


def labelled(episodes):
    return label_pile([record(Episode(rows), layout_of(rows), None) for rows in episodes])


def failures(labels):
    return [index for index, label in enumerate(labels) if label.verdict == "failure"]


@pytest.mark.parametrize("bad", [("miss", "drop", "wrong") * 3, ("miss",) * 9, ("wrong",), ()])
def test_near_misses_are_found_and_nothing_else_is(bad):
    labels = labelled(carries(bad=bad))
    assert failures(labels) == list(range(len(bad)))
    scores = [label.score for label in labels]
    assert max(scores[: len(bad)], default=0) < min(scores[len(bad) :])
    for kind, label in zip((*bad, *["ok"] * 21), labels, strict=True):
        if kind == "ok":
            np.testing.assert_allclose(label.curves.progress, np.linspace(0, 1, STEPS + 1), atol=0.15)
        else:
            assert label.curves.progress[-1] < {"miss": 0.5, "drop": 0.8, "wrong": 0.9}[kind]


def test_units_origins_and_idle_columns_change_no_verdict():
    rng = np.random.default_rng(0)
    scales, origins = 10.0 ** np.array([-6, 0, 3, 0, 1, 5]), np.array([0, 5e8, 0, -3, 0, 0])
    episodes = [np.c_[rows * scales + origins, rng.normal(size=(31, 2)), [0.1] * 31] for rows in carries()]
    assert failures(labelled(episodes)) == list(range(9))


def test_near_misses_are_found_in_video():
    labels = labelled([filmed(rows) for rows in carries(good=40, bad=("miss", "drop") * 2)])
    assert failures(labels) == [0, 1, 2, 3]


def test_a_hand_that_comes_to_rest_anywhere_is_no_failure():
    rng, episodes = np.random.default_rng(0), carries(good=30, bad=())
    for index, rows in enumerate(episodes):
        rest = np.tile(rows[-1], (2, 1))
        rest[:, :2] = rng.normal(0, 0.3, 2)
        episodes[index] = np.concatenate([rows, rest])
    assert failures(labelled(episodes)) == []


def test_progress_rises_where_a_task_ends_as_it_starts():
    rng = np.random.default_rng(0)
    there_and_back = np.r_[np.linspace(0, 1, 16), np.linspace(1, 0, 16)[1:]][:, None]
    for label in labelled([there_and_back * rng.uniform(0.9, 1.1, 2) for _ in range(20)]):
        assert label.curves.progress[7] < 0.4 and label.curves.progress[23] > 0.6 and label.verdict == "keep"


def test_fumbles_are_placed_and_lower_the_score_but_are_kept():
    episodes = carries(good=30, bad=())
    episodes[0] = episodes[0][[*range(16), *[15] * 12, *range(16, 31)]]
    episodes[1] = episodes[1][[*range(25), *range(23, 11, -1), *range(13, 31)]]
    episodes[2] = episodes[2][[0] * 7 + [*range(31)] + [30] * 9]
    paused, undone, idle, *others = labels = labelled(episodes)
    assert failures(labels) == []
    np.testing.assert_allclose(paused.events.stalls, [(15, 27)], atol=2)
    np.testing.assert_allclose(undone.events.regressions, [(24, 36)], atol=2)
    assert idle.events.moving == (7, 37) and 35 <= idle.events.arrival <= 37 and not idle.events.stalls
    assert not any(each.events.stalls or each.events.regressions for each in others)
    assert max(paused.score, undone.score) < min(each.score for each in others)


def test_no_network_trains_on_the_episodes_that_it_scores(monkeypatch):
    """Each episode is a random code beside its time, or its time reversed, which only memory could undo."""
    monkeypatch.setattr(progress, "FEWEST_UPDATES", 300)
    time, rng = np.linspace(-1, 1, 11)[:, None], np.random.default_rng(0)
    episodes = [time * np.eye(10)[index] * rng.choice([-3, 3]) for index in range(10)]
    estimates = progress.held_out_progress(episodes, [(0, 10)] * 10, np.ones(10, bool), np.arange(10) % 5)
    assert np.mean([each[-1, 0] - each[0, 0] for each in estimates]) < 0.5
    twins = progress.held_out_progress(episodes * 2, [(0, 10)] * 20, np.ones(20, bool), np.arange(20) // 4)
    assert np.mean([each[-1, 0] - each[0, 0] for each in twins]) > 0.8


def test_a_long_tail_is_no_second_group():
    tail = np.linspace(0.01, 1, 100) ** -0.5
    assert tail.max() > usual_limit(tail) and not second_group(tail, usual_limit(tail)).any()
    both = np.r_[tail, 30, 90]
    assert np.flatnonzero(second_group(both, usual_limit(both))).tolist() == [100, 101]
    assert not second_group(np.full(20, 9.0), 3).any()


def test_a_wide_gap_counts_short_of_the_limit_once_something_is_clearly_wrong():
    good = np.linspace(0.2, 1, 20)
    assert second_group(np.r_[good, 2.2, 2.8, 9], 3).sum() == 3
    assert second_group(np.r_[good, 1.6, 2.2, 2.8, 9], 3).sum() == 1
    assert second_group(np.r_[good, 2.2, 2.8], 3).sum() == 0


@pytest.mark.parametrize(("furthest", "verdict"), [(30, "failure"), (6, "doubtful")])
def test_half_a_task_undone_is_a_failure_only_beside_a_second_group(furthest, verdict):
    distances = np.r_[np.linspace(1, 5, 20), furthest]
    ramps = [np.linspace(0, final, 11) for final in [1] * 19 + [0.3, 0.9]]
    curves = [Curves(progress=ramp, uncertainty=0 * ramp, rewards=np.diff(ramp)) for ramp in ramps]
    labels = judged(
        curves, [(0, 10)] * 21, outcomes=1 / distances, distances=distances, limit=3, faults="?" * 21
    )
    assert [(each.verdict, each.events.arrival) for each in labels[18:20]] == [
        ("doubtful", 10),
        (verdict, None),
    ]


def test_events_by_hand():
    curve = np.array([0, 0, 0, 1, 2, 3, 3, 3, 3, 3, 3, 3, 6, 8, 5, 4, 7, 10, 10, 10, 10]) / 10
    events = find_events(curve, (2, 19), usual_steps=10, arrives=True)
    assert (events.stalls, events.regressions, events.arrival) == ([(4, 11)], [(13, 15)], 17)
    assert events.wasted == 9 / 17


def test_flicker_does_not_hide_a_video_s_idle_ends():
    frames = filmed(carries()[-1], size=128)[[0] * 5 + [*range(0, 31, 3)] + [30] * 4]
    noisy = (frames + np.random.default_rng(0).normal(0, 4, frames.shape)).clip(0, 255).astype(np.uint8)
    assert moving_span(Episode(noisy), layout_of(noisy)) == (5, 15)
