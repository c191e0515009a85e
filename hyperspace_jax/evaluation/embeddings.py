"""Every metric that bare embeddings allow, with no network and no training."""

import contextlib
import warnings

import numpy as np

from hyperspace_jax import clustering, metrics
from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import clusters, detection
from hyperspace_jax.evaluation.hierarchy import TreeJudge
from hyperspace_jax.metrics.probes import fit_linear_head

_NEIGHBORS = 10
_MOST_QUERIES = 5_000
_MOST_PROBED_ROWS = 50_000
_MOST_CLASSES = 2_000
_DETECTORS = ("hac", "knn", "mahalanobis", "ssd")
_KEEP = 0.95


def of_labels(
    train: Split, test: Split, searched: Split, judge: TreeJudge | None, metric: str
) -> dict[str, float]:
    """Probes learn from `train` and are evaluated on `test`. Retrieval stays within `searched`."""
    figures, predicted = probes(train, test, metric)
    if np.bincount(searched.labels).max() > 1:
        rows = searched.inputs, searched.labels
        figures |= metrics.retrieval(*rows, metric=metric, most_queries=_MOST_QUERIES)
    figures |= kmeans(test, metric)
    if judge:
        figures |= judge.figures(test.inputs, test.labels, predicted)
        figures |= judge.details(test.inputs, test.labels)
    return figures


def probes(train: Split, test: Split, metric: str) -> tuple[dict[str, float], np.ndarray | None]:
    """The metrics, and the linear probe's predictions if it was fitted."""
    if not np.isin(test.labels, train.labels).all():
        message = "The probes are left out, since some evaluated classes have no training example."
        warnings.warn(message, stacklevel=2)
        return {}, None
    # More neighbours than a class has examples would outvote it.
    k = min(_NEIGHBORS, int(np.median(np.unique(train.labels, return_counts=True)[1])))
    both = train.inputs, train.labels, test.inputs, test.labels
    figures = {"knn_accuracy": metrics.knn_accuracy(*both, k=k, metric=metric)}
    if not _has_few_classes(train):
        return figures, None
    few = train.take(sample(len(train), _MOST_PROBED_ROWS, seed=0))
    weights, bias = fit_linear_head(few.inputs, few.labels)
    predicted = np.unique(few.labels)[np.argmax(test.inputs @ weights.T + bias, axis=1)]
    return figures | {"linear_probe_accuracy": float(np.mean(predicted == test.labels))}, predicted


def kmeans(test: Split, metric: str) -> dict[str, float]:
    """It is told only the number of classes."""
    if not _has_few_classes(test):
        return {}
    found = clustering.fit(test.inputs, len(np.unique(test.labels)), metric=metric)
    return clusters.against_labels(found.assign(test.inputs), test.labels)


def _has_few_classes(split: Split) -> bool:
    if not (are_few := len(np.unique(split.labels)) <= _MOST_CLASSES):
        message = f"The linear probe and k-means are left out above {_MOST_CLASSES:,} classes."
        warnings.warn(message, stacklevel=2)
    return are_few


def detector_scores(dataset: Dataset) -> dict[str, detection.Scores]:
    """Of a few quick detectors, as far as the examples and labels suit them."""
    specs: dict[str, str] = {}
    for name in _DETECTORS if dataset.ood_sets else ():
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            specs |= detection.plan([name], dataset, *dataset.input_shape, keep=_KEEP).specs
    fitted = detection.fit_each(detection.Plan(specs, needs_head=False), dataset, None, _KEEP)
    return detection.score_each(fitted, dataset)
