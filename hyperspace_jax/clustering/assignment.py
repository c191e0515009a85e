"""Cuts embeddings into clusters, and assigns new examples to them."""

from __future__ import annotations

import dataclasses
import numbers
import warnings
from collections.abc import Callable

import numpy as np
import threadpoolctl
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from sklearn import cluster, exceptions, metrics, preprocessing

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.tables import matching


def _kmeans(points: np.ndarray, count: int, seed: int, starts: int) -> np.ndarray:
    # With more threads, sums are taken in an order that varies from run to run.
    with threadpoolctl.threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)  # Too few distinct examples.
        return cluster.KMeans(count, n_init=starts, random_state=seed).fit(points).labels_


def _ward(points: np.ndarray, count: int, seed: int, starts: int) -> np.ndarray:
    if len(points) == count:
        return np.arange(count)
    return hierarchy.fcluster(hierarchy.ward(points), count, "maxclust")


# Each method, and the most examples that it sees. Ward's memory grows with their square.
METHODS: dict[str, tuple[Callable[[np.ndarray, int, int, int], np.ndarray], int]] = {
    "kmeans": (_kmeans, 50_000),
    "hierarchical": (_ward, 8_000),
}


@dataclasses.dataclass(frozen=True)
class Clusters:
    """Centres, in order of falling cluster size.

    Attributes:
        centers: `[clusters, dim]`, of length 1 for "cosine".
        metric: "cosine" or "euclidean".
        columns: Those of the data frame that was clustered, to which another's are matched.
    """

    centers: np.ndarray
    metric: str
    columns: tuple[str, ...] = ()

    def assign(self, embeddings: ArrayLike) -> np.ndarray:
        """`[examples]`: the number of each example's nearest centre."""
        x = checked_rows(matching.in_order(embeddings, self.columns, "embeddings"), "embeddings")
        if x.shape[1] != self.centers.shape[1]:
            raise UserError(
                f"embeddings has {x.shape[1]} columns, but the centres have "
                f"{self.centers.shape[1]}. Embed new examples as the clustered ones were."
            )
        if not len(x):
            return np.zeros(0, np.int64)
        return metrics.pairwise_distances_argmin(_points(x, self.metric), self.centers)


def fit(
    embeddings: ArrayLike,
    count: int,
    *,
    method: str = "kmeans",
    metric: str = "cosine",
    seed: int = 0,
    starts: int = 10,
) -> Clusters:
    """Finds `count` clusters, or fewer if there are fewer distinct examples. It runs on the host.

    Args:
        embeddings: `[examples, dim]`.
        count: K.
        method: "kmeans", on up to 50,000 examples; or "hierarchical", which is Ward's
            linkage on up to 8,000. Either way, `assign` gives an example to the nearest centre.
        metric: "cosine", which scales examples and centres to length 1, or "euclidean".
        seed: For the starts, and for the sample of a large set.
        starts: k-means keeps the best of this many.

    Returns:
        The `Clusters`, whose `assign` takes any examples.

    Examples:
        >>> fit([[1, 0], [9, 1], [0, 2]], 2).assign([[0, 5], [5, 0]]).tolist()
        [1, 0]
    """
    x = checked_rows(embeddings, "embeddings")
    require(method in METHODS, "method", method, f"one of {listing(METHODS)}")
    require(metric in ("cosine", "euclidean"), "metric", metric, "cosine or euclidean")
    check_count(count, len(x), "count")
    require(starts >= 1, "starts", starts, "at least 1")
    cut, most = METHODS[method]
    points = _points(x[sample(len(x), max(most, count), seed)], metric)
    found = cut(points, count, seed, starts)
    names, sizes = np.unique(found, return_counts=True)
    by_size = names[np.argsort(-sizes, kind="stable")]
    centers = np.stack([points[found == name].mean(axis=0) for name in by_size])
    return Clusters(_points(centers, metric), metric, matching.names_in(embeddings))


def metric_for(on_sphere: bool) -> str:
    return "cosine" if on_sphere else "euclidean"


def check_count(count: int, size: int, option: str) -> None:
    holds = isinstance(count, numbers.Integral) and 1 <= count <= size
    require(holds, option, count, f"a whole number above 0 and at most the {size} examples")


def sample(size: int, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.RandomState(seed).permutation(size)[:most])


def _points(x: np.ndarray, metric: str) -> np.ndarray:
    return preprocessing.normalize(x) if metric == "cosine" else x
