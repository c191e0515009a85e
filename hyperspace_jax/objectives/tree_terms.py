"""The terms that a label tree adds to any loss, and the ball in which they work."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax import losses
from hyperspace_jax.errors import require
from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses.hierarchy import PROTOTYPES
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.trees import LabelTree

Terms = tuple[ArrayLike, dict[str, jax.Array]]  # What is added to the loss, and what is logged.


@dataclasses.dataclass(frozen=True)
class Ball:
    """How embeddings, taken as tangent vectors, sit in the Poincaré ball."""

    curvature: float | None
    typical_norm: float
    max_norm: float | None

    def curvature_for(self, embeddings: ArrayLike) -> jax.Array:
        """The given c, or the one at which √c |v| has the root mean square `typical_norm`.

        Losses give norms from below 1 to 100. At a fixed c, the large ones all lie at the edge.
        """
        if self.curvature is not None:
            return jnp.asarray(self.curvature, jnp.float32)
        mean_square = jnp.mean(euclidean.norm(embeddings) ** 2)
        return self.typical_norm**2 / jnp.maximum(mean_square, 1e-12)


def none(batch: Batch, tree: LabelTree, ball: Ball) -> Terms:
    """The tree is only used to evaluate the run."""
    return 0.0, {}


def hypstructure(
    batch: Batch,
    tree: LabelTree,
    ball: Ball,
    *,
    cpcc_weight: float = 1.0,
    center_weight: float = 0.01,
    leaves_only: bool = False,
    prototype: str = "midpoint",
) -> Terms:
    """α (1 − HypCPCC) + β HypCenter, the latter as a fraction of the ball's radius."""
    require(cpcc_weight >= 0, "tree_loss.cpcc_weight", cpcc_weight, "at least 0")
    require(center_weight >= 0, "tree_loss.center_weight", center_weight, "at least 0")
    require(prototype in PROTOTYPES, "tree_loss.prototype", prototype, '"midpoint" or "mean"')
    points, c, limit = batch.embeddings, ball.curvature_for(batch.embeddings), ball.max_norm
    cpcc = losses.hyp_cpcc(
        points,
        batch.labels,
        tree,
        c=c,
        max_norm=limit,
        leaves_only=leaves_only,
        prototype=prototype,
    )
    center = jnp.sqrt(c) * losses.hyp_center(points, c=c, max_norm=limit)
    return cpcc_weight * cpcc + center_weight * center, {
        "loss/cpcc": cpcc,
        "loss/center": center,
        "curvature": c,
        "clipped_share": jnp.mean(euclidean.norm(points) > (limit or jnp.inf), dtype=jnp.float32),
    }


def l2_cpcc(
    batch: Batch,
    tree: LabelTree,
    ball: Ball,
    *,
    cpcc_weight: float = 1.0,
    leaves_only: bool = False,
) -> Terms:
    """α (1 − ℓ2-CPCC), the Euclidean baseline."""
    require(cpcc_weight >= 0, "tree_loss.cpcc_weight", cpcc_weight, "at least 0")
    cpcc = losses.l2_cpcc(batch.embeddings, batch.labels, tree, leaves_only=leaves_only)
    return cpcc_weight * cpcc, {"loss/cpcc": cpcc}


TREE_LOSSES: dict[str, Callable[..., Terms]] = {
    "none": none,
    "hypstructure": hypstructure,
    "l2_cpcc": l2_cpcc,
}
