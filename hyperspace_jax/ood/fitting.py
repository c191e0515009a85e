"""`fit`: from a name and in-distribution examples to a detector."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.labels import Classes, as_labels, refuse_slips
from hyperspace_jax.ood import lengths, logits, registry
from hyperspace_jax.ood.detector import (
    Detector,
    Origin,
    check_keep,
    checked_queries,
    least_calibration_examples,
    normalizes,
    with_origin,
)
from hyperspace_jax.ood.odin import NEEDS_A_RUN, Odin
from hyperspace_jax.ood.protocol import DeviceScorer, Reference
from hyperspace_jax.ood.shaping import Shaper
from hyperspace_jax.tables import matching

Head = tuple[ArrayLike, ArrayLike | None]
_MAX_CHECKED = 5000


class OwnHead(NamedTuple):
    """A head that we have trained, so its rows are in the right order however it scores."""

    weights: Any
    bias: Any


def fit(
    name: str,
    features: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    head: Head | None = None,
    calibration: ArrayLike | None = None,
    calibration_labels: ArrayLike | None = None,
    keep: float = 0.95,
    **options: Any,
) -> Detector:
    """Fits a detector to in-distribution embeddings. It works in blocks, and cannot be traced.

    Args:
        name: One of `names()`, or `module:attribute` for your own `Scorer`.
        features: `[examples, dim]` training embeddings.
        labels: `[examples]` of any type, for the detectors that use them.
        head: The classifier's `(weights [classes, dim], bias [classes] or None)`, for the
            detectors that use it. Its rows are in the order of the sorted labels.
        calibration: In-distribution examples that are not among `features`. They set the threshold.
        calibration_labels: Their labels, which only `hac`'s `protocol="paper"` uses.
        keep: The fraction of in-distribution examples that the threshold accepts.
        **options: The detector's own, such as `k`. Every detector also takes `shaping` ("react",
            "ash_b", "ash_p", "ash_s" or "scale") and its `percentile`.

    Returns:
        A `Detector`. It has a threshold if it was given `calibration`.

    Examples:
        >>> examples = np.random.default_rng(0).normal(size=(400, 3))
        >>> detector = fit("hac", examples[:300], [0] * 300, calibration=examples[300:], k=20)
        >>> detector.is_ood([[0.1, 0.2, 0.0], [9.0, 0.0, 0.0]]).tolist()
        [False, True]
    """
    choice = registry.choose(name, options)
    if choice.scorer is Odin:
        raise UserError(NEEDS_A_RUN)
    names, features = matching.names_in(features), checked_rows(features, "features")
    count, dim = features.shape
    require(count > 0, "The number of examples in features", count, "at least 1")
    check_keep(keep)
    needs = choice.check(count, dim)
    for need, given, remedy in (
        ("labels", labels, "labels"),
        ("head", head, "head=(weights, bias)"),
    ):
        if need in needs and given is None:
            raise UserError(f"{choice.name} needs the {need}. Pass {remedy}, or use knn or ssd.")
    reads_labels = (
        choice.options.get("protocol") == "paper" or choice.name in registry.DETECTORS.users
    )
    if calibration_labels is not None and not (reads_labels and calibration is not None):
        raise UserError(
            "calibration_labels has no effect without calibration examples and hac's "
            'protocol="paper". Leave it out.'
        )
    calibration = matching.in_order(calibration, names, "calibration")
    held_out = None if calibration is None else checked_queries(calibration, dim, "calibration")

    weights, bias = checked_head(head, dim) if "head" in needs else np.zeros((2, 0))
    classes, indices = Classes((), ()), np.zeros(0, np.int32)
    if "labels" in needs:
        classes, indices = encoded(labels, count, len(bias))
        choice.check_classes(indices, dim)
    if len(indices) and len(bias) and not isinstance(head, OwnHead):
        refuse_other_order(features, indices, weights, bias)
    accepted = lengths.accepted(features)
    shaper = Shaper.fit(features, choice.shaping, choice.percentile) if choice.shaping else None
    shaped = shaper.all if shaper else np.asarray
    if choice.scorer is not logits.Energy:  # It reads no features, and shaping them takes long.
        features = shaped(features)
    reference = Reference(features=features, labels=indices, weights=weights, bias=bias)
    if held_out is not None and calibration_labels is not None and len(classes):
        known = _one_each(calibration_labels, len(held_out), "calibration_labels")
        labelled = shaped(np.asarray(held_out)), classes.encode(known, "calibration_labels")
        reference = dataclasses.replace(reference, held_out=labelled)

    scorer = choice.scorer.fit(reference, **choice.options)
    used = {**choice.options, "shaping": choice.shaping, "percentile": choice.percentile}
    detector = Detector(scorer, shaper, choice.name, tuple(used.items()), dim, classes.labels, keep)
    detector = with_origin(detector, Origin(feature_names=names, is_of_a_frame=bool(names)))
    if (is_unit := normalizes(detector)) is not None:
        detector = detector.replace(options=tuple((used | {"normalize": is_unit}).items()))
    if isinstance(scorer, DeviceScorer) and (shaper or is_unit or not scorer.grows_with_length):
        detector = detector.replace(_accepted_lengths=accepted)
    if held_out is None or len(held_out) < least_calibration_examples(keep):
        return detector
    return detector.calibrate(held_out)


def checked_head(head: Any, dim: int) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(head, tuple | list) or len(head) != 2:
        raise UserError("head must be a pair, (weights, bias). The bias may be None.")
    weights = checked_rows(head[0], "The head's weights")
    bias = (
        np.zeros(len(weights), np.float32) if head[1] is None else np.asarray(head[1], np.float32)
    )
    if weights.shape[1] != dim or bias.shape != weights.shape[:1] or len(weights) < 2:
        raise UserError(
            f"The head has weights of shape {weights.shape} and a bias of shape {bias.shape}. "
            f"Give [classes, {dim}] and [classes], for two or more classes; a Flax kernel must be "
            "transposed."
        )
    return weights, checked_rows(bias[:, None], "The head's bias")[:, 0]


def refuse_other_order(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> None:
    chosen = np.random.RandomState(0).permutation(len(features))[:_MAX_CHECKED]
    predicted = np.argmax(features[chosen] @ weights.T + bias, axis=1)
    pairs = sparse.csr_array((np.ones(len(chosen)), (predicted, labels[chosen])))
    right, if_reordered = (
        np.mean(predicted == labels[chosen]),
        pairs.max(axis=1).sum() / len(chosen),
    )
    if if_reordered > max(right + 0.1, 0.5):
        raise UserError(
            f"The head gets only {right:.0%} of the training examples right. Its rows must be in "
            "the order of the sorted labels, so reorder them."
        )


def encoded(labels: Any, count: int, head_rows: int) -> tuple[Classes, np.ndarray]:
    labels = _one_each(labels, count, "labels")
    refuse_slips(found := np.unique(labels).tolist(), "labels")
    if head_rows not in (0, len(found)):
        if not set(found) <= set(range(head_rows)):
            raise UserError(
                f"The head has {head_rows} classes, but there are {len(found)} labels, from "
                f"{found[0]!r} to {found[-1]!r}. Give labels that number the head's rows from 0."
            )
        found = list(range(head_rows))
    classes = Classes(tuple(found), tuple(map(str, found)))
    return classes, classes.encode(labels, "labels")


def _one_each(labels: Any, count: int, name: str) -> np.ndarray:
    labels = as_labels(labels, name)
    if len(labels) != count:
        raise UserError(f"There are {len(labels)} {name} for {count} examples. Give one each.")
    return labels
