"""The core of the pair losses and the miners: who is compared with whom. Internal."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.losses import blocks
from hyperspace_jax.losses.batches import whole_batch
from hyperspace_jax.losses.memory import CrossBatchMemory
from hyperspace_jax.losses.spaces import Space

Masks = tuple[ArrayLike, ArrayLike]  # Positives and negatives, each [batch, references].
References = tuple[ArrayLike, ArrayLike | None] | CrossBatchMemory
_ARRAYS_PER_PAIR = 8  # A pair loss holds about this many times the arrays that a softmax does.


class _Examples(NamedTuple):
    points: jax.Array
    labels: jax.Array
    where: jax.Array


@dataclasses.dataclass(frozen=True)
class Pairing:
    """Anchors against references. Each device pairs its own anchors with all the references."""

    anchors: _Examples
    own_places: jax.Array  # [anchors]: where each is among the references, or −1.
    given: tuple[jax.Array, jax.Array] | None
    references: _Examples
    space: Space
    axis_name: Hashable | None

    @classmethod
    def of(
        cls,
        embeddings: ArrayLike,
        labels: ArrayLike | None,
        pairs: Masks | None,
        references: References | None,
        space: Space,
        where: ArrayLike | None,
        axis_name: Hashable | None,
    ) -> Self:
        if pairs is None and (labels is None or (references and references[1] is None)):
            raise ValueError("Give labels, for any references too, or else the pairs themselves.")
        anchors = others = _examples(space, embeddings, labels, where)
        count, dim = anchors.points.shape
        places = jnp.arange(count)
        if axis_name is not None:
            places += count * jax.lax.axis_index(axis_name)
        if isinstance(references, CrossBatchMemory):
            others = _examples(space, *references)
            places = jnp.where(_holds(references, embeddings, places), places, -1)
        elif references is not None:
            if not (isinstance(references, tuple | list) and len(references) == 2):
                raise ValueError("references must be (embeddings, labels), or a CrossBatchMemory.")
            others, places = _examples(space, references[0], references[1]), jnp.full(count, -1)
        elif axis_name is not None:
            others = jax.lax.all_gather(anchors, axis_name, tiled=True)
        if others.points.shape[1] != dim:
            raise ValueError(
                f"references must be [count, {dim}] to match the embeddings, but have shape "
                f"{others.points.shape}."
            )
        given = None if pairs is None else _checked(pairs, (count, len(others.points)))
        return cls(anchors, places, given, others, space, axis_name)

    def similarities(self) -> jax.Array:
        return self.space.similarities(self.anchors.points, self.references.points)

    def distances(self) -> jax.Array:
        return self.space.distances(self.anchors.points, self.references.points)

    def masks(self) -> tuple[jax.Array, jax.Array]:
        """The positives and the negatives. No pair is both, and no anchor is paired with itself."""
        anchors, references = self.anchors, self.references
        counts = self.own_places[:, None] != jnp.arange(len(references.points))
        counts &= anchors.where[:, None] & references.where
        positives, negatives = self.given or (anchors.labels[:, None] == references.labels, True)
        return counts & positives, counts & negatives & ~positives

    def mean(self, terms: Callable[["Pairing"], tuple[jax.Array, jax.Array]]) -> jax.Array:
        """The mean of a loss's terms, over all blocks of anchors and all devices.

        `terms` gives each anchor's sum of terms and their number. With a leading axis of kinds,
        the result is the sum of each kind's mean.
        """

        def summed(part: tuple, indices: jax.Array) -> jax.Array:
            anchors, places, given = part
            anchors = anchors._replace(where=anchors.where & (indices >= 0))
            block = dataclasses.replace(self, anchors=anchors, own_places=places, given=given)
            sums, counts = terms(block)
            return jnp.stack([sums, counts.astype(sums.dtype)]).sum(axis=-1)

        tables, others = (self.anchors, self.own_places, self.given), self.references.points
        totals = blocks.over_classes(summed, others, tables, cost=_ARRAYS_PER_PAIR).sum(axis=0)
        sums, counts = totals if self.axis_name is None else jax.lax.psum(totals, self.axis_name)
        # A comparison with NaN is false, so a diverged network would seem to have no loss.
        probe = 0 * jax.lax.stop_gradient(self.anchors.points.sum() + others.sum())
        probe = probe if self.axis_name is None else jax.lax.psum(probe, self.axis_name)
        return jnp.sum(sums / jnp.maximum(counts, 1)) + probe


def _holds(memory: CrossBatchMemory, embeddings: ArrayLike, places: jax.Array) -> jax.Array:
    """Whether each place has a copy of its embedding, to within rounding. MoCo's keys are not."""
    copies, own = memory.embeddings[places], jnp.asarray(embeddings, jnp.float32)
    if copies.shape != own.shape:  # The caller refuses that.
        return jnp.ones(len(places), bool)
    return jnp.sum((copies - own) ** 2, axis=1) <= 1e-4 * jnp.sum(own**2, axis=1)


def _examples(
    space: Space, embeddings: ArrayLike, labels: ArrayLike | None, where: ArrayLike | None = None
) -> _Examples:
    points, labels, mask = whole_batch(embeddings, labels, where, None)
    return _Examples(space.points(points), labels, mask)


def _checked(pairs: Masks, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    masks = [jnp.asarray(mask) for mask in pairs]
    if [(mask.shape, mask.dtype) for mask in masks] != [(shape, jnp.bool_)] * 2:
        found = " and ".join(f"{mask.dtype} {mask.shape}" for mask in masks[:4])
        raise ValueError(
            f"pairs must be two boolean masks of shape {shape}, the positives and the negatives of "
            f"each anchor, but are {found}. They are not lists of indices."
        )
    return masks[0], masks[1]
