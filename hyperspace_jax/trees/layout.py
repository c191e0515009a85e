"""A tree as arrays. Internal."""

import functools
from typing import NamedTuple

import numpy as np

from hyperspace_jax.trees.tree import LabelTree


class Layout(NamedTuple):
    depths: np.ndarray  # [nodes]; the root's is 0.
    ancestors: np.ndarray  # [nodes, levels]: the path from the root to each node, then −1.
    edges: np.ndarray  # [nodes, levels]: the length of the edge above each of those, then 0.


@functools.lru_cache(maxsize=8)
def layout(tree: LabelTree) -> Layout:
    depths = np.zeros(len(tree.parents), np.int32)
    for node, parent in enumerate(tree.parents[1:], start=1):
        depths[node] = depths[parent] + 1
    ancestors = np.full((len(depths), depths.max() + 1), -1, np.int32)
    for node, parent in enumerate(tree.parents):
        ancestors[node] = ancestors[max(parent, 0)]
        ancestors[node, depths[node]] = node
    return Layout(depths, ancestors, np.where(ancestors < 0, 0, np.array(tree.weights)[ancestors]))


def groups_at(tree: LabelTree, depth: int) -> np.ndarray:
    """Each class's ancestor at this depth, or its own node if it lies higher."""
    nodes, arrays = np.array(tree.class_nodes), layout(tree)
    return arrays.ancestors[nodes, np.minimum(depth, arrays.depths[nodes])]


def parent_groups(tree: LabelTree) -> np.ndarray:
    """Each class's parent, or its own node if nothing but the root lies above it."""
    nodes = np.array(tree.class_nodes)
    parents = np.array(tree.parents)[nodes]
    return np.where(parents > 0, parents, nodes)


def depth_of(tree: LabelTree) -> int:
    """The number of edges from the root to the deepest class."""
    return int(layout(tree).depths.max())
