"""Whether two embeddings show one person, and which person of a gallery one shows."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.distributed import blocks
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import euclidean, spaces, sphere
from hyperspace_jax.metrics.checks import aligned, labelled
from hyperspace_jax.tables import matching

FOLDS = 10
METRICS = ("cosine", "euclidean")


class Verification(NamedTuple):
    """The accuracy over folds, each evaluated at the threshold that is best on the others.

    Attributes:
        spread: The folds' sample standard deviation.
        thresholds: [folds]. Pairs that score above are taken for the same.
    """

    accuracy: float
    spread: float
    thresholds: np.ndarray


def verify(scores: ArrayLike, linked: ArrayLike, *, folds: ArrayLike | None = None) -> Verification:
    """LFW's protocol.

    Args:
        scores: `[pairs]`, higher for pairs that are more alike, such as cosines.
        linked: `[pairs]`, whether each shows one person.
        folds: `[pairs]` names of folds. By default, each kind of pair is dealt out to ten.

    Returns:
        A `Verification`, with the mean accuracy over the folds.

    Examples:
        >>> verify([0.9, 0.1] * 10, [True, False] * 10).accuracy
        1.0
    """
    scores, linked = _scored(scores, linked)
    linked, folds = checked_pairs(linked, folds, "linked")
    tests = [folds == fold for fold in np.unique(folds)]
    thresholds = np.array([_best_threshold(scores[~test], linked[~test]) for test in tests])
    accuracies = [
        np.mean((scores > t)[test] == linked[test])
        for t, test in zip(thresholds, tests, strict=True)
    ]
    return Verification(float(np.mean(accuracies)), float(np.std(accuracies, ddof=1)), thresholds)


def tar_at_far(scores: ArrayLike, linked: ArrayLike, *, far: float) -> float:
    """The most same-person pairs that can be accepted with at most `far` of the others.

    Args:
        scores: `[pairs]`, higher for more similar pairs.
        linked: `[pairs]`, whether each pair shows one person.
        far: The false accept rate, as a fraction.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> tar_at_far([0.9, 0.6, 0.7, 0.1], [True, True, False, False], far=0.001)
        0.5
    """
    require(0 <= far < 1, "far", far, "at least 0 and below 1")
    scores, linked = _scored(scores, linked)
    others = np.sort(scores[~linked])[::-1]
    first_refused = others[min(int(far * len(others) + 1e-9), len(others) - 1)]
    return float(np.mean(scores[linked] > first_refused))


def match_ranks(
    probes: ArrayLike,
    probe_labels: ArrayLike,
    gallery: ArrayLike,
    gallery_labels: ArrayLike,
    *,
    metric: str = "cosine",
) -> np.ndarray:
    """`[probes]`: the place, from 1, of each one's own person. Rank-k is `mean(ranks <= k)`.

    A person counts once, by their nearest gallery image, and a tie counts against the probe.

    Args:
        probes: `[probes, dim]` embeddings.
        probe_labels: `[probes]`, each one's person.
        gallery: `[images, dim]` embeddings.
        gallery_labels: `[images]`, each one's person.
        metric: "cosine" or "euclidean".

    Returns:
        `[probes]` ranks.

    Examples:
        >>> match_ranks([[1.0, 0.2]], ["b"], [[1, 0], [1, 0.1], [0, 1]], ["a", "a", "b"]).tolist()
        [2]
    """
    metric = spaces.checked_metric(metric, METRICS)
    probes, asked = labelled(probes, probe_labels, "probes", matching.names_in(gallery))
    gallery, known = labelled(gallery, gallery_labels, "gallery")
    require(
        probes.shape[1] == gallery.shape[1], "The probes' width", probes.shape[1], "the gallery's"
    )
    people = np.unique(known)
    if not (is_known := np.isin(asked, people)).all():
        raise UserError(
            f"probes, row {is_known.argmin()}: {asked[is_known.argmin()].item()!r} is not in the "
            "gallery. Add that person, or remove the row."
        )
    stored = gallery, np.searchsorted(people, known)
    size = blocks.size_for(len(probes), 4 * len(gallery))
    queries = probes, np.searchsorted(people, asked)
    ranks = blocks.map_rows(_ranks, stored, queries, size=size, metric=metric, people=len(people))
    return ranks.astype(int)


def _ranks(stored: Any, block: Any, *, metric: str, people: int) -> jax.Array:
    (gallery, codes), (probes, own) = stored, block
    if metric == "cosine":
        distances = -sphere.pairwise_cosine(gallery, probes)
    else:
        distances = euclidean.pairwise_distance(gallery, probes)
    nearest = jax.ops.segment_min(distances, codes, people)
    return jnp.sum(nearest <= jnp.take_along_axis(nearest, own[None], axis=0), axis=0)


def consecutive_folds(same: np.ndarray) -> np.ndarray | None:
    """The benchmarks' tenths, unless the pairs are sorted so that one would lack a kind."""
    folds = np.arange(len(same)) * FOLDS // max(len(same), 1)
    return folds if len(np.unique(2 * folds + same)) == 2 * FOLDS else None


def checked_pairs(
    same: np.ndarray, folds: ArrayLike | None, source: str
) -> tuple[np.ndarray, np.ndarray]:
    if min(same.sum(), (~same).sum()) < 2:
        raise UserError(
            f"{source} has {same.sum()} pairs of one person and {(~same).sum()} of two. Give two "
            "or more of each kind."
        )
    if folds is None:
        return same, np.where(same, same.cumsum(), (~same).cumsum()) % FOLDS
    folds = aligned(folds, same)[0]
    if len(np.unique(folds)) < 2:
        raise UserError(f"{source} has one fold. Give two or more, or leave the folds out.")
    return same, folds


def _scored(scores: ArrayLike, same: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, same = aligned(np.asarray(scores, float), same)
    if not np.isfinite(scores).all() or set(same.tolist()) != {0, 1}:
        raise UserError("Give finite scores, and flags of which some are true and some false.")
    return scores, same.astype(bool)


def _best_threshold(scores: np.ndarray, same: np.ndarray) -> float:
    """Halfway between two scores. Of several that are as good, the middle one."""
    values, groups = np.unique(scores, return_inverse=True)
    gains = np.concatenate([[0], np.bincount(groups, np.where(same, -1, 1)).cumsum()])
    cuts = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
    best = np.flatnonzero(gains == gains.max())
    return float(cuts[best[len(best) // 2]])
