"""HAC_k-OOD (Vapsi, Muñoz, Thomas, Ramani and Borrajo, arXiv 2501.10209)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.ood import cone_search, cones, lengths, passes
from hyperspace_jax.ood.logits import WithHead
from hyperspace_jax.ood.protocol import FeatureBankScorer, Reference

OUTSIDE = 1e9  # The score of a query that lies in no cone. Every other score is below half of it.


class ConeMatches(NamedTuple):
    """`[queries]` arrays that say which cone gave each query its score.

    Attributes:
        labels: The cone's class, as given to `fit`. None for a query in no cone.
        rows: The training example on the cone's axis. −1 in no cone, or at a centroid.
    """

    scores: Any
    labels: Any
    rows: Any


class Hypercones(FeatureBankScorer):
    """The least |x − centroid| / height over the cones, one per example, that contain x."""

    grows_with_length = True
    needs: ClassVar[tuple[str, ...]] = ("labels",)
    centroids: jax.Array
    starts: jax.Array
    axes: jax.Array
    edges: jax.Array
    heights: jax.Array
    rows: np.ndarray  # [cones]: each cone's training example.
    classes: np.ndarray  # [centroids]: each one's class index.
    ks: np.ndarray  # [centroids]: the k that each class got.
    normalize: bool = struct.field(pytree_node=False)
    accepted_lengths: np.ndarray | None = None  # A query of any other length lies in no cone.
    outside_unit: np.ndarray | None = None  # If set, queries in no cone are graded by distance.

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        k, protocol = options["k"], options["protocol"]
        holds = k is None or (0 < k < 1 if isinstance(k, float) else 0 < k <= rows)
        require(holds, "k", k, f"from 1 to the {rows} examples, a fraction below 1, or none")
        require(options["deviations"] >= 0, "deviations", options["deviations"], "at least 0")
        require(protocol in ("held_out", "paper"), "protocol", protocol, '"held_out" or "paper"')
        return (*cls.needs, "head") if options["correct_only"] else cls.needs

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        if sizes.max() < 2:
            raise UserError(
                "no class has two examples, so there are no cones. Add examples, or use knn."
            )

    @classmethod
    def fit(
        cls,
        reference: Reference,
        *,
        k: int | float | None = None,
        deviations: float = 2.0,
        normalize: bool | None = None,
        correct_only: bool = False,
        snap_centroids: bool = False,
        protocol: str = "held_out",
    ) -> Self:
        """Builds the cones.

        Args:
            reference: The in-distribution data.
            k: A cone opens to its k-th nearest other axis. A count, a fraction of the class, or
                None to adapt it to each class.
            deviations: A height is the mean, plus so many standard deviations, of lengths inside.
            normalize: Whether to scale all embeddings to length 1 first, or None to decide it from
                the training examples.
            correct_only: Whether to drop the training examples that the head gets wrong.
            snap_centroids: Whether to move each centroid to its nearest point.
            protocol: "paper" lets the calibration examples count towards the heights, which leaks.
        """
        features, labels = reference.features, reference.labels
        normalize, accepted = lengths.decided(normalize, features, labels)
        if correct_only:
            predicted = WithHead.fit(reference).over(WithHead.predict, features)
            labels = np.where(predicted == labels, labels, -1)
            if (labels < 0).all():
                raise UserError(
                    "The head gets every example wrong, so correct_only leaves none. Check it."
                )
        extra, extra_labels = _further_members(reference, protocol)
        prepared = passes.unit_rows if normalize else np.asarray
        order = np.argsort(labels, kind="stable")[np.sum(labels < 0) :]
        classes, firsts = np.unique(labels[order], return_index=True)
        axes = passes.aligned_rows(len(order), features.shape[1])
        centroids, starts, ks, parts = [], [0], [], []
        for label, indices in zip(classes, np.split(order, firsts[1:]), strict=False):
            rows = prepared(features[indices])
            centroid = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
            if snap_centroids:
                centroid = rows[np.linalg.norm(rows - centroid, axis=1).argmin()].copy()
            members = own = cones.spokes(rows, centroid)
            if (extra_labels == label).any():
                both = np.concatenate([rows, prepared(extra[extra_labels == label])])
                members = cones.spokes(both, centroid)
            centroids.append(centroid)
            starts.append(starts[-1] + len(own.kept))
            ks.append(_k_for(k, len(rows), own))
            if len(own.kept):
                edges, heights = cones.edges_and_heights(own, members, ks[-1], deviations)
                tallest = np.argsort(-heights, kind="stable")
                axes[starts[-2] : starts[-1]] = own.axes[tallest]
                parts.append((edges[tallest], heights[tallest], indices[own.kept][tallest]))
        if not parts:
            raise UserError(
                "No class has two distinct examples, so there are no cones. Give more per "
                "class, or use knn."
            )
        edges, heights, rows = map(np.concatenate, zip(*parts, strict=True))
        built = np.array(centroids), np.array(starts, np.int32), axes[: starts[-1]], edges, heights
        on_device = cone_search.Cones(*jax.device_put(built, may_alias=True))._asdict()
        on_host: dict[str, Any] = {"rows": rows, "classes": classes, "ks": np.array(ks)}
        return cls(**on_device, **on_host, normalize=normalize, accepted_lengths=accepted)

    def without_bank(self) -> Self:
        return self.replace(axes=self.axes[:0])

    def refilled(self, features: np.ndarray) -> Self:
        prepared = passes.unit_rows if self.normalize else np.asarray
        axes, starts = passes.aligned_rows(len(self.rows), features.shape[1]), self.starts.tolist()
        axes.fill(0)  # Another device may round an example onto its centroid.
        for at, centroid in enumerate(np.asarray(self.centroids)):
            start, stop = starts[at : at + 2]
            own = cones.spokes(prepared(features[self.rows[start:stop]]), centroid)
            axes[start + own.kept] = own.axes
        return self.replace(axes=jax.device_put(axes, may_alias=True))

    def grading_the_outside(self) -> Self:
        """A copy that scores a query in no cone as if the nearest class had a usual cone there."""
        return self.replace(outside_unit=np.asarray(np.median(self.heights)))

    def score(self, x: jax.Array) -> jax.Array:
        return self.matches(x).scores

    def matches(self, x: jax.Array) -> ConeMatches:
        """Each query's cone, with class indices for labels, and −1 for none."""
        seen = sphere.normalize(x) if self.normalize else x
        best, outside = cone_search.search(self._cones, seen), jnp.full(len(x), OUTSIDE)
        is_beyond = lengths.is_beyond(x, self.accepted_lengths)
        if self.outside_unit is not None:
            gaps = euclidean.pairwise_distance(seen, self.centroids).min(axis=1) / self.outside_unit
            outside = jnp.where(is_beyond, outside, jnp.minimum(gaps, OUTSIDE / 4))
        in_none = (best.classes < 0) | is_beyond
        return ConeMatches(
            jnp.where(in_none, outside, jnp.minimum(best.scores, OUTSIDE / 4)),
            jnp.where(in_none, -1, self.classes[best.classes]),
            jnp.where(in_none | (best.cones < 0), -1, self.rows[best.cones]),
        )

    def values_per_row(self, dim: int) -> int:
        """The search gains from large blocks, in which more queries share a tile of cones."""
        return 2 * max(dim, self._cones.tiles)

    @property
    def _cones(self) -> cone_search.Cones:
        return cone_search.Cones(*(getattr(self, name) for name in cone_search.Cones._fields))


def _further_members(reference: Reference, protocol: str) -> tuple[np.ndarray, np.ndarray]:
    if protocol != "paper":
        return reference.features[:0], reference.labels[:0]
    if reference.held_out is None:
        raise UserError('protocol="paper" needs calibration examples and their calibration_labels.')
    return reference.held_out


def _k_for(k: float | None, count: int, own: cones.Spokes) -> int:
    if k is None:
        k = cones.adaptive_k(own.axes)
    elif isinstance(k, float):
        k *= count
    return max(min(max(round(k), 1), len(own.kept) - 1), 0)
