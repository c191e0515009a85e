"""Scores from the second moments of the training features."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import euclidean, neighbors, sphere
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.ood import passes
from hyperspace_jax.ood.logits import MaxLogit, WithHead, head_of
from hyperspace_jax.ood.protocol import DeviceScorer, Reference

# A variance below this fraction of the features' mean square is float32's rounding error.
_NOISE = 1e-12


class Mahalanobis(DeviceScorer):
    """The least squared distance to a class mean, under one covariance (Lee et al., 2018).

    A direction in which no training example varies counts as if it varied as much as a wide one. A
    pseudo-inverse would ignore it, and accept a point however far out along it.
    """

    grows_with_length = True
    needs: ClassVar[tuple[str, ...]] = ("labels",)
    origin: jax.Array
    whitening: jax.Array
    whitened_means: np.ndarray

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        return cls.of_groups(reference.features, reference.labels)

    @classmethod
    def of_groups(cls, features: np.ndarray, groups: np.ndarray) -> Self:
        present, groups = np.unique(groups, return_inverse=True)
        means = passes.class_means(features, groups, len(present))
        covariance, sizes = passes.second_moment(features, means, groups), np.mean(means**2, axis=0)
        # In each column's own units, so that a wide one does not drown the others.
        units = _or_else(covariance.diagonal(), _NOISE * sizes, np.median) ** 0.5
        variances, axes = np.linalg.eigh(covariance / np.outer(units, units))
        noise = _NOISE * max(variances.max(), np.mean(sizes / units**2))
        whitening = axes.T / units / _or_else(variances, noise, np.max)[:, None] ** 0.5
        origin = means.mean(axis=0).astype(np.float32)
        whitened_means = ((means - origin) @ whitening.T).astype(np.float32)
        return cls(jnp.asarray(origin), jnp.asarray(whitening, jnp.float32), whitened_means)

    def score(self, x: jax.Array) -> jax.Array:
        return self.least_square(self.whitened(x))

    def whitened(self, x: jax.Array) -> jax.Array:
        return inner_products(x - self.origin, self.whitening)

    def least_square(self, whitened: jax.Array) -> jax.Array:
        return neighbors.nearest(whitened, self.whitened_means, k=1).distances[:, 0] ** 2


class RelativeMahalanobis(DeviceScorer):
    """Mahalanobis, less the squared distance under one Gaussian of all examples (Ren et al., 2021).

    After whitening, the two differ only along the directions in which the class means do. So the
    other directions are dropped, where they would cancel and leave their rounding error.
    """

    needs: ClassVar[tuple[str, ...]] = ("labels",)
    distance: Mahalanobis  # Along the principal axes of the whitened class means.
    mean: jax.Array  # That of all examples along those axes, as are the variances.
    variances: jax.Array

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        if len(sizes) < 2:
            raise UserError("one class gives every example the score 0. Use mahalanobis.")

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        whole, labels = Mahalanobis.fit(reference), reference.labels
        fractions = np.unique(labels, return_counts=True)[1] / len(labels)
        means = whole.whitened_means.astype(float)
        mean = fractions @ means
        weighted = fractions[:, None] ** 0.5 * (means - mean)
        _, spreads, axes = np.linalg.svd(weighted, full_matrices=False)
        distance = whole.replace(
            whitening=jnp.asarray(axes @ np.asarray(whole.whitening), jnp.float32),
            whitened_means=(means @ axes.T).astype(np.float32),
        )
        return cls(distance, *(jnp.asarray(a, jnp.float32) for a in (axes @ mean, 1 + spreads**2)))

    def score(self, x: jax.Array) -> jax.Array:
        whitened = self.distance.whitened(x)
        background = jnp.sum((whitened - self.mean) ** 2 / self.variances, axis=1)
        return self.distance.least_square(whitened) - background


class UnitMahalanobis(DeviceScorer):
    """Mahalanobis on unit features (Mahalanobis++; Müller and Hein, 2025)."""

    needs: ClassVar[tuple[str, ...]] = ("labels",)
    distance: Mahalanobis

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        return cls(Mahalanobis.of_groups(passes.unit_rows(reference.features), reference.labels))

    def score(self, x: jax.Array) -> jax.Array:
        return self.distance.score(sphere.normalize(x))


class SSD(UnitMahalanobis):
    """Mahalanobis with no labels, to the mean or to k-means centres (Sehwag et al., 2021)."""

    needs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        clusters = options["clusters"]
        require(0 < clusters <= rows, "clusters", clusters, f"from 1 to the {rows} examples")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, clusters: int = 1) -> Self:
        unit, groups = passes.unit_rows(reference.features), np.zeros(len(reference.features))
        if clusters > 1:
            from sklearn.cluster import KMeans  # Takes a second to import.

            groups = KMeans(clusters, random_state=0).fit_predict(unit)
        return cls(Mahalanobis.of_groups(unit, groups))


class Residual(DeviceScorer):
    """|z − o| outside the top `dim` principal axes about o = −W⁺b (Wang et al., 2022)."""

    grows_with_length = True
    needs: ClassVar[tuple[str, ...]] = ("head",)
    origin: jax.Array
    minor_axes: jax.Array

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        kept = options["dim"]
        require(kept is None or 0 <= kept < dim, "dim", kept, f"from 0 to below the width, {dim}")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, dim: int | None = None) -> Self:
        features = reference.features
        origin = -np.linalg.pinv(reference.weights.astype(float), rcond=1e-5) @ reference.bias
        moment = passes.second_moment(features, origin[None], np.zeros(len(features), int))
        axes = np.linalg.eigh(moment).eigenvectors.T
        minor = axes[: len(axes) - (len(axes) // 2 if dim is None else dim)]
        return cls(jnp.asarray(origin, jnp.float32), jnp.asarray(minor, jnp.float32))

    def score(self, x: jax.Array) -> jax.Array:
        return euclidean.norm(inner_products(x - self.origin, self.minor_axes))


class VirtualLogit(WithHead):
    """α · residual − E, with α = mean max l / mean residual (ViM; Wang et al., 2022)."""

    residual: Residual
    alpha: np.ndarray

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        return Residual.check(options, rows, dim)

    @classmethod
    def fit(cls, reference: Reference, *, dim: int | None = None) -> Self:
        features, residual = reference.features, Residual.fit(reference, dim=dim)
        top_logit = -MaxLogit.fit(reference).over(MaxLogit.score, features).mean(dtype=float)
        # Features of low rank leave only rounding error, which α must not blow up.
        least = 1e-3 * max(features.max(), -features.min()) or 1.0
        typical = max(residual.over(Residual.score, features).mean(dtype=float), least)
        return cls(*head_of(reference), residual, np.asarray(abs(top_logit) / typical, np.float32))

    def score(self, x: jax.Array) -> jax.Array:
        return self.alpha * self.residual.score(x) - self.energy(x)


def _or_else(variances: np.ndarray, noise: ArrayLike, typical: Callable[..., Any]) -> np.ndarray:
    """Replaces those that are only rounding error with a typical one of the rest."""
    real = variances > noise
    return np.where(real, variances, typical(variances[real]) if real.any() else 1)
