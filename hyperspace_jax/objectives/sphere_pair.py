"""SpherePair as an objective."""

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import clustering, losses
from hyperspace_jax.errors import require
from hyperspace_jax.losses.conventions import AtLeastOne
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.pair_protocol import Decoder, PairObjective
from hyperspace_jax.registry.limits import NotNegative


class SpherePair(PairObjective):
    """The angular pair loss, plus λ times the error of decoding the unit embedding."""

    on_sphere = True

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        omega: AtLeastOne = 2.0,
        reconstruction_weight: NotNegative = 0.02,
    ) -> None:
        require(task.embedding_dim > 1, "model.embedding_dim", task.embedding_dim, "at least 2")
        self.omega, self.reconstruction_weight = omega, reconstruction_weight
        self.dim = task.embedding_dim
        if reconstruction_weight:
            self.decoder = Decoder(task, rngs)

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        return losses.sphere_pair(first, second, linked, omega=self.omega)

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        if not self.reconstruction_weight:
            return jnp.zeros(())
        return self.reconstruction_weight * self.decoder.error(embeddings, targets)

    def advice(self, num_clusters: int) -> str | None:
        conflict = f"so {num_clusters} clusters cannot all lie π/ω apart. Raise it to at least"
        if num_clusters < 2:
            return None
        if self.omega < (bound := clustering.omega_bound(num_clusters)) - 1e-3:
            return f"loss.omega is {self.omega}, {conflict} {bound:.3f}."
        if self.dim < num_clusters - 1:
            return (
                f"model.embedding_dim is {self.dim}, which is not sure to have room for "
                f"{num_clusters} clusters. Raise it to at least {num_clusters - 1}."
            )
        return None
