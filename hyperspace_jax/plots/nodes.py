"""The prototypes that the tree plots draw. Internal."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import require
from hyperspace_jax.losses import prototypes
from hyperspace_jax.metrics import checks
from hyperspace_jax.trees import LabelTree


def node_midpoints(
    embeddings: ArrayLike, labels: ArrayLike, tree: LabelTree, c: float
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """The checked embeddings, their class indices, and the midpoint of each node that has any."""
    require(c > 0, "c", c, "above 0")
    vectors, labels = checks.labelled(embeddings, labels, "embeddings", any_spelling=True)
    labels = checks.class_indices(labels, tree, "labels")
    nodes, filled, points = jax.device_get(_midpoints(vectors, labels, tree, c))
    return vectors, labels, dict(zip(nodes[filled].tolist(), points[filled], strict=True))


@jax.jit
def _midpoints(
    vectors: jax.Array, labels: jax.Array, tree: LabelTree, c: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    grouping = prototypes.group(tree, labels, jnp.ones(len(vectors), bool), leaves_only=False)
    return grouping.nodes, grouping.filled, grouping.midpoints(vectors, c)
