"""Finds each query's best cone without trying most of them. Internal.

No cone scores a query below its distance from the centroid over the cone's height. So classes are
visited in order of that bound for their tallest cone, until it passes the query's best score. The
result is exact. Work is cut into tiles of one shape, whatever the sizes of the classes.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import inner_products, padded
from hyperspace_jax.ood import blocks
from hyperspace_jax.ood.cones import closeness

_TILE_QUERIES = 32
_TILE_CONES = 256
_TILES_PER_CALL = 1024
_PAIRS_PER_BLOCK = 2**22


class Cones(NamedTuple):
    """All cones, class after class, and within a class the tallest first."""

    centroids: jax.Array  # [classes, dim]
    starts: jax.Array  # [classes + 1]: each class's first cone.
    axes: jax.Array  # [cones, dim]
    edges: jax.Array  # [cones]: the least `closeness` that is inside.
    heights: jax.Array  # [cones]


class Best(NamedTuple):
    """For each query. In no cone, the score is infinite and the others are −1."""

    scores: np.ndarray
    classes: np.ndarray
    cones: np.ndarray  # −1 also for a query at a centroid.


def search(cones: Cones, x: np.ndarray) -> Best:
    starts = np.asarray(cones.starts)
    width = min(_TILE_CONES, blocks.bucket(int(np.median(np.diff(starts)))), len(cones.axes))
    # Even a class with no cone has a tile, in which a query can be found at its centroid.
    tiles = np.maximum(-(-np.diff(starts) // width), 1)
    size = blocks.bucket(_PAIRS_PER_BLOCK // tiles.sum())
    size = min(size, blocks.bucket(len(x)))
    found = [
        _search_block(cones, x[span], size, width, tiles) for span in blocks.spans(len(x), size)
    ]
    return Best(*map(np.concatenate, zip(*found, strict=True)))


def _search_block(cones: Cones, x: np.ndarray, size: int, width: int, tiles: np.ndarray) -> Best:
    starts, heights = np.asarray(cones.starts), np.asarray(cones.heights)
    tallest = np.where(
        np.diff(starts) > 0, heights[np.minimum(starts[:-1], len(heights) - 1)], 1e-20
    )
    queries = jnp.asarray(padded(x, size))
    distances = np.asarray(_least_distances(queries, cones.centroids))[: len(x)]
    bounds = distances / tallest.astype(np.float32)
    best = Best(np.full(len(x), np.inf, np.float32), *np.full((2, len(x)), -1))

    def visit(query: np.ndarray, label: np.ndarray, first: int, last: int) -> None:
        """Tries the tiles from `first` to before `last` of each pair's class."""
        counts = np.maximum(np.minimum(tiles[label], last) - first, 0)
        query, label = np.repeat(query, counts), np.repeat(label, counts)
        start = starts[label] + width * (first + _ranks(counts))
        height = np.where(start < starts[label + 1], heights[start % len(heights)], 1e-20)
        hopeful = distances[query, label] < best.scores[query] * height
        _try_tiles(cones, queries, width, best, query[hopeful], label[hopeful], start[hopeful])

    active, count = np.arange(len(x)), 1
    while len(active):
        remaining = bounds[active]
        cutoff = np.partition(remaining, min(count, len(tiles)) - 1)[:, min(count, len(tiles)) - 1]
        at, label = np.nonzero(
            (remaining <= cutoff[:, None]) & (remaining < best.scores[active, None])
        )
        # The tallest cones go first, since a hit among them rules out the rest of the class.
        visit(active[at], label, 0, 1)
        visit(active[at], label, 1, tiles.max())
        bounds[active[at], label] = np.inf
        active, count = active[bounds[active].min(axis=1) < best.scores[active]], 4 * count
    return best


def _try_tiles(
    cones: Cones,
    queries: jax.Array,
    width: int,
    best: Best,
    query: np.ndarray,
    label: np.ndarray,
    start: np.ndarray,
) -> None:
    """Scores each query in the tile of cones that begins at `start`, and updates `best`."""
    if not len(query):
        return
    order = np.argsort(start + label)  # Unlike `start`, this tells classes with no cones apart.
    query, label, start = query[order], label[order], start[order]
    seat = _ranks(np.unique(start + label, return_counts=True)[1]) % _TILE_QUERIES
    job = np.cumsum(seat == 0) - 1
    table = np.zeros((job[-1] + 1, _TILE_QUERIES + 2), np.int32)
    table[job, seat], table[job, -2], table[job, -1] = query, label, start
    results = [
        _run_jobs(cones, queries, padded(table[span], _TILES_PER_CALL), len(table[span]), width)
        for span in blocks.spans(len(table), _TILES_PER_CALL)
    ]
    scores, cone = (np.concatenate(parts)[job, seat] for parts in zip(*results, strict=True))
    np.minimum.at(best.scores, query, scores)
    won = (scores == best.scores[query]) & np.isfinite(scores)
    best.classes[query[won]], best.cones[query[won]] = label[won], cone[won]


@functools.partial(jax.jit, static_argnums=4)
def _run_jobs(
    cones: Cones, queries: jax.Array, table: jax.Array, count: int, width: int
) -> tuple[jax.Array, jax.Array]:
    def run(job: jax.Array, results: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        seats, label, start = table[job, :-2], table[job, -2], table[job, -1]
        offsets = queries[seats] - cones.centroids[label]
        lengths = euclidean.norm(offsets)
        inverse = sphere.inverse_length(lengths)
        first = jnp.minimum(start, len(cones.axes) - width)
        index = first + jnp.arange(width, dtype=jnp.int32)
        axes, edges = (jax.lax.dynamic_slice_in_dim(a, first, width) for a in cones[2:4])
        edges = jnp.where((index >= start) & (index < cones.starts[label + 1]), edges, jnp.inf)
        inside = closeness(offsets * inverse[:, None], axes) >= edges
        cone = jnp.min(jnp.where(inside, index, len(cones.axes)), axis=1)
        scores = lengths / cones.heights.at[cone].get(mode="fill", fill_value=0)
        at_centroid = inverse == 0
        return (
            results[0].at[job].set(jnp.where(at_centroid, 0, scores)),
            results[1].at[job].set(jnp.where(at_centroid, -1, cone)),
        )

    shape = (len(table), _TILE_QUERIES)
    return jax.lax.fori_loop(
        0, count, run, (jnp.zeros(shape, "float32"), jnp.zeros(shape, "int32"))
    )


@jax.jit
def _least_distances(x: jax.Array, centroids: jax.Array) -> jax.Array:
    """Distances from one product, lowered by more than its rounding error."""
    x, centroids = x - centroids.mean(axis=0), centroids - centroids.mean(axis=0)
    squares = jnp.sum(x**2, axis=1, keepdims=True) + jnp.sum(centroids**2, axis=1)
    return jnp.sqrt(jax.nn.relu((1 - 2e-5) * squares - 2 * inner_products(x, centroids)))


def _ranks(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of consecutive groups of these sizes."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
