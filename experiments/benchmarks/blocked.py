"""The losses at sizes where a value for each pair of example and class would not fit."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hyperspace_jax as hx
from hyperspace_jax.losses.products import PRECISIONS

CLASS_LOSSES = (
    *("cross_entropy", "virtual_softmax", "normface", "cosface", "arcface"),
    *("large_margin_softmax", "sphereface", "sphereface2", "noisy_softmax", "distarc"),
)
LOSSES = (*CLASS_LOSSES, "supcon")


def with_gradients(name: str, precision: str) -> Any:
    loss = partial(getattr(hx.losses, name), precision=precision)
    if name == "supcon":
        return jax.jit(jax.value_and_grad(loss, (0,)))

    def mean(*arrays):
        return loss(*arrays, **({"key": jax.random.key(0)} if "noisy" in name else {})).mean()

    return jax.jit(jax.value_and_grad(mean, (0, 1)))


def inputs(name: str, shrink: int = 1) -> tuple[jax.Array, ...]:
    """4,096 x 512 and a million classes, or for SupCon 65,536 x 128; each count over `shrink`.

    Embeddings lie at about 60° from their class, as they do midway through training.
    """
    batch, dim, classes = (65_536, 128, 1000) if name == "supcon" else (4096, 512, 10**6)
    keys, batch, classes = (
        jax.random.split(jax.random.key(0), 3),
        batch // shrink,
        classes // shrink,
    )
    weights = jax.random.normal(keys[0], (classes, dim)) / dim**0.5
    labels = jax.random.randint(keys[1], (batch,), 0, classes)
    embeddings = 10 * (
        weights[labels] + jax.random.normal(keys[2], (batch, dim)) * (3 / dim) ** 0.5
    )
    return (embeddings, labels) if name == "supcon" else (embeddings, weights, labels)


def gradient_cosine(name: str, shrink: int = 1) -> float:
    """The least, over the embeddings and the weights, between bfloat16's and float32's."""
    arrays = inputs(name, shrink)
    exact, narrow = (with_gradients(name, precision)(*arrays)[1] for precision in PRECISIONS)

    def cosine(first: jax.Array, second: jax.Array) -> float:
        rows = [
            np.asarray(jnp.sum(a * b, axis=1), float)
            for a, b in ((first, second), (first, first), (second, second))
        ]
        return rows[0].sum() / (rows[1].sum() * rows[2].sum()) ** 0.5

    return float(min(map(cosine, exact, narrow)))
