"""The hypercones' score plus that of a detector that reads the head, each standardised."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.ood.boundaries import BoundaryDistance
from hyperspace_jax.ood.hypercones import OUTSIDE, ConeMatches, Hypercones
from hyperspace_jax.ood.logits import Hopfield, WithHead
from hyperspace_jax.ood.protocol import FeatureBankScorer, Reference

_STANDARDIZING_SAMPLE = 10_000


class Combined(FeatureBankScorer):
    """`hac` joined with another scorer. A subclass adds one field, for that scorer."""

    needs: ClassVar[tuple[str, ...]] = ("labels", "head")
    partner_type: ClassVar[type[WithHead]]
    hypercones: Hypercones
    means: np.ndarray
    deviations: np.ndarray

    @property
    def partner(self) -> WithHead:
        raise NotImplementedError

    @property
    def normalize(self) -> bool:
        return self.hypercones.normalize

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        Hypercones.check(options, rows, dim)
        return cls.needs

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        Hypercones.check_classes(sizes, dim)

    @classmethod
    def fit(cls, reference: Reference, **options: Any) -> Self:
        hypercones, *partner = Hypercones.fit(reference, **options), cls.partner_type.fit(reference)
        chosen = np.random.RandomState(0).permutation(len(reference.features))
        rows = reference.features[chosen[:_STANDARDIZING_SAMPLE]]
        parts = [hypercones, *partner]
        scores = np.array([part.over(type(part).score, rows) for part in parts], float)
        scores = scores[:, scores[0] < OUTSIDE]
        means, deviations = scores.mean(axis=1), scores.std(axis=1)
        varies = deviations > 1e-6 * np.abs(means)
        return cls(hypercones, means, np.where(varies, deviations, 1), *partner)

    def without_bank(self) -> Self:
        return self.replace(hypercones=self.hypercones.without_bank())

    def refilled(self, features: np.ndarray) -> Self:
        return self.replace(hypercones=self.hypercones.refilled(features))

    def grading_the_outside(self) -> Self:
        return self.replace(hypercones=self.hypercones.grading_the_outside())

    def score(self, x: jax.Array) -> jax.Array:
        return self.matches(x).scores

    def matches(self, x: jax.Array) -> ConeMatches:
        found = self.hypercones.matches(x)
        both = (jnp.stack([found.scores, self.partner.score(x)], 1) - self.means) / self.deviations
        summed = jnp.minimum(both.sum(axis=1), OUTSIDE / 4)
        return found._replace(scores=jnp.where(found.scores == OUTSIDE, OUTSIDE, summed))

    def values_per_row(self, dim: int) -> int:
        return self.hypercones.values_per_row(dim)


class HyperconesWithHopfield(Combined):
    """`hac` plus `she`, as in the paper."""

    partner_type: ClassVar[type[WithHead]] = Hopfield
    hopfield: Hopfield

    @property
    def partner(self) -> WithHead:
        return self.hopfield


class HyperconesWithBoundaries(Combined):
    """`hac` plus `fdbd`."""

    partner_type: ClassVar[type[WithHead]] = BoundaryDistance
    boundaries: BoundaryDistance

    @property
    def partner(self) -> WithHead:
        return self.boundaries


WITH_CONES = (Hypercones, Combined)
