"""Parts such as a user would write."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import hyperspace_jax as hx
from tests.helpers import TINY


class Net(nnx.Module):
    def __init__(self, task, rngs, *, width=16, rate=0.2):
        self.first = nnx.Linear(task.input_shape[0], width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.last = nnx.Linear(width, task.embedding_dim, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.relu(self.norm(self.first(x)))))


class LinenNet(linen.Module):
    dim: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.Dense(16, name="first")(x)
        x = linen.BatchNorm(use_running_average=not train, momentum=0.8, name="norm")(x)
        x = linen.Dropout(0.2, deterministic=not train)(nnx.relu(x))
        return linen.Dense(self.dim, name="last")(x)


def bare_linen(task, rngs):
    return LinenNet(task.embedding_dim)


def bridged_linen(task, rngs):
    module = nnx.bridge.ToNNX(LinenNet(task.embedding_dim), rngs=rngs)
    return module.lazy_init(jnp.zeros((1, *task.input_shape)), train=False)


class Bag(nnx.Module):
    """Its ids are too large for float32 to hold."""

    def __init__(self, task, rngs):
        self.table = nnx.Embed(12, task.embedding_dim, rngs=rngs)
        self.positions = jnp.ones(task.input_shape)

    def __call__(self, ids):
        return (self.table(ids - 2**30) * self.positions[:, None]).mean(axis=1)


def tokens():
    random, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 120), ("test", 39)):
        labels = np.arange(count) % 3
        arrays[f"x_{split}"] = 2**30 + 4 * labels[:, None] + random.integers(4, size=(count, 5))
        arrays[f"y_{split}"] = labels
    return arrays


def mask(key, inputs, *, fraction=0.1):
    return inputs * jax.random.bernoulli(key, 1 - fraction, inputs.shape)


def norms(embeddings, labels, *, order=2):
    return {"mean_norm": np.linalg.norm(embeddings, order, axis=1).mean()}


def config(overrides=None, model=None):
    """A quick cross-entropy run, which registers any model as "own"."""
    chosen = TINY | {"loss.name": "cross_entropy", "model.output_scale": 1}
    if model:
        hx.register_model("own", model)
        del chosen["model.hidden"], chosen["model.dropout"]
        chosen["model.name"] = "own"
    return hx.get_config("distarc:vectors", chosen | (overrides or {}))
