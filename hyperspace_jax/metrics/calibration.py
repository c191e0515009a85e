"""Whether confidence matches accuracy, and whether two classifiers really differ."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry.numerics import checked_anywhere
from hyperspace_jax.metrics.checks import aligned, as_flags

_TEMPERATURES = (1e-3, 1e3)


class Bins(NamedTuple):
    """The bins of confidence that hold any example."""

    fractions: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def ece(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 15) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy, in equal bins.

    Args:
        confidence: `[examples]`, the probability of each example's predicted class.
        correct: `[examples]`, whether that class is right.
        bins: How many. Each includes its upper edge, as in Guo et al., ICML 2017.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> ece([0.75, 0.75, 1.0, 1.0], [True, False, True, True])
        0.125
    """
    fractions, stated, measured = binned(confidence, correct, bins)
    return float(fractions @ np.abs(stated - measured))


def binned(confidence: ArrayLike, correct: ArrayLike, bins: int) -> Bins:
    confidence, correct = aligned(np.asarray(confidence, float), as_flags(correct, "correct"))
    require(bins > 0, "bins", bins, "above 0")
    if not ((confidence >= 0) & (confidence <= 1)).all():
        raise UserError("confidence must lie from 0 to 1. Give probabilities, not logits.")
    index = np.maximum(np.ceil(confidence * bins).astype(int) - 1, 0)
    counts = np.bincount(index)
    means = (np.bincount(index, v)[counts > 0] / counts[counts > 0] for v in (confidence, correct))
    return Bins(counts[counts > 0] / len(index), *means)


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    """The T, from 0.001 to 1,000, at which softmax(logits / T) best explains held-out labels.

    A tenth of one example's doubt is spread over all classes. Otherwise a set with no errors
    would call for T = 0, and total confidence.

    Args:
        logits: `[examples, classes]`, of data that was not trained on.
        labels: `[examples]` class indices.

    Returns:
        T, by which to divide the logits.

    Examples:
        >>> fit_temperature([[9.0, 0.0]] * 4, [0, 0, 0, 1]) > 1  # Too sure of itself.
        True
    """
    logits, labels = np.asarray(checked_anywhere(logits, "logits")), np.asarray(labels)
    aligned(logits[:, 0], labels)
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise UserError(f"labels must be class indices from 0 to {logits.shape[1] - 1}.")
    logits = logits - logits.max(axis=1, keepdims=True)
    doubt = 0.1 / len(labels)
    true = logits[np.arange(len(labels)), labels].mean(dtype=float)
    wanted = (1 - doubt) * true + doubt * logits.mean(dtype=float)

    def loss(log_temperature: float) -> float:
        sharpness = np.float32(np.exp(-log_temperature))
        return special.logsumexp(logits * sharpness, axis=1).mean(dtype=float) - sharpness * wanted

    found = optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), options={"xatol": 1e-3})
    return float(np.exp(found.x))


class McNemar(NamedTuple):
    """The outcome of `mcnemar`.

    Attributes:
        only_first: Examples that only the first classifier gets right.
        chi_squared: With the continuity correction.
        p_value: Exact and two-sided, from the binomial distribution.
    """

    only_first: int
    only_second: int
    chi_squared: float
    p_value: float


def mcnemar(first_correct: ArrayLike, second_correct: ArrayLike) -> McNemar:
    """McNemar's test of two classifiers, from whether each is right on each of the same examples.

    Args:
        first_correct: `[examples]`, whether the first classifier is right.
        second_correct: `[examples]`, whether the second is.

    Returns:
        A `McNemar`, with the disagreements, χ² and the exact p-value.

    Examples:
        >>> mcnemar([True] * 5, [False] * 5).p_value
        0.0625
    """
    first, second = aligned(
        as_flags(first_correct, "first_correct"), as_flags(second_correct, "second_correct")
    )
    wins, losses = int(np.sum(first & ~second)), int(np.sum(second & ~first))
    if not wins + losses:
        return McNemar(0, 0, 0.0, 1.0)
    chi_squared = max(abs(wins - losses) - 1, 0) ** 2 / (wins + losses)
    return McNemar(wins, losses, chi_squared, float(stats.binomtest(wins, wins + losses).pvalue))
