import numpy as np
import pytest
from sklearn.metrics import roc_curve

import hyperspace_jax as hx
from hyperspace_jax import metrics


def test_the_two_conventions_of_fpr95_differ():
    id_scores, ood_scores = np.arange(1, 21), [21, 21, 21, 10.5]
    assert metrics.fpr95(id_scores, ood_scores) == 0.25
    assert metrics.fpr95(id_scores, ood_scores, positive="ood") == 0.5


@pytest.mark.parametrize("n", [7, 20, 61, 100])
def test_fpr95_is_the_first_point_of_scikit_learns_curve_to_reach_95_percent(n):
    id_scores, ood_scores = np.random.default_rng(n).integers(30, size=(2, n)) + np.c_[[0, 9]]
    is_ood, scores = np.arange(2 * n) >= n, np.concatenate([id_scores, ood_scores])
    for positive, truth, ranks in (("ood", is_ood, scores), ("id", ~is_ood, -scores)):
        false, true, _ = roc_curve(truth, ranks, drop_intermediate=False)
        assert metrics.fpr95(id_scores, ood_scores, positive=positive) == false[true >= 0.95][0]


def test_scores_are_ranked_without_squashing_and_ties_count_half():
    assert metrics.auroc([98, 99], [100, 101]) == 1
    assert metrics.auroc([3] * 5, [3] * 4) == 0.5
    assert metrics.fpr95([3] * 5, [3] * 4) == metrics.fpr95([3], [3], positive="ood") == 1


def test_average_precision_both_ways():
    assert metrics.aupr([1, 2, 4], [3, 5]) == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.aupr([1, 2, 4], [3, 5], positive="id") == pytest.approx((1 + 1 + 3 / 4) / 3)


@pytest.mark.parametrize("scores", [[], [np.nan], [[1.0]]])
def test_scores_that_cannot_be_ranked_are_refused(scores):
    with pytest.raises(hx.UserError, match="ood_scores must be"):
        metrics.auroc([1], scores)
