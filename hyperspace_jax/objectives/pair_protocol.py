"""What the training loop asks of a loss that learns from pairs."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from hyperspace_jax.models.mlp import MLP
from hyperspace_jax.models.task import Task


class PairObjective(nnx.Module):
    """A loss on linked and unlinked pairs, with what it learns. Its runs need no labels.

    A subclass is built, and gets its options, as an `Objective` does. It must define `pair_loss`;
    the rest is optional. A step minimises the mean of `pair_loss`, plus `example_loss`.

    Attributes:
        on_sphere: Whether the network scales its embeddings to length 1. They are then clustered
            by angle, and their number of clusters can be read from the PCA curve.
        needs_pretraining: Whether an unset `pretrain.steps` means some steps, rather than none.
    """

    on_sphere: bool = False
    needs_pretraining: bool = False

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        """`[pairs]` losses, from two `[pairs, dim]` embeddings and `[pairs]` booleans."""
        raise NotImplementedError

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        """A scalar term on examples that are drawn from all the data, paired or not.

        Args:
            embeddings: `[examples, dim]`, of the augmented examples.
            targets: `[examples, features]`, the examples before augmentation, standardised and
                flat.
            key: New at each step, and the same after a resume.
        """
        return jnp.zeros(())

    def scores(self, embeddings: jax.Array) -> jax.Array:
        """`[examples, task.num_clusters]`, if the loss assigns examples itself. It then needs K."""
        raise NotImplementedError

    def start(self, embeddings: np.ndarray, seed: int) -> None:
        """Runs on the host after any pretraining, to set parameters from training embeddings."""

    def advice(self, num_clusters: int) -> str | None:
        """A warning for the user, if the options cannot serve this many clusters."""
        return None


def assigns_clusters(objective: type[PairObjective]) -> bool:
    return objective.scores is not PairObjective.scores


class Undecayed(nnx.Module):
    """A learnt matrix that is kept flat, since weight decay would pull a matrix to zero."""

    def __init__(self, start: jax.Array) -> None:
        self.shape, self.flat = start.shape, nnx.Param(start.ravel())

    def get(self) -> jax.Array:
        return self.flat[...].reshape(self.shape)

    def set(self, values: ArrayLike) -> None:
        self.flat[...] = jnp.broadcast_to(jnp.asarray(values, jnp.float32), self.shape).ravel()


class Decoder(MLP):
    """The mirror image of the encoder's dense layers. Pretraining trains `objective.decoder`."""

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        codes, features = (task.embedding_dim,), math.prod(task.input_shape)
        mirrored = Task(class_names=(), embedding_dim=features, input_shape=codes)
        super().__init__(mirrored, rngs, hidden=task.hidden[::-1])

    def error(self, embeddings: jax.Array, targets: jax.Array) -> jax.Array:
        """The mean squared error over examples and features."""
        return jnp.mean((self(embeddings, None) - targets) ** 2)
