"""How well scores separate in-distribution (ID) examples from OOD ones, which score higher."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, require


def auroc(id_scores: ArrayLike, ood_scores: ArrayLike) -> float:
    """The chance that an OOD example scores above an in-distribution one. A tie counts half.

    Args:
        id_scores: `[examples]` scores of in-distribution examples.
        ood_scores: `[OOD examples]` scores, which should be higher.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> auroc([98, 99], [100, 101])
        1.0
    """
    from sklearn.metrics import roc_auc_score  # Takes a second to import.

    return float(roc_auc_score(*as_one_list(id_scores, ood_scores, "ood")))


def aupr(id_scores: ArrayLike, ood_scores: ArrayLike, *, positive: str = "ood") -> float:
    """Average precision in finding the OOD examples ("ood"), or the in-distribution ones ("id").

    Args:
        id_scores: `[examples]` scores of in-distribution examples.
        ood_scores: `[OOD examples]` scores, which should be higher.
        positive: "ood" or "id".

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> aupr([0.1, 0.8], [0.5])
        0.5
    """
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*as_one_list(id_scores, ood_scores, positive)))


def fpr95(id_scores: ArrayLike, ood_scores: ArrayLike, *, positive: str = "id") -> float:
    """The false positive rate at the threshold that finds 95% of the positive class.

    With "id", it is the fraction of OOD examples accepted when 95% of ID ones are. With "ood",
    as in OpenOOD, it is the fraction of ID examples flagged when 95% of OOD ones are.

    Args:
        id_scores: `[examples]` scores of in-distribution examples.
        ood_scores: `[OOD examples]` scores, which should be higher.
        positive: "id" or "ood".

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> fpr95(range(1, 21), [21, 21, 21, 10.5])
        0.25
    """
    negatives, positives = _sides(id_scores, ood_scores, positive)
    threshold = np.sort(positives)[len(positives) // 20]
    return float(np.mean(negatives >= threshold))


def _sides(id_scores: ArrayLike, ood_scores: ArrayLike, positive: str) -> list[np.ndarray]:
    """The negatives' and the positives' scores, turned so that positives should be higher."""
    require(positive in ("id", "ood"), "positive", positive, '"id" or "ood"')
    sides = [np.asarray(scores, np.float64) for scores in (id_scores, ood_scores)]
    for name, scores in zip(("id_scores", "ood_scores"), sides, strict=True):
        if scores.ndim != 1 or not scores.size or not np.isfinite(scores).all():
            raise UserError(f"{name} must be a list of one or more finite scores.")
    return sides if positive == "ood" else [-sides[1], -sides[0]]


def as_one_list(
    id_scores: ArrayLike, ood_scores: ArrayLike, positive: str
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each example is a positive, and its score, as scikit-learn takes them."""
    negatives, positives = _sides(id_scores, ood_scores, positive)
    scores = np.concatenate([negatives, positives])
    return np.arange(len(scores)) >= len(negatives), scores
