"""The hypercones' ablation: the same score with no cones."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.ood import lengths, passes
from hyperspace_jax.ood.hypercones import OUTSIDE
from hyperspace_jax.ood.protocol import DeviceScorer, Reference


class ClassSpheres(DeviceScorer):
    """The least |x − centroid| / radius over the classes, where a radius is as a cone's height."""

    grows_with_length = True
    needs: ClassVar[tuple[str, ...]] = ("labels",)
    centroids: jax.Array
    radii: jax.Array
    normalize: bool = struct.field(pytree_node=False)
    accepted_lengths: np.ndarray | None = None

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(options["deviations"] >= 0, "deviations", options["deviations"], "at least 0")
        return cls.needs

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        if sizes.max() < 2:
            raise UserError("no class has two examples, so none has a radius. Use knn.")

    @classmethod
    def fit(
        cls, reference: Reference, *, deviations: float = 2.0, normalize: bool | None = None
    ) -> Self:
        """The options are those of `hac`. A class with no radius is left out."""
        present, labels = np.unique(reference.labels, return_inverse=True)
        normalize, accepted = lengths.decided(normalize, reference.features, labels)
        features = passes.unit_rows(reference.features) if normalize else reference.features
        centroids, sizes = passes.class_means(features, labels, len(present)), np.bincount(labels)
        offsets = (features[span] - centroids[labels[span]] for span in passes.spans(len(labels)))
        distances = np.concatenate([np.linalg.norm(part, axis=1) for part in offsets])
        means = np.bincount(labels, distances) / sizes
        stds = np.sqrt(np.bincount(labels, (distances - means[labels]) ** 2) / sizes)
        if not (kept := means > 1e-12).any():
            raise UserError("No class has two distinct examples, so none has a radius. Use knn.")
        parts = centroids[kept], (means + deviations * stds)[kept]
        centres, radii = (jnp.asarray(part, jnp.float32) for part in parts)
        return cls(centres, radii, normalize, accepted)

    def values_per_row(self, dim: int) -> int:
        return 16 * max(dim, len(self.radii))

    def score(self, x: jax.Array) -> jax.Array:
        seen = sphere.normalize(x) if self.normalize else x
        # The product chooses the class. Its distances are too rough near a centroid to be scores.
        best = jnp.argmin(euclidean.pairwise_distance(seen, self.centroids) / self.radii, axis=1)
        scores = euclidean.norm(seen - self.centroids[best]) / self.radii[best]
        is_far = lengths.is_beyond(x, self.accepted_lengths)
        return jnp.where(is_far, OUTSIDE, jnp.minimum(scores, OUTSIDE / 4))
