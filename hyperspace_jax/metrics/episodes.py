"""Few-shot accuracy, over random episodes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import spatial, stats

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import spaces
from hyperspace_jax.metrics import checks


def few_shot(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    ways: int = 20,
    shots: int = 1,
    queries: int = 5,
    episodes: int = 1000,
    metric: str = "euclidean",
    seed: int = 0,
) -> dict[str, float]:
    """How often a query's nearest prototype is of its class (Snell et al., NeurIPS 2017).

    An episode draws `ways` classes. Each gives `shots` examples, whose mean is its prototype, and
    `queries` others. A tie counts as wrong, and the order of the examples does not matter.

    Args:
        embeddings: `[examples, dim]`.
        labels: `[examples]`, of any type. Classes with too few examples are left out.
        ways: The classes of an episode.
        shots: The support examples of each.
        queries: The queries of each.
        episodes: How many are drawn.
        metric: "euclidean"; or "cosine", which first scales each embedding to length 1.
        seed: Chooses the episodes.

    Returns:
        The mean `accuracy`; `interval`, half the width of its 95% confidence interval over the
        episodes; and `classes`, how many could be drawn.

    Examples:
        >>> few_shot([[0], [1], [8], [9]], list("aabb"), ways=2, queries=1)["accuracy"]
        1.0
    """
    points, labels = checks.labelled(embeddings, labels, "embeddings")
    is_cosine = spaces.checked_metric(metric, ("euclidean", "cosine")) == "cosine"
    least = {"ways": (ways, 2), "shots": (shots, 1), "queries": (queries, 1)}
    for name, (value, bound) in (least | {"episodes": (episodes, 2)}).items():
        require(value >= bound and value == int(value), name, value, f"a count of {bound} or more")
    codes = np.unique(labels, return_inverse=True)[1]
    order = np.lexsort((*points.T[::-1], codes))
    by_class = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    by_class = [rows for rows in by_class if len(rows) >= shots + queries]
    if len(by_class) < ways:
        raise UserError(
            f"{ways}-way episodes need as many classes of {shots + queries} examples, and there "
            f"are {len(by_class)}. Lower ways, shots or queries."
        )
    random, own, found = np.random.RandomState(seed), np.eye(ways, dtype=bool)[:, None], []
    for _ in range(episodes):
        classes = random.permutation(len(by_class))[:ways]
        rows = [random.permutation(by_class[at])[: shots + queries] for at in classes]
        drawn = _unit(points[rows]) if is_cosine else points[rows].astype(float)
        prototypes = drawn[:, :shots].mean(axis=1)
        prototypes = _unit(prototypes) if is_cosine else prototypes
        distances = spatial.distance.cdist(np.concatenate(drawn[:, shots:]), prototypes)
        distances = distances.reshape(ways, queries, ways)
        to_others = np.where(own, np.inf, distances).min(axis=2)
        found.append(np.mean(np.where(own, distances, 0).sum(axis=2) < to_others))
    half = stats.t.ppf(0.975, episodes - 1) * np.std(found, ddof=1) / np.sqrt(episodes)
    return {"accuracy": float(np.mean(found)), "interval": float(half), "classes": len(by_class)}


def _unit(points: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(points := points.astype(float), axis=-1, keepdims=True)
    return points / np.where(lengths > 0, lengths, 1)
