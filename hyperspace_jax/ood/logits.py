"""Scores from a linear head: l = W z + b, p = softmax(l) and the energy E = logsumexp(l)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.errors import require
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.ood import passes
from hyperspace_jax.ood.protocol import DeviceScorer, Reference


class WithHead(DeviceScorer):
    needs: ClassVar[tuple[str, ...]] = ("head",)
    weights: jax.Array
    bias: jax.Array

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        return cls(*head_of(reference))

    def values_per_row(self, dim: int) -> int:
        return 16 * max(dim, len(self.bias))

    def logits(self, x: jax.Array) -> jax.Array:
        return inner_products(x, self.weights) + self.bias

    def predict(self, x: jax.Array) -> jax.Array:
        return self.logits(x).argmax(axis=1)

    def energy(self, x: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(self.logits(x), axis=1)


def head_of(reference: Reference) -> tuple[jax.Array, jax.Array]:
    return jnp.asarray(reference.weights), jnp.asarray(reference.bias)


def log_odds(logits: jax.Array) -> jax.Array:
    """log(p / (1 − p)) of the most probable class, which keeps its digits where p rounds to 1."""
    is_top = jnp.arange(logits.shape[1]) == logits.argmax(axis=1, keepdims=True)
    # The gradient of `max` is NaN where XLA computes the logits twice, and rounds them differently.
    return logits.sum(axis=1, where=is_top) - jax.nn.logsumexp(logits, axis=1, where=~is_top)


class ByLogOdds(DeviceScorer):
    """Scores by `log_odds`, and finishes with −p. In float32, confident examples all tie at −1."""

    def finished(self, scores: Any) -> Any:
        return -1 / (1 + scores.__array_namespace__().exp(-scores))

    def accepts(self, scores: jax.Array, threshold: float) -> jax.Array:
        p = min(max(-threshold, 1e-300), 1)
        return scores >= math.log(p / max(1 - p, 2**-53))  # Beyond that, float64 has p = 1 too.


class MaxProbability(WithHead, ByLogOdds):
    """−max p (Hendrycks and Gimpel, 2017)."""

    def score(self, x: jax.Array) -> jax.Array:
        return log_odds(self.logits(x))


class MaxLogit(WithHead):
    """−max l (Hendrycks et al., 2022)."""

    def score(self, x: jax.Array) -> jax.Array:
        return -self.logits(x).max(axis=1)


class Energy(WithHead):
    """−E (Liu et al., 2020)."""

    def score(self, x: jax.Array) -> jax.Array:
        return -self.energy(x)


class SparseEnergy(Energy):
    """−E with only the weights that add most to the mean example's logits (DICE; Sun and Li, 2022).

    A weight w_ji stays if μ_i w_ji is above the quantile `sparsity` of all those products.
    """

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        sparsity = options["sparsity"]
        require(0 <= sparsity < 1, "sparsity", sparsity, "a fraction from 0 to below 1")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, sparsity: float = 0.9) -> Self:
        weights, bias = head_of(reference)
        products = reference.features.mean(axis=0, dtype=float) * reference.weights
        return cls(weights * (products > np.quantile(products, sparsity)), bias)


class Entropy(WithHead):
    """−Σ p log p."""

    def score(self, x: jax.Array) -> jax.Array:
        logits = self.logits(x)
        of_top = jax.nn.log_sigmoid(log_odds(logits))  # A plain softmax would round it to 0.
        log_p = logits - logits.max(axis=1, keepdims=True) + of_top[:, None]
        return -jnp.sum(jnp.exp(log_p) * log_p, axis=1)


class GeneralizedEntropy(WithHead):
    """Σ (p (1 − p))^γ over the `top` largest p (GEN; Liu, Lochman and Zach, 2023)."""

    gamma: float = struct.field(pytree_node=False)
    top: int = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        for name in ("gamma", "top"):
            require(options[name] > 0, name, options[name], "above 0")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, gamma: float = 0.1, top: int = 100) -> Self:
        return cls(*head_of(reference), gamma, min(top, len(reference.bias)))

    def score(self, x: jax.Array) -> jax.Array:
        logits = self.logits(x)
        log_p = jax.nn.log_softmax(logits)
        if self.top < logits.shape[1]:
            log_p = jax.lax.top_k(log_p, self.top)[0]
        is_top = jnp.arange(self.top) == log_p.argmax(axis=1, keepdims=True)
        log_rest = jnp.where(
            is_top, -jax.nn.softplus(log_odds(logits))[:, None], jnp.log1p(-jnp.exp(log_p))
        )
        return jnp.exp(self.gamma * (log_p + log_rest)).sum(axis=1)


class GradientNorm(WithHead):
    """−Σ|C p − 1| · Σ|z|, the L1 norm of the head's gradient (GradNorm; Huang et al., 2021)."""

    def score(self, x: jax.Array) -> jax.Array:
        p = jax.nn.softmax(self.logits(x))
        return -jnp.abs(p.shape[1] * p - 1).sum(axis=1) * jnp.abs(x).sum(axis=1)


class KLMatching(WithHead):
    """The least KL(p ‖ mean p of the examples predicted as one class) (Hendrycks et al., 2022)."""

    log_templates: jax.Array

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        head, classes = WithHead.fit(reference), len(reference.bias)
        sums = np.zeros((classes, classes))
        for span in passes.spans(len(reference.features)):
            p = np.exp(head.over(_log_probabilities, reference.features[span]).astype(np.float64))
            sums += passes.class_sums(p, p.argmax(axis=1), classes)
        sums = sums[sums.any(axis=1)]
        templates = np.maximum(sums / sums.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return cls(head.weights, head.bias, jnp.asarray(np.log(templates), jnp.float32))

    def score(self, x: jax.Array) -> jax.Array:
        log_p = jax.nn.log_softmax(self.logits(x))
        p = jnp.exp(log_p)
        return jnp.sum(p * log_p, axis=1) - inner_products(p, self.log_templates).max(axis=1)


def _log_probabilities(head: WithHead, x: jax.Array) -> jax.Array:
    return jax.nn.log_softmax(head.logits(x))


class Hopfield(WithHead):
    """−z · the mean of the predicted class's correct examples (SHE; Zhang et al., 2023)."""

    needs: ClassVar[tuple[str, ...]] = ("labels", "head")
    patterns: jax.Array

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        head, labels, classes = WithHead.fit(reference), reference.labels, len(reference.bias)
        correct = head.over(WithHead.predict, reference.features) == labels
        # A class that the head never gets right keeps all its examples.
        used = correct | (np.bincount(labels[correct], minlength=classes) == 0)[labels]
        patterns = passes.class_means(reference.features, np.where(used, labels, -1), classes)
        return cls(head.weights, head.bias, jnp.asarray(patterns, jnp.float32))

    def score(self, x: jax.Array) -> jax.Array:
        return -jnp.sum(x * self.patterns[self.logits(x).argmax(axis=1)], axis=1)
