"""The one sum over all classes that the softmax losses share. Internal.

Each loss works out its true class apart. Every other class has a logit of the form

    (row_gain_i + class_gain_j) along_ij + class_bias_j,    along_ij = unit_j (x_i · w_j)

Here unit_j is 1, or 1 / |w_j|. So no loss makes a scaled copy of the weights, and many classes
can be taken a block at a time.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.losses import blocks
from hyperspace_jax.losses.classes import of_label
from hyperspace_jax.losses.products import product_changes, products

NEVER = -1e30  # The bias of a class that is left out. It is finite, so no difference is NaN.


class Form(NamedTuple):
    """The logits' factors. Each number is a scalar, or has one value per example or per class."""

    row_gain: ArrayLike = 1.0
    class_gain: ArrayLike = 0.0
    class_bias: ArrayLike = 0.0
    unit_weights: bool = False


class Negatives(NamedTuple):
    """`[batch]` values of the classes other than each example's own."""

    largest: jax.Array
    rest: jax.Array
    own_along: jax.Array  # Exact at any precision.

    def logsumexp(self, shift: ArrayLike) -> jax.Array:
        """log Σ exp(logit + shift), in an order that does not round a small loss away."""
        return (self.largest + shift) + self.rest


class _Classes(NamedTuple):
    """The arrays with a row per class, which are cut into blocks."""

    weights: jax.Array
    gain: jax.Array
    bias: jax.Array


class _Along(NamedTuple):
    """How along_ij is worked out."""

    precision: str
    unit_weights: bool

    def unit(self, weights: jax.Array) -> jax.Array:
        lengths = norm(weights)
        return sphere.inverse_length(lengths) if self.unit_weights else jnp.ones_like(lengths)

    def all(self, x: jax.Array, weights: jax.Array) -> jax.Array:
        return products(x, weights, self.precision) * self.unit(weights)

    def changes(
        self, x: jax.Array, weights: jax.Array, dx: jax.Array, dweights: jax.Array
    ) -> jax.Array:
        """The tangent of `all`. A change of length goes into the weights, not over all pairs."""
        unit = self.unit(weights)
        if self.unit_weights:
            stretch = jnp.sum(unit[:, None] ** 2 * weights * dweights, axis=1, keepdims=True)
            dweights -= stretch * weights
        return product_changes(x, weights, dx, dweights, self.precision) * unit

    def own(self, labels: jax.Array, x: jax.Array, weights: jax.Array) -> jax.Array:
        chosen = of_label(weights, labels)
        return jnp.sum(x * chosen, axis=-1) * self.unit(chosen)


def of(
    embeddings: jax.Array, weights: jax.Array, labels: jax.Array, form: Form, precision: str
) -> Negatives:
    row_gain = jnp.full(labels.shape, form.row_gain, embeddings.dtype)
    gain, bias = (
        jnp.full(len(weights), part, embeddings.dtype)
        for part in (form.class_gain, form.class_bias)
    )
    table = _Classes(weights, gain, bias)
    return _negatives(_Along(precision, form.unit_weights), embeddings, row_gain, labels, table)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _negatives(
    along: _Along, x: jax.Array, row_gain: jax.Array, labels: jax.Array, table: _Classes
) -> Negatives:
    def summed(part: _Classes, classes: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = _logits(along.all(x, part.weights), row_gain, labels, part, classes)
        top = logits.max(axis=-1, initial=NEVER)
        return top, jnp.exp(logits - top[..., None]).sum(axis=-1)

    tops, sums = blocks.over_classes(summed, x, table)
    largest = tops.max(axis=0)
    rest = jnp.log(jnp.sum(sums * jnp.exp(tops - largest), axis=0))
    return Negatives(largest, rest, along.own(labels, x, table.weights))


@_negatives.defjvp
def _tangent(along: _Along, primals: tuple, tangents: tuple) -> tuple[Negatives, Negatives]:
    (x, row_gain, labels, table), (dx, drow_gain, _, dtable) = primals, tangents
    found = _negatives(along, *primals)
    inverse = jnp.exp(-found.rest)

    def changes(parts: tuple[_Classes, _Classes], classes: jax.Array) -> tuple[jax.Array, ...]:
        part, dpart = parts
        values, gains = along.all(x, part.weights), row_gain[..., None] + part.gain
        logits = _logits(values, row_gain, labels, part, classes)
        powers = jnp.exp(logits - found.largest[..., None])
        dalong = along.changes(x, part.weights, dx, dpart.weights)
        change = (
            inverse * jnp.sum(powers * gains * dalong, axis=-1)
            + inverse * jnp.sum(powers * (values * dpart.gain + dpart.bias), axis=-1)
            + inverse * jnp.sum(powers * values, axis=-1) * drow_gain
        )
        return change, jnp.sum((labels[..., None] == classes) * dalong, axis=-1)

    change, own = (each.sum(axis=0) for each in blocks.over_classes(changes, x, (table, dtable)))
    if along.precision != "float32":  # Only exact products can carry the true class's gradient too.
        exact = functools.partial(along.own, labels)
        _, own = jax.jvp(exact, (x, table.weights), (dx, dtable.weights))
    return found, Negatives(jnp.zeros_like(change), change, own)


def _logits(
    along: jax.Array, row_gain: jax.Array, labels: jax.Array, part: _Classes, classes: jax.Array
) -> jax.Array:
    bias = jnp.where(labels[..., None] == classes, NEVER, jnp.where(classes < 0, NEVER, part.bias))
    return (row_gain[..., None] + part.gain) * along + bias
