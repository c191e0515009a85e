"""Finds each query's best cone without trying most of them. Internal.

No cone scores a query below its distance from the centroid over the cone's height. So a class's
cones are cut into tiles, the tallest first, and a query tries only the tiles whose bound is below
its best score so far, the most promising first. The result is exact. Queries that want the same
tile are gathered into jobs of one shape, so the whole search is one compiled program.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hyperspace_jax.distributed import blocks
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.ood.cones import closeness

_SEATS = 32  # The queries of a job.
_TILE_CONES = 256
_COUNTED = 16  # Queries are counted in groups of this many, to find a job's seats quickly.
# Each round reaches this far from a query's least bound towards its mean. A last takes the rest.
_REACHES = (0.05, 0.3, 0.6, 1.0)


class Cones(NamedTuple):
    """All cones, class after class, and within a class the tallest first."""

    centroids: jax.Array  # [classes, dim]
    starts: jax.Array  # [classes + 1]: each class's first cone.
    axes: jax.Array  # [cones, dim]
    edges: jax.Array  # [cones]: the least `closeness` that is inside.
    heights: jax.Array  # [cones]

    @property
    def width(self) -> int:
        """The cones of a tile."""
        count = len(self.axes)
        return min(_TILE_CONES, blocks.bucket(count // len(self.centroids)), count)

    @property
    def tiles(self) -> int:
        """The most that classes of any sizes could need."""
        return len(self.axes) // self.width + len(self.centroids)


class Best(NamedTuple):
    """Each query's best cone. In no cone, the score is infinite and the others are −1."""

    scores: jax.Array
    classes: jax.Array
    cones: jax.Array  # −1 also for a query at a centroid.


class _Tiles(NamedTuple):
    labels: jax.Array
    starts: jax.Array


# Each query's score, and what gave it: a cone, or for a centroid the cones' number plus its class.
Found = tuple[jax.Array, jax.Array]


def search(cones: Cones, x: jax.Array) -> Best:
    count, total = len(x), len(cones.axes)
    x = blocks.padded(x, count + -count % _COUNTED)
    # Even a class with no cone has a tile, in which a query can be found at its centroid.
    each = jnp.maximum(-(-jnp.diff(cones.starts) // cones.width), 1)
    numbers = jnp.arange(cones.tiles)
    labels = jnp.repeat(jnp.arange(len(each)), each, total_repeat_length=cones.tiles)
    starts = cones.starts[labels] + cones.width * (numbers - (jnp.cumsum(each) - each)[labels])
    has_cones = starts < cones.starts[labels + 1]
    tallest = jnp.where(has_cones, cones.heights.at[starts].get(mode="clip"), 1e-20)
    bounds = _least_distances(cones.centroids, x)[labels] / tallest[:, None]
    bounds = jnp.where(numbers[:, None] < each.sum(), bounds, jnp.inf)

    least, mean = bounds.min(axis=0), bounds.mean(axis=0, where=has_cones[:, None])
    cutoffs = least + jnp.array(_REACHES, x.dtype)[:, None] * (mean - least)
    cutoffs = jnp.pad(cutoffs, [(1, 1), (0, 0)], constant_values=(-jnp.inf, jnp.inf))

    def in_round(at: jax.Array, found: Found) -> Found:
        wanted = (cutoffs[at] < bounds) & (bounds <= cutoffs[at + 1]) & (bounds < found[0])
        return _try_tiles(cones, _Tiles(labels, starts), x, wanted, found)

    nothing = jnp.full_like(least, jnp.inf), jnp.full_like(least, -1, jnp.int32)
    scores, winners = jax.lax.fori_loop(0, len(cutoffs) - 1, in_round, nothing)
    scores, winners = scores[:count], winners[:count]
    of_cone = jnp.searchsorted(cones.starts, winners, side="right") - 1
    is_cone = winners < total
    return Best(
        scores, jnp.where(is_cone, of_cone, winners - total), jnp.where(is_cone, winners, -1)
    )


def _try_tiles(cones: Cones, tiles: _Tiles, x: jax.Array, wanted: jax.Array, found: Found) -> Found:
    """Scores each query in the tiles that `wanted`, `[tiles, queries]`, marks for it."""
    groups = wanted.reshape(len(wanted), -1, _COUNTED)
    seated = jnp.cumsum(groups.sum(axis=2, dtype=jnp.int32), axis=1)
    jobs = -(-seated[:, -1] // _SEATS)
    ends = jnp.cumsum(jobs)
    at_once = blocks.size_for(cones.tiles, cones.width * x.shape[1], gathered=True)

    def seats_of(job: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The job's tile and its queries. An empty seat has a number past the last query's."""
        tile = jnp.minimum(jnp.sum(ends <= job), len(ends) - 1)
        ranks = (_SEATS * (job - ends[tile] + jobs[tile]) + jnp.arange(_SEATS))[:, None]
        group = jnp.sum(seated[tile] <= ranks, axis=1)
        marks = groups[tile, group]
        before = seated[tile, group] - marks.sum(axis=1)
        return tile, _COUNTED * group + jnp.sum(
            before[:, None] + marks.cumsum(axis=1) <= ranks, axis=1
        )

    def run(batch: jax.Array, found: Found) -> Found:
        tile, seats = jax.vmap(seats_of)(at_once * batch + jnp.arange(at_once))
        in_tile = jax.vmap(functools.partial(_in_tile, cones))
        scores, winners = in_tile(tiles.labels[tile], tiles.starts[tile], x[seats])
        best = found[0].at[seats].min(scores, mode="drop")
        has_won = (scores == best[seats]) & (scores < jnp.inf)
        return best, found[1].at[jnp.where(has_won, seats, len(x))].set(winners, mode="drop")

    return jax.lax.fori_loop(0, -(-ends[-1] // at_once), run, found)


def _in_tile(cones: Cones, label: jax.Array, start: jax.Array, x: jax.Array) -> Found:
    offsets, total = x - cones.centroids[label], len(cones.axes)
    lengths = euclidean.norm(offsets)
    inverse = sphere.inverse_length(lengths)
    first = jnp.minimum(start, total - cones.width)
    index = first + jnp.arange(cones.width)
    axes, edges = (jax.lax.dynamic_slice_in_dim(a, first, cones.width) for a in cones[2:4])
    edges = jnp.where((index >= start) & (index < cones.starts[label + 1]), edges, jnp.inf)
    inside = closeness(offsets * inverse[:, None], axes) >= edges
    cone = jnp.min(jnp.where(inside, index, total), axis=1)
    scores = lengths / cones.heights.at[cone].get(mode="fill", fill_value=0)
    at_centroid = inverse == 0
    winners = jnp.where(at_centroid, total + label, cone)
    return jnp.where(at_centroid, 0, scores), winners.astype(jnp.int32)


def _least_distances(centroids: jax.Array, x: jax.Array) -> jax.Array:
    """`[classes, queries]` distances from one product, lowered by more than its rounding error."""
    x, centroids = x - centroids.mean(axis=0), centroids - centroids.mean(axis=0)
    squares = jnp.sum(centroids**2, axis=1, keepdims=True) + jnp.sum(x**2, axis=1)
    return jnp.sqrt(jax.nn.relu((1 - 2e-5) * squares - 2 * inner_products(centroids, x)))
