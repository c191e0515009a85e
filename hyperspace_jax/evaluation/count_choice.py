"""Chooses K for a run: by the knee of the PCA curve if the pairs bear it out, or else by them."""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.clustering.assignment import metric_for, sample
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.evaluation.agreement import against_pairs

_SEARCH_SIZE = 3000
_MAX_CLUSTERS = 1000
_CHANCE_PAIRS = 4  # So few broken pairs are no evidence against a knee.


@dataclasses.dataclass(frozen=True)
class CountChoice:
    count: int
    is_knee: bool
    curve: np.ndarray  # Empty where the embeddings are not on the sphere.


def choose_count(
    embeddings: np.ndarray, pairs: Constraints, *, on_sphere: bool, tail_fraction: float, seed: int
) -> CountChoice:
    """Warns whenever K does not come from the knee."""
    few = embeddings[sample(len(embeddings), _SEARCH_SIZE, seed)]

    @functools.cache
    def cut(count: int) -> np.ndarray:
        return clustering.fit(few, count, metric=metric_for(on_sphere), seed=seed).assign(
            embeddings
        )

    estimate = clustering.CountEstimate(None, np.zeros(0), "This loss has no curve for K.")
    if on_sphere:
        unlinked = pairs.train.rows[~pairs.train.linked]
        estimate = clustering.infer_count(embeddings, unlinked, tail_fraction=tail_fraction)
    most = min(len(few), _MAX_CLUSTERS)
    if estimate.count is None:
        kind, tested = ("held-out", pairs.held_out)
        if not tested.has_both_kinds:
            kind, tested = ("training", pairs.train)
        count = best_count(
            lambda count: against_pairs(cut(count), tested)["pair_correlation"], 2, most
        )
        reason = f"{estimate.reason} K = {count} best satisfies the {len(tested)} {kind} pairs."
    else:
        # Clusters a right angle apart can share a dimension, so a knee can come too early.
        knee = min(estimate.count, most)
        count = best_count(lambda count: -_broken(cut(count), pairs.train), knee, most, patience=3)
        at_knee, at_best = _broken(cut(knee), pairs.train), _broken(cut(count), pairs.train)
        if at_knee <= 2 * at_best + _CHANCE_PAIRS:
            return CountChoice(knee, True, estimate.curve)
        reason = (
            f"No clear knee: the curve suggests K = {knee}, which breaks {at_knee} pairs, but "
            f"K = {count} breaks {at_best}."
        )
    warnings.warn(f"{reason} That K is used. It is rough, so give K if you know it.", stacklevel=2)
    return CountChoice(count, False, estimate.curve)


def _broken(clusters: np.ndarray, pairs: Pairs) -> int:
    first, second = clusters[pairs.rows].T
    return int(np.sum((first == second) != pairs.linked))


def best_count(merit: Callable[[int], float], least: int, most: int, patience: int = 8) -> int:
    """Tries each K, from 20 on in steps of 10%, until `patience` in a row are no better.

    Then it tries those that it stepped over beside the best.
    """
    best, count, misses = least, least, 0
    while misses < patience and (count := count + max(1, count // 10)) <= most:
        best, misses = (count, 0) if merit(count) > merit(best) else (best, misses + 1)
    gap = best // 10
    return (
        max(range(max(best - gap, least), min(best + gap, most) + 1), key=merit)
        if gap > 1
        else best
    )
