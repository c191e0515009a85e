"""The score from a full Gaussian for each class."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.distributed import blocks, memory
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.ood import passes
from hyperspace_jax.ood.protocol import FeatureBankScorer, Reference


class GaussianMixture(FeatureBankScorer):
    """−log Σ (n_c / n) N(z; mean_c, covariance_c + ridge · I), over the classes c.

    A covariance is kept as its principal axes. Classes with fewer examples than columns need only
    as many axes as examples, since their variance in every other direction is the ridge.
    """

    grows_with_length = True
    needs: ClassVar[tuple[str, ...]] = ("labels",)
    means: jax.Array  # [classes, dim]
    axes: jax.Array  # [classes, rank, dim]. A small class ends in zeros.
    variances: jax.Array  # [classes, rank]
    log_peaks: jax.Array  # [classes]: the weighted density at each mean.
    labels: np.ndarray  # Those of the training examples, for `refilled`.
    ridge: float = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(options["ridge"] > 0, "ridge", options["ridge"], "above 0")
        return cls.needs

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        axes = jax.ShapeDtypeStruct(_shape_of_axes(sizes, dim), np.float32)
        if not memory.can_keep(axes):
            raise UserError(
                f"the covariances of {len(sizes)} classes in {dim} dimensions take "
                f"{memory.bytes_per_device(axes) / 2**30:.1f} GiB, which is too much for this "
                "device. Use mahalanobis, which has one for all classes."
            )

    @classmethod
    def fit(cls, reference: Reference, *, ridge: float = 1e-3) -> Self:
        return cls._of_classes(reference.features, reference.labels, ridge)

    def without_bank(self) -> Self:
        return self.replace(axes=self.axes[:0], variances=self.variances[:0])

    def refilled(self, features: np.ndarray) -> Self:
        return self._of_classes(features, self.labels, self.ridge)

    @classmethod
    def _of_classes(cls, features: np.ndarray, labels: np.ndarray, ridge: float) -> Self:
        sizes, dim = np.unique(labels, return_counts=True)[1], features.shape[1]
        classes, rank, _ = shape = _shape_of_axes(sizes, dim)
        means, variances = np.zeros((classes, dim)), np.full((classes, rank), ridge, float)
        axes = np.zeros(shape, np.float32)
        for at, rows in enumerate(np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])):
            members = features[rows]
            means[at] = members.mean(axis=0, dtype=float)
            spread, own = _principal_axes(members, means[at], every_axis=rank == dim)
            axes[at, : len(own)] = own
            variances[at, : len(own)] += spread
        log_volumes = np.log(variances).sum(axis=1) + (dim - rank) * np.log(ridge)
        log_peaks = np.log(sizes / len(labels)) - (log_volumes + dim * np.log(2 * np.pi)) / 2
        arrays = {"means": means, "axes": axes, "variances": variances, "log_peaks": log_peaks}
        on_device = {name: jnp.asarray(part, jnp.float32) for name, part in arrays.items()}
        return cls(**on_device, labels=labels, ridge=ridge)

    def values_per_row(self, dim: int) -> int:
        return 16 * max(dim, len(self.means))

    def score(self, x: jax.Array) -> jax.Array:
        def squared_distances(gaussian: tuple[jax.Array, ...]) -> jax.Array:
            mean, axes, variances = gaussian
            along = inner_products(x - mean, axes)
            squares = jnp.sum(along**2 / variances, axis=1)
            if len(axes) == len(mean):
                return squares
            # A difference of squared lengths would be rounding error, which 1 / ridge blows up.
            rest = x - mean - inner_products(along, axes.T)
            return squares + jnp.sum(rest**2, axis=1) / self.ridge

        at_once = blocks.size_for(len(self.means), x.size, gathered=True)
        gaussians = self.means, self.axes, self.variances
        squares = jax.lax.map(squared_distances, gaussians, batch_size=at_once)
        log_densities = self.log_peaks[:, None] - squares / 2
        # XLA may compute these twice and round them differently. Far from the data, that gap
        # overflows in logsumexp, whose true value lies between these bounds.
        largest = log_densities.max(axis=0)
        total = jax.nn.logsumexp(log_densities, axis=0)
        return -jnp.clip(total, largest, largest + math.log(len(self.means)))


def _shape_of_axes(sizes: np.ndarray, dim: int) -> tuple[int, int, int]:
    """Fewer axes take two products in place of one, so they pay only below half of `dim`."""
    largest = int(sizes.max())
    return len(sizes), largest if 2 * largest < dim else dim, dim


def _principal_axes(
    members: np.ndarray, mean: np.ndarray, *, every_axis: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The variances, and their axes as rows: all of them, or one for each member."""
    if every_axis:
        moment = passes.second_moment(members, mean[None], np.zeros(len(members), int))
        variances, axes = np.linalg.eigh(moment)
        return np.maximum(variances, 0), axes.T
    _, lengths, axes = np.linalg.svd(members - mean, full_matrices=False)
    return lengths**2 / len(members), axes
