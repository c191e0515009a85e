"""How well an objective's classes fit labelled embeddings."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.objectives.pair_protocol import PairObjective
from hyperspace_jax.objectives.protocol import Objective


def predictions(objective: Objective, embeddings: jax.Array) -> dict[str, jax.Array]:
    """The class that each of the objective's rules picks, under the name of its metric."""
    rules = {f"accuracy_by_{name}": s for name, s in objective.other_scores(embeddings).items()}
    rules["accuracy"] = objective.scores(embeddings)
    return {name: scores.argmax(axis=-1) for name, scores in rules.items()}


def best_scoring(objective: Objective | PairObjective, embeddings: jax.Array) -> jax.Array:
    return objective.scores(embeddings).argmax(axis=-1)


class Outcomes(NamedTuple):
    """`[examples]` arrays, from which the host works out an objective's own metrics."""

    predicted: dict[str, Any]
    norms: Any
    is_finite: Any
    own_radii: Any  # None if the objective has no proxies.


def of(objective: Objective, labelled: tuple[jax.Array, jax.Array]) -> Outcomes:
    (embeddings, labels), proxies = labelled, objective.proxies()
    own_radii = None if proxies is None else norm(proxies)[labels]
    is_finite = jnp.isfinite(embeddings).all(axis=1)
    return Outcomes(predictions(objective, embeddings), norm(embeddings), is_finite, own_radii)


def metrics(found: Outcomes, labels: np.ndarray) -> dict[str, float]:
    if not found.is_finite.all():
        return {"accuracy": math.nan}  # An argmax over NaN would pass for a prediction.
    values = {name: float(np.mean(own == labels)) for name, own in found.predicted.items()}
    values |= by_class(found.predicted["accuracy"], labels)
    if found.own_radii is not None:
        values["radius_error"] = radius_error(found.norms, labels, found.own_radii)
    return values


def by_class(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Means over classes, as scikit-learn has them. Its own take too long for each validation."""
    size = max(predicted.max(), labels.max()) + 1
    given, claimed, right = (
        np.bincount(classes, minlength=size)
        for classes in (labels, predicted, labels[predicted == labels])
    )
    is_given, occurs = given > 0, given + claimed > 0
    return {
        "balanced_accuracy": float(np.mean(right[is_given] / given[is_given])),
        "macro_f1": float(np.mean(2 * right[occurs] / (given + claimed)[occurs])),
    }


def radius_error(norms: np.ndarray, labels: np.ndarray, own_radii: np.ndarray) -> float:
    """The largest gap between a class's median norm and its radius, as a fraction of the radius."""
    classes, first = np.unique(labels, return_index=True)
    medians, radii = ndimage.median(norms, labels, classes), own_radii[first]
    return float(np.max(np.abs(medians - radii) / np.maximum(radii, 1e-12)))
