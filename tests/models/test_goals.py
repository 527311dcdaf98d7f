"""Goal tests that are inferred from demos."""

import gymnasium as gym
import numpy as np
import pytest

from gpil_data import Demos, build_dataset, load_demos
from gpil_data.layout import Layout
from gpil_models import DemoDataModule
from gpil_models.goals.inference import infer_goal
from gpil_models.goals.rule import GoalRule, Term, described_rule


def pairs(rule, order=None):
    named = {None: None, **dict(enumerate(range(300) if order is None else order))}
    return {named[term.achieved]: named[term.desired] for term in rule.terms}


@pytest.mark.parametrize(
    ("task", "run_on", "expected", "radius"),
    [
        ("navigation", 0, {0: 2, 1: 3}, 0),
        ("maze2d", 0, {0: 4, 1: 5}, 0.1),
        ("fetch-pick", 0, {3: 13, 4: 14, 5: 15}, 0.05),
        ("ant-reach", 0, {130: None, 131: None}, 0.5),
        ("fetch-pick", 3, {3: 13, 4: 14, 5: 15}, 0.022),
    ],
)
def test_the_goal_test_is_found_in_any_order_of_columns(task, run_on, expected, radius):
    demos = load_demos(build_dataset(task, episodes=60, run_on=(run_on, 4 * run_on)).id).with_entities()
    order = np.random.default_rng(0).permutation(demos.layout.size)
    rule = infer_goal(demos.rows[:, order], demos.lengths)
    assert pairs(rule, order) == expected
    assert rule.radius == pytest.approx(radius, rel=0.2, abs=1e-3)


def overshooting(rng):
    """A point passes through its goal at step 10, and goes on for up to three steps."""
    start, goal = rng.uniform(-1, 1, (2, 2))
    places = start + (goal - start) * np.arange(11 + rng.integers(4))[:, None] / 10
    return np.column_stack([places + rng.normal(0, 0.002, places.shape), np.broadcast_to(goal, places.shape)])


@pytest.mark.parametrize("seed", range(4))
def test_demos_that_overshoot_are_cut_at_their_goal_in_any_units(seed):
    rng = np.random.default_rng(seed)
    episodes = [overshooting(rng) for _ in range(100)]
    order, scale = rng.permutation(4), 10 ** rng.uniform(-5, 3, 4)
    rows = ((np.concatenate(episodes)[:, order] + rng.uniform(-9, 9, 4)) * scale).astype(np.float32)
    layout = Layout.of(gym.spaces.Box(-np.inf, np.inf, (4,)))
    data = DemoDataModule(Demos(layout=layout, rows=rows, lengths=np.array([len(x) - 1 for x in episodes])))
    assert pairs(data.profile.goal, order) == {0: 2, 1: 3}
    assert (abs(data.demos.lengths - 10) <= 1).mean() > 0.85  # where 50% were before


def test_in_other_units_the_goal_is_the_blocks_and_not_the_hands():
    demos = load_demos(build_dataset("fetch-pick", episodes=100, run_on=(3, 15)).id)
    for seed in range(25):
        units = 10 ** np.random.default_rng(seed).uniform(-2, 2, demos.layout.size)
        found = pairs(infer_goal((demos.rows * units).astype(np.float32), demos.lengths))
        assert found == {3: 13, 4: 14, 5: 15}, seed


def test_a_coordinate_that_is_the_same_in_every_demo_can_be_relabelled():
    def demo(goal):
        share = np.arange(11)[:, None] / 10
        return np.column_stack([share * [goal, 0.7], np.full((11, 3), [100 * goal, 1e-17, 35])])

    rows = np.concatenate([demo(goal) for goal in np.linspace(1, 2, 20)]).astype(np.float32)
    rule = infer_goal(rows + np.float32([0, 0, 500, 0, 0]), np.full(20, 10))
    assert pairs(rule) == {0: 2, 1: 4}
    lying = np.float32([[1.5, 0, 700, 0, 35]])
    assert not rule.reached(lying) and rule.reached(rule.aimed_at(lying, lying))


def test_a_height_that_demos_swing_through_is_no_goal():
    def demos(swings):
        """Each ends somewhere near the top of its last swing."""
        times = [np.linspace(0, swings - 0.5 - at / 100, 20 * swings) for at in range(20)]
        rows = np.sin(np.pi * np.concatenate(times))[:, None] ** 2
        return rows.astype(np.float32), np.array([len(each) - 1 for each in times])

    assert pairs(infer_goal(*demos(swings=1))) == {0: None}
    assert infer_goal(*demos(swings=3)) is None


def test_demos_that_idle_at_their_goal_give_no_test():
    rows = np.array([[goal - left, goal] for goal in range(20) for left in (3, 2, 0, 0, 0, 0)], np.float32)
    assert infer_goal(rows, np.full(20, 5)) is None


def test_offsets_and_new_goals_by_hand():
    rule = GoalRule((Term(0, 2, gain=2, shift=1, unit=4), Term(1, shift=5)), radius=1)
    rows = np.float32([[3, 5, 7], [13, 4.5, 7]])
    assert rule.offset(rows).tolist() == [[3, 0], [0.5, 0.5]] and rule.reached(rows).tolist() == [False, True]
    assert rule.aimed_at(rows, rows[::-1])[:, 2].tolist() == [6, 1]
    assert rule.reached_later(rows[:1], rows.T[:2, None]).tolist() == [[False, True]]


def test_an_older_runs_description_gives_its_test():
    assert described_rule("columns 3:5 within 0.05 of columns 7:9") == GoalRule(
        (Term(3, 7), Term(4, 8)), 0.05
    )
    point = described_rule("columns 0:2 within 1e-06 of (0.45, -2)")
    assert point == GoalRule((Term(0, shift=0.45), Term(1, shift=-2)), 1e-6)
