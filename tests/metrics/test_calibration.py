import numpy as np
import pytest
from scipy import special, stats
from sklearn import calibration, metrics

import hyperspace_jax as hx
from hyperspace_jax.evaluation import confidence
from tests.helpers import assert_close

RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.normal(size=(20_000, 8))
LABELS = (LOGITS + RANDOM.gumbel(size=LOGITS.shape)).argmax(axis=1)  # Drawn from their softmax.


def test_ece_follows_scikit_learns_calibration_curve():
    stated, correct = special.softmax(3 * LOGITS, axis=1).max(1), LOGITS.argmax(1) == LABELS
    measured, means = calibration.calibration_curve(correct, stated, n_bins=15)
    counts = np.histogram(stated, 15, (0, 1))[0]
    expected = np.average(np.abs(measured - means), weights=counts[counts > 0])
    assert hx.metrics.ece(stated, correct) == pytest.approx(expected)
    with pytest.raises(hx.UserError, match="not logits"):
        hx.metrics.ece(LOGITS[:, 0], correct)


@pytest.mark.parametrize("temperature", [0.02, 1, 30])
def test_the_temperature_that_drew_the_labels_is_found(temperature):
    found = hx.metrics.fit_temperature(temperature * LOGITS + 100, LABELS)
    assert found == pytest.approx(temperature, rel=0.02)


def test_examples_that_are_all_right_do_not_give_total_confidence():
    temperature = hx.metrics.fit_temperature(np.eye(2)[[0, 1] * 5], [0, 1] * 5)
    assert special.expit(1 / temperature) == pytest.approx(1 - 0.01 / 2, abs=1e-4)


def test_mcnemar_matches_its_closed_forms():
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [50, 16, 6, 9], axis=1)
    assert hx.metrics.mcnemar(first, second) == pytest.approx(
        (16, 6, 81 / 22, 2 * stats.binom.cdf(6, 22, 0.5))
    )
    assert hx.metrics.mcnemar(first, first) == (0, 0, 0, 1)


def test_predictions_give_scikit_learns_top_5():
    found = confidence.Predictions(*map(np.asarray, confidence.ranked(LOGITS, 2 * LOGITS, 2)))
    results = found.against(LABELS, classes=8, is_scaled=True)
    assert results["top5_accuracy"] == metrics.top_k_accuracy_score(LABELS, LOGITS, k=5)
    assert_close(found.scaled_confidence, special.softmax(LOGITS, axis=1).max(axis=1))
    assert results["ece/scaled"] < 0.015 and results["ece"] > 0.15


@pytest.mark.parametrize("size", [1e9, 1e20, 1e37])
def test_huge_logits_are_certain_at_any_temperature(size):
    logits = size * np.random.default_rng(0).normal(size=(64, 100)).astype("f")
    for temperature in (0.013, 77.7):
        _, *stated = confidence.ranked(logits, logits, temperature)
        np.testing.assert_array_equal(stated, 1.0)
