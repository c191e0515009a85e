"""One prototype for each tree node that a batch touches, in static shapes. Internal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from hyperspace_jax.geometry import euclidean, tangents
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.layout import layout


class Grouping(NamedTuple):
    """The nodes above a batch's examples, in as many slots as such a batch can ever need."""

    nodes: jax.Array  # [slots]: each slot's node.
    filled: jax.Array  # [slots]: whether any example lies below it.
    slots: jax.Array  # [examples, levels]: each one's slots; the number of slots stands for none.

    def means(self, embeddings: jax.Array) -> jax.Array:
        count = len(self.nodes)
        sums = jnp.zeros((count, embeddings.shape[1]), embeddings.dtype)
        sizes = jnp.zeros((count, 1), embeddings.dtype).at[self.slots].add(1, mode="drop")
        return sums.at[self.slots].add(embeddings[:, None], mode="drop") / jnp.maximum(sizes, 1)

    def midpoints(self, embeddings: jax.Array, c: ArrayLike) -> jax.Array:
        return tangents.group_midpoints(embeddings, self.slots, len(self.nodes), c)


def group(tree: LabelTree, labels: jax.Array, mask: jax.Array, *, leaves_only: bool) -> Grouping:
    """Groups examples under their class's node and, unless `leaves_only`, all nodes above it."""
    own = np.array(tree.class_nodes)
    table = own[:, None] if leaves_only else layout(tree).ancestors[own]
    # A batch touches no more nodes of a level than it has examples.
    count = sum(min(len(labels), len(set(level.tolist()) - {-1})) for level in table.T)
    above = jnp.asarray(table)[labels]
    above = jnp.where(mask[:, None] & (above >= 0), above, len(tree.names))
    touched = jnp.zeros(len(tree.names), bool).at[above].set(True, mode="drop")
    slots = (jnp.cumsum(touched) - 1).at[above].get(mode="fill", fill_value=count)
    return Grouping(jnp.nonzero(touched, size=count)[0], jnp.arange(count) < touched.sum(), slots)


def tree_distances(
    tree: LabelTree, first: jax.Array, second: jax.Array, dtype: DTypeLike
) -> jax.Array:
    """`[len(first), len(second)]` lengths of the paths between nodes."""
    ancestors, edges = jnp.asarray(layout(tree).ancestors), jnp.asarray(layout(tree).edges, dtype)
    parted = ancestors[first][:, None] != ancestors[second]
    return jnp.sum(edges[first][:, None] + edges[second], axis=-1, where=parted)


def clipped(v: ArrayLike, max_norm: ArrayLike | None) -> jax.Array:
    v = jnp.asarray(v)
    return v if max_norm is None else euclidean.clip_norm(v, max_norm)
