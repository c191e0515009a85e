"""The built-in regularisers. `weight` is each one's default multiple in the loss."""

from typing import Annotated

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses.hierarchy import PROTOTYPES
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.registry.limits import NotNegative, one_of
from hyperspace_jax.trees import LabelTree

Prototype = Annotated[str, one_of(*PROTOTYPES)]


class Center(nnx.Module):
    """The pull to class centres, which the optimiser trains."""

    weight, needs_labels = 0.003, True

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        self.centers = jax.tree.map(jnp.zeros_like, task.class_weights(rngs))

    def __call__(self, batch: Batch) -> jax.Array:
        return losses.center(batch.embeddings, self.centers[...], batch.labels)


class OrthogonalProjection(nnx.Module):
    """Aligns each class, and sets classes at right angles."""

    needs_labels = True

    def __init__(self, task: Task, rngs: nnx.Rngs, *, gamma: NotNegative = 0.5) -> None:
        self.gamma = gamma

    def __call__(self, batch: Batch) -> jax.Array:
        return losses.orthogonal_projection(batch.embeddings, batch.labels, gamma=self.gamma)


class HypCPCC(nnx.Module):
    """1 − the correlation of distances in the ball with those in the label tree."""

    needs_labels = True

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        leaves_only: bool = False,
        prototype: Prototype = "midpoint",
    ) -> None:
        self.tree, self.ball = nnx.static(_tree_of(task)), nnx.static(task.ball)
        self.leaves_only, self.prototype = leaves_only, prototype

    def __call__(self, batch: Batch) -> jax.Array:
        return losses.hyp_cpcc(
            batch.embeddings,
            batch.labels,
            self.tree,
            c=self.ball.curvature_for(batch.embeddings),
            max_norm=self.ball.max_norm,
            leaves_only=self.leaves_only,
            prototype=self.prototype,
        )

    def logs(self, batch: Batch) -> dict[str, jax.Array]:
        is_clipped = euclidean.norm(batch.embeddings) > (self.ball.max_norm or jnp.inf)
        return {
            "curvature": self.ball.curvature_for(batch.embeddings),
            "clipped_share": jnp.mean(is_clipped, dtype=jnp.float32),
        }


class HypCenter(nnx.Module):
    """How far the batch's midpoint lies from the origin, as a fraction of the ball's radius."""

    weight = 0.01

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        self.ball = nnx.static(task.ball)

    def __call__(self, batch: Batch) -> jax.Array:
        c = self.ball.curvature_for(batch.embeddings)
        return jnp.sqrt(c) * losses.hyp_center(batch.embeddings, c=c, max_norm=self.ball.max_norm)


class L2CPCC(nnx.Module):
    """HypCPCC's Euclidean baseline."""

    needs_labels = True

    def __init__(self, task: Task, rngs: nnx.Rngs, *, leaves_only: bool = False) -> None:
        self.tree, self.leaves_only = nnx.static(_tree_of(task)), leaves_only

    def __call__(self, batch: Batch) -> jax.Array:
        labelled = batch.embeddings, batch.labels
        return losses.l2_cpcc(*labelled, self.tree, leaves_only=self.leaves_only)


def _tree_of(task: Task) -> LabelTree:
    if task.tree is None:
        raise UserError(
            "CPCC needs a label tree. Pass --tree (in Python, tree=) with a table of parent and "
            "child, nested JSON, or one path per class."
        )
    return task.tree
