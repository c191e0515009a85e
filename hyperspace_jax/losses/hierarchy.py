"""Losses that make embeddings follow a label tree. Add them to any other loss."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import euclidean, poincare
from hyperspace_jax.losses import correlation, prototypes
from hyperspace_jax.losses.batches import shared, whole_batch
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.layout import layout

PROTOTYPES = ("midpoint", "mean")


def hyp_cpcc(
    embeddings: ArrayLike,
    labels: ArrayLike,
    tree: LabelTree,
    *,
    c: ArrayLike = 1.0,
    max_norm: ArrayLike | None = None,
    leaves_only: bool = False,
    prototype: str = "midpoint",
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """1 − HypCPCC, from HypStructure (Sinha, Zeng, Yamada and Zhao, NeurIPS 2024).

    Each tree node above an example gets a prototype in the Poincaré ball. CPCC is the Pearson
    correlation, over pairs of those nodes, between tree distance and Poincaré distance. Where it
    is undefined (under three nodes, or no variance), the loss is 1 with gradient 0.

    Args:
        embeddings: `[batch, dim]` tangent vectors at the origin, of any float type.
        labels: `[batch]` indices into `tree.class_names`.
        tree: The label tree.
        c: The ball's curvature is −c. Choose it so that √c |embedding| is near 1.
        max_norm: Shortens longer tangent vectors to this. The authors' clip is 3.106 / √c.
        leaves_only: Whether only the classes' own nodes count, and none above them.
        prototype: "midpoint", the Einstein midpoint in the ball; or "mean", the Euclidean mean,
            which is then mapped.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        A scalar in [0, 2]. A label out of range gives NaN.

    Examples:
        >>> tree = LabelTree.from_paths(["pet/cat", "pet/dog", "wild/owl"], ["cat", "dog", "owl"])
        >>> points = jnp.array([[1.0, 0.3], [1.0, -0.3], [-1.0, 0.0]])
        >>> round(float(hyp_cpcc(points, jnp.arange(3), tree, leaves_only=True)), 4) + 0.0
        0.0
    """
    if prototype not in PROTOTYPES:
        raise ValueError(f'prototype must be "midpoint" or "mean", but is {prototype!r}.')
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    grouping = prototypes.group(tree, labels, mask, leaves_only=leaves_only)
    if prototype == "midpoint":
        points = grouping.midpoints(prototypes.clipped(embeddings, max_norm), c)
    else:
        points = prototypes.clipped(grouping.means(embeddings), max_norm)

    def distance(u: jax.Array, v: jax.Array) -> jax.Array:
        return poincare.pairwise_distance_from_tangents(u, v, c)

    return shared(_loss(distance, points, grouping, tree, labels), axis_name)


def l2_cpcc(
    embeddings: ArrayLike,
    labels: ArrayLike,
    tree: LabelTree,
    *,
    leaves_only: bool = False,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """1 − ℓ2-CPCC (Zeng et al., ICLR 2023): `hyp_cpcc` with means and Euclidean distance.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` indices into `tree.class_names`.
        tree: The label tree.
        leaves_only: Whether only the classes' own nodes count, and none above them.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        A scalar in [0, 2].

    Examples:
        >>> paths = ["pet/cat", "pet/dog", "wild/owl"]
        >>> tree = hx.LabelTree.from_paths(paths, ["cat", "dog", "owl"])
        >>> points = np.array([[1.0, 0.3], [1.0, -0.3], [-1.0, 0.0]])
        >>> bool(l2_cpcc(points, np.arange(3), tree, leaves_only=True) < 1e-4)
        True
    """
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    grouping = prototypes.group(tree, labels, mask, leaves_only=leaves_only)
    # Distances ignore a common offset, and are more exact without it.
    offset = jax.lax.stop_gradient(embeddings[mask.argmax()])
    points = grouping.means(embeddings - offset)
    return shared(_loss(euclidean.pairwise_distance, points, grouping, tree, labels), axis_name)


def hyp_center(
    embeddings: ArrayLike,
    *,
    c: ArrayLike = 1.0,
    max_norm: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """HypCenter: the Euclidean norm, in the ball, of the whole batch's Einstein midpoint.

    It draws the tree's root to the origin.

    Args:
        embeddings: `[batch, dim]` tangent vectors at the origin, of any float type.
        c: The ball's curvature is −c.
        max_norm: Shortens longer tangent vectors to this.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> round(float(hyp_center(jnp.array([[1.0, 0.0], [-1.0, 0.0]]))), 4)
        0.0
    """
    embeddings, _, mask = whole_batch(embeddings, None, where, axis_name)
    midpoint = poincare.midpoint_from_tangents(prototypes.clipped(embeddings, max_norm), mask, c)
    return shared(euclidean.norm(poincare.expmap0(midpoint, c)), axis_name)


def _loss(
    distance: Callable[[jax.Array, jax.Array], jax.Array],
    points: jax.Array,
    grouping: prototypes.Grouping,
    tree: LabelTree,
    labels: jax.Array,
) -> jax.Array:
    def distances_from(slots: jax.Array) -> jax.Array:
        in_tree = prototypes.tree_distances(
            tree, grouping.nodes[slots], grouping.nodes, points.dtype
        )
        return jnp.stack([in_tree, distance(points[slots], points)])

    height = jnp.asarray(layout(tree).edges.sum(axis=1).max(), points.dtype)
    resolution = jnp.finfo(points.dtype).eps * jnp.stack(
        [8 * height, 256 * euclidean.norm(points).max()]
    )
    cpcc = correlation.over_pairs(distances_from, grouping.filled, resolution)
    known = jnp.all((labels >= 0) & (labels < len(tree.class_names)))
    return jnp.where(known, 1 - cpcc, jnp.nan)
