"""The terms that a label tree adds to any loss."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax import losses
from hyperspace_jax.errors import require
from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses.hierarchy import PROTOTYPES
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.registry import Registry
from hyperspace_jax.registry.limits import NotNegative

Terms = tuple[ArrayLike, dict[str, jax.Array]]  # What is added to the loss, and what is logged.


def none(batch: Batch, task: Task) -> Terms:
    """The tree is only used to evaluate the run."""
    return 0.0, {}


def hypstructure(
    batch: Batch,
    task: Task,
    *,
    cpcc_weight: NotNegative = 1.0,
    center_weight: NotNegative = 0.01,
    leaves_only: bool = False,
    prototype: str = "midpoint",
) -> Terms:
    """α (1 − HypCPCC) + β HypCenter, the latter as a fraction of the ball's radius."""
    require(prototype in PROTOTYPES, "tree_loss.prototype", prototype, '"midpoint" or "mean"')
    tree, ball = task.tree, task.ball
    assert tree is not None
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
    task: Task,
    *,
    cpcc_weight: NotNegative = 1.0,
    leaves_only: bool = False,
) -> Terms:
    """α (1 − ℓ2-CPCC), the Euclidean baseline."""
    assert task.tree is not None
    cpcc = losses.l2_cpcc(batch.embeddings, batch.labels, task.tree, leaves_only=leaves_only)
    return cpcc_weight * cpcc, {"loss/cpcc": cpcc}


TREE_LOSSES = Registry(
    "tree_loss", {terms.__name__: terms for terms in (none, hypstructure, l2_cpcc)}, 2, "built in"
)
