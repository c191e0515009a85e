"""The model and the loss that embed a graph, after Nickel and Kiela (NeurIPS 2017)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import sparse

from hyperspace_jax.geometry import euclidean, poincare
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Extras, Objective
from hyperspace_jax.trees.graph import Graph

_FIRST_SPREAD = 1e-3
# The paper has 1, and 50 negatives from anywhere. Most of those are far, and teach nothing.
_TEMPERATURE, _ANY_NODES, _RELATIVES = 0.5, 8, 8


class NodeTable(nnx.Module):
    """A point for each node. An input starts with its node's index."""

    def __init__(self, graph: Graph, dim: int, seed: int, *, is_laid_out: bool) -> None:
        shape = len(graph.names), dim
        start = np.random.default_rng(seed).uniform(-_FIRST_SPREAD, _FIRST_SPREAD, shape)
        if is_laid_out:
            start[:, :2] += _radial_layout(graph)
        self.points = nnx.Param(jnp.asarray(start.astype(np.float32)))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.points[...].at[inputs[:, 0]].get(mode="clip")


class _Lists(nnx.Module):
    """A list of nodes for each node, from the rows of a sparse matrix."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.starts = nnx.Variable(jnp.asarray(matrix.indptr, jnp.int32))
        self.members = nnx.Variable(jnp.asarray(matrix.indices, jnp.int32))
        self.size, self.longest = matrix.shape[0], int(np.diff(matrix.indptr).max())

    def lengths(self, nodes: jax.Array) -> jax.Array:
        return self.starts[...][nodes + 1] - self.starts[...][nodes]

    def at(self, nodes: jax.Array, places: jax.Array, otherwise: jax.Array) -> jax.Array:
        found = self.members[...].at[self.starts[...][nodes] + places].get(mode="clip")
        return jnp.where(places < self.lengths(nodes), found, otherwise)


class Ancestry(Objective):
    """On pairs of a node and an ancestor: the cross-entropy of that ancestor against other nodes.

    Half of those are the node's children, siblings and ancestors' siblings, which come closest.
    """

    predicts_classes = False

    def __init__(
        self, task: Task, rngs: nnx.Rngs, *, graph: Any = None, metric: str = "poincare"
    ) -> None:
        self.ancestors, self.children = _Lists(graph.ancestors), _Lists(graph.parents.T.tocsr())
        self.metric = metric

    def forward(self, encoder: Callable[[jax.Array], jax.Array], batch: Batch) -> Batch:
        node, size = batch.inputs[:, :1], len(batch.inputs)
        lineage = self.ancestors.at(node, jnp.arange(self.ancestors.longest + 1), node)
        draws = jax.random.uniform(batch.key, (size, _ANY_NODES + 2 * _RELATIVES))
        anywhere, levels, places = jnp.split(draws, [_ANY_NODES, _ANY_NODES + _RELATIVES], axis=1)
        above = self.ancestors.at(node, _below(self.ancestors.lengths(node) + 1, levels), node)
        relatives = self.children.at(above, _below(self.children.lengths(above), places), node)
        others = jnp.c_[_below(self.ancestors.size, anywhere), relatives]
        points = encoder(jnp.c_[batch.inputs, others].reshape(-1, 1))
        points = points.reshape(size, -1, points.shape[1])
        is_negative = (others[:, :, None] != lineage[:, None]).all(axis=2)
        extras = Extras(compared=points[:, 1:], is_negative=is_negative)
        return dataclasses.replace(batch, embeddings=points[:, 0], extras=extras)

    def loss(self, batch: Batch) -> jax.Array:
        measure = (
            poincare.distance_from_tangents if self.metric == "poincare" else euclidean.distance
        )
        logits = -measure(batch.embeddings[:, None], batch.extras["compared"]) / _TEMPERATURE
        counted = jnp.pad(batch.extras["is_negative"], ((0, 0), (1, 0)), constant_values=True)
        return jax.nn.logsumexp(logits, axis=1, where=counted) - logits[:, 0]


def _radial_layout(graph: Graph) -> np.ndarray:
    """`[nodes, 2]`. A node gets its subtree's share of the circle, and lies further out the less
    that is. Of several parents, it follows the one with the most ancestors.
    """
    size, depths = len(graph.names), np.diff(graph.ancestors.indptr)
    above = np.split(graph.parents.indices, graph.parents.indptr[1:-1])
    parents = [max(each, key=depths.__getitem__, default=size) for each in above]
    downwards, shares = np.argsort(depths, kind="stable"), np.full(size + 1, 1 / size)
    for node in downwards[::-1]:
        shares[parents[node]] += shares[node]
    free, middles = np.zeros(size + 1), np.zeros(size)
    for node in downwards:
        first = free[parents[node]]
        free[parents[node]] += shares[node]
        free[node], middles[node] = first + 0.5 / size, first + shares[node] / 2
    angles = 2 * np.pi * middles
    return -np.log(shares[:size, None]) * np.c_[np.cos(angles), np.sin(angles)]


def _below(counts: Any, uniform: jax.Array) -> jax.Array:
    return (uniform * counts).astype(jnp.int32)
