"""SpherePair's baselines that train from random weights: two softmax heads and a metric."""

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses import assignments
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.pair_protocol import PairObjective, Undecayed
from hyperspace_jax.registry.limits import NotNegative, Positive


class VanillaDCC(PairObjective):
    """Hsu et al., ICLR 2019: a softmax head, with binary cross-entropy on q_a·q_b."""

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        self.output = nnx.Linear(task.embedding_dim, task.num_clusters or 0, rngs=rngs)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(self.output(embeddings))

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        chance = assignments.agreement(self.scores(first), self.scores(second))
        return assignments.binary_cross_entropy(chance, linked)


class VolMaxDCC(VanillaDCC):
    """Nguyen et al., ICML 2023: q_aᵀ B q_b with a learnt B in [0, 1], minus λ log det(QᵀQ)."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, volume_weight: NotNegative = 0.01) -> None:
        super().__init__(task, rngs)
        # B starts near the identity, where the loss is VanillaDCC's.
        self.mixing_logits = Undecayed(8 * jnp.eye(self.output.out_features) - 4)
        self.volume_weight = volume_weight

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        mixing = jax.nn.sigmoid(self.mixing_logits.get())
        chance = assignments.agreement(self.scores(first), self.scores(second), mixing)
        return assignments.binary_cross_entropy(chance, linked)

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        return -self.volume_weight * assignments.log_volume(self.scores(embeddings))


class AutoEmbedder(PairObjective):
    """Ohi et al., 2020: d² if linked, and (α − min(d, α))² if not. Then k-means."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, margin: Positive = 10.0) -> None:
        self.margin = margin

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        distance = euclidean.distance(first, second)
        return jnp.where(linked, distance, jnp.maximum(self.margin - distance, 0)) ** 2
