import numpy as np
import pytest
from own_envs import observe, tenth

from gpil_data import Episode, GpilError
from gpil_models.rewards.metrics import auroc, summarise, trace, value_order_correlation


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1, 0.2, 0.9], 1),
        ([3, 2, 1], -1),
        ([1, 3, 2, 4], 0.8),  # 1 - 6 * 2 / (4 * 15)
        ([0, 1, 1], 3**0.5 / 2),  # ranks 1, 2.5, 2.5
        ([1, 1, 1], 0),  # a stable sort would give a flat reward a perfect score
    ],
)
def test_value_order_correlation(values, expected):
    assert value_order_correlation(np.array(values)) == pytest.approx(expected)


def marked(*places):
    return Episode(observe("box", np.array(places)), success=np.array(places) == 3)


def test_a_summary_by_hand():
    episodes = [marked(0, 1, 2, 3, 0), marked(1, 0, 2, 3), marked(0, 2, 1), marked(0, 0)]
    assert summarise([trace(tenth(), episode) for episode in episodes]) == pytest.approx(
        {
            "successes": 2,
            "failures": 2,
            "value_order_correlation": 0.9,  # the first episode is cut at its success
            "worst_value_order_correlation": 0.8,
            "final_proximity_of_successes": 0.3,
            "final_proximity_of_failures": 0.05,
            "gap": 0.25,
            "auroc": 1.0,
            "uncertainty_of_successes": 0.02**0.5,
            "uncertainty_of_failures": 0.02**0.5,
        },
        abs=1e-6,
    )


def test_there_is_no_gap_without_failures_and_no_order_in_one_state():
    summary = summarise([trace(tenth(), marked(3, 4))])
    assert summary["gap"] is None and summary["value_order_correlation"] is None


def test_nan_is_refused():
    with pytest.raises(GpilError, match="NaN"):
        summarise([trace(tenth(), marked(0, np.nan, 3))])


def test_auroc_by_hand():
    assert auroc(np.array([3, 1]), np.array([2, 1])) == (1 + 1 + 0 + 0.5) / 4
    assert auroc(np.array([3, 1]), np.array([])) is None
