"""SpherePair's baselines that refine k-means centres in a pretrained autoencoder."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hyperspace_jax import clustering
from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses import assignments
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.pair_protocol import Decoder, PairObjective, Undecayed
from hyperspace_jax.registry.limits import NotNegative


class _Centered(PairObjective):
    needs_pretraining = True

    def __init__(self, task: Task) -> None:
        self.centers = Undecayed(jnp.zeros((task.num_clusters, task.embedding_dim), jnp.float32))

    def start(self, embeddings: np.ndarray, seed: int) -> None:
        shape = self.centers.shape
        found = clustering.fit(embeddings, shape[0], metric="euclidean", seed=seed).centers
        self.centers.set(np.resize(found, shape))  # Repeats, if there are too few.

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return assignments.student_t(embeddings, self.centers.get())


class CIDEC(_Centered):
    """Zhang, Basu and Davidson, ECML 2019: self-training, reconstruction, and q_a·q_b."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        kl_weight: NotNegative = 0.1,
        linked_weight: NotNegative = 0.1,
    ) -> None:
        super().__init__(task)
        self.decoder = Decoder(task, rngs)
        self.kl_weight, self.linked_weight = kl_weight, linked_weight

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        chance = assignments.agreement(self.scores(first), self.scores(second))
        weights = jnp.where(linked, self.linked_weight, 1)
        return weights * assignments.binary_cross_entropy(chance, linked)

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        divergence = assignments.self_training(self.scores(embeddings)).mean()
        return self.kl_weight * divergence + self.decoder.error(embeddings, targets)


class SDEC(_Centered):
    """Ren et al., 2019: self-training, plus λ (linked − unlinked squared distances)."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, pair_weight: NotNegative = 1e-5) -> None:
        super().__init__(task)
        self.pair_weight = pair_weight

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        return jnp.where(linked, 1, -1) * self.pair_weight * euclidean.distance(first, second) ** 2

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        return assignments.self_training(self.scores(embeddings)).mean()


class DCGMM(_Centered):
    """Manduchi et al., NeurIPS 2021: a VAE with a Gaussian-mixture prior, and ±W q_a·q_b.

    The embedding is the posterior's mean. Its variance is a linear function of that mean, so that
    any backbone serves. Components have equal weights, and the decoder has unit variance.
    """

    def __init__(self, task: Task, rngs: nnx.Rngs, *, pair_weight: NotNegative = 1000.0) -> None:
        super().__init__(task)
        self.decoder = Decoder(task, rngs)
        self.log_variances = Undecayed(jnp.zeros(self.centers.shape, jnp.float32))
        dim, zeros = task.embedding_dim, nnx.initializers.zeros
        self.posterior = nnx.Linear(dim, dim, kernel_init=zeros, rngs=rngs)
        self.pair_weight = pair_weight

    def start(self, embeddings: np.ndarray, seed: int) -> None:
        super().start(embeddings, seed)
        centers = np.asarray(self.centers.get())
        nearest = centers[clustering.Clusters(centers, metric="euclidean").assign(embeddings)]
        # As wide as the squared distance to a centre, since saturated q would pass no gradient.
        spread = np.log(np.mean((embeddings - nearest) ** 2) * centers.shape[1] + 1e-6)
        self.log_variances.set(spread)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(self._log_densities(embeddings))

    def pair_loss(self, first: jax.Array, second: jax.Array, linked: jax.Array) -> jax.Array:
        chance = assignments.agreement(self.scores(first), self.scores(second))
        return jnp.where(linked, -1, 1) * self.pair_weight * chance

    def example_loss(self, embeddings: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
        """The negative evidence bound from one sample, without its constants."""
        log_variance = jnp.clip(self.posterior(embeddings) - 2, -20, 20)
        drawn = embeddings + jnp.exp(log_variance / 2) * jax.random.normal(key, embeddings.shape)
        log_prior = jax.nn.logsumexp(self._log_densities(drawn), axis=-1)
        divergence = jnp.mean(-log_variance.sum(axis=-1) / 2 - log_prior)
        return targets.shape[1] / 2 * self.decoder.error(drawn, targets) + divergence

    def _log_densities(self, points: jax.Array) -> jax.Array:
        squares, logs = (points[:, None] - self.centers.get()) ** 2, self.log_variances.get()
        return -jnp.sum(squares * jnp.exp(-logs) + logs, axis=-1) / 2
