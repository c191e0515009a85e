"""How much of the labels a simple classifier can read from frozen embeddings."""

from __future__ import annotations

import warnings
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry import neighbors
from hyperspace_jax.metrics import checks
from hyperspace_jax.tables import matching

_LENGTH = 2.0  # Of an embedding given to the logistic regression; chosen on validation data.


def knn_accuracy(
    train: ArrayLike,
    train_labels: ArrayLike,
    test: ArrayLike | None = None,
    test_labels: ArrayLike | None = None,
    *,
    k: int = 10,
    metric: str = "cosine",
    c: ArrayLike | None = None,
) -> float:
    """The accuracy of a vote among the `k` nearest training examples. The nearer class wins a tie.

    With no `test`, each training example is classified by the others. Labels may be of any type.
    `metric` and `c` are as in `geometry.neighbors.nearest`.

    Args:
        train: `[training examples, dim]` embeddings.
        train_labels: `[training examples]` of any type.
        test: `[test examples, dim]` embeddings.
        test_labels: `[test examples]`.
        k: How many neighbours vote.
        metric: "cosine", "euclidean", "poincare" or "lorentz".
        c: With the last two, the curvature is −c. By default it is 1.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> knn_accuracy([[1, 0], [0, 1]], ["a", "b"], [[1, 0.1]], ["a"], k=1)
        1.0
    """
    columns = matching.names_in(train)
    train, train_labels = checks.labelled(train, train_labels, "train")
    if test is None:
        found, truth = neighbors.nearest(train, k=k, metric=metric, c=c), train_labels
    else:
        test, truth = checks.labelled(test, cast(Any, test_labels), "test", columns)
        found = neighbors.nearest(test, train, k=k, metric=metric, c=c)
    classes, codes = np.unique(train_labels, return_inverse=True)
    votes = codes[found.indices]
    support = np.stack([(votes == vote[:, None]).sum(axis=1) for vote in votes.T], axis=1)
    return _accuracy(classes[votes[np.arange(len(votes)), support.argmax(axis=1)]], truth)


def linear_probe_accuracy(
    train: ArrayLike, train_labels: ArrayLike, test: ArrayLike, test_labels: ArrayLike
) -> float:
    """The test accuracy of a logistic regression. Labels may be of any type.

    Args:
        train: `[training examples, dim]` embeddings.
        train_labels: `[training examples]` of any type.
        test: `[test examples, dim]` embeddings.
        test_labels: `[test examples]`.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> linear_probe_accuracy([[1, 0], [0, 1]], ["a", "b"], [[1, 0.1]], ["a"])
        1.0
    """
    columns = matching.names_in(train)
    train, train_labels = checks.labelled(train, train_labels, "train")
    test, test_labels = checks.labelled(test, test_labels, "test", columns)
    if train.shape[1] != test.shape[1]:
        raise UserError(
            f"train has {train.shape[1]} columns and test {test.shape[1]}. Embed both with the "
            "same model."
        )
    weights, bias = fit_linear_head(train, train_labels)
    predicted = np.unique(train_labels)[np.argmax(test @ weights.T + bias, axis=1)]
    return _accuracy(predicted, test_labels)


def _accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    if isinstance(predicted[0], str) != isinstance(truth[0], str):
        raise UserError("One set of labels is text and the other numbers. Give both in one form.")
    return float(np.mean(predicted == truth))


def fit_linear_head(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[classes, dim]` weights and `[classes]` biases, for the sorted labels.

    The inputs are centred and brought to one length first, so that the penalty means the same for
    embeddings of any scale.
    """
    from sklearn.exceptions import ConvergenceWarning  # Takes a second to import.
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(labels)) < 2:
        raise UserError("A linear head needs training examples of at least two classes.")
    centre = x.mean(axis=0)
    scaled = x - centre
    unit = np.sqrt(np.einsum("ij,ij->", scaled, scaled, dtype=float) / len(x)) / _LENGTH or 1.0
    scaled /= unit
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The cap on iterations is deliberate.
        model = LogisticRegression(max_iter=200).fit(scaled, labels)
    weights, bias = model.coef_ / unit, model.intercept_
    if len(weights) == 1:  # For two classes, scikit-learn keeps only the difference.
        weights, bias = np.concatenate([-weights, weights]) / 2, np.concatenate([-bias, bias]) / 2
    return weights.astype(np.float32), (bias - weights @ centre).astype(np.float32)
