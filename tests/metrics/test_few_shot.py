import numpy as np
import pytest
from scipy import stats

import hyperspace_jax as hx


def test_many_shots_of_two_gaussians_reach_the_bayes_rate():
    labels = np.arange(4000) % 2
    points = np.random.default_rng(0).normal(2 * labels)[:, None]
    found = hx.metrics.few_shot(points, labels, ways=2, shots=200, queries=50, episodes=200)
    assert found["accuracy"] == pytest.approx(stats.norm.cdf(1), abs=0.015)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_noise_scores_chance_within_the_interval_in_any_order(metric):
    random = np.random.default_rng(0)
    points, labels = random.normal(size=(2000, 8)), np.arange(2000) % 100
    found, order = (
        hx.metrics.few_shot(points, labels, ways=5, metric=metric),
        random.permutation(2000),
    )
    assert abs(found["accuracy"] - 0.2) < 2 * found["interval"] < 0.02
    assert found == hx.metrics.few_shot(points[order], labels[order], ways=5, metric=metric)


def test_ties_are_wrong_and_small_classes_are_counted_out():
    found = hx.metrics.few_shot(np.ones((13, 2)), [0] * 6 + [1] * 6 + [2], ways=2)
    assert (found["accuracy"], found["classes"]) == (0, 2)
    with pytest.raises(hx.UserError, match=r"20-way episodes need .* there are 2"):
        hx.metrics.few_shot(np.ones((12, 2)), [0] * 6 + [1] * 6)
