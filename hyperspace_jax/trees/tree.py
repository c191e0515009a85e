"""`LabelTree`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax

from hyperspace_jax.io import files
from hyperspace_jax.trees import reading
from hyperspace_jax.trees.builder import TreeBuilder


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class LabelTree:
    """A rooted tree of any depth, with each class of a data set on one of its nodes.

    Build one with `load` or a `from_...` method. Each takes `class_names`, in the order of the
    integer labels, and finds every class by its name or the end of its path. Letter case and outer
    spaces are ignored, except between classes that differ in nothing else. A class may sit on an
    inner node. Branches with no class are dropped, and a forest gets a root.

    A tree is immutable, and can be passed to a jitted function.

    Attributes:
        names: Each node's name. The root is first, and a parent precedes its children.
        parents: Each node's parent; −1 for the root.
        weights: The length of the edge above each node; 0 for the root.
        class_names: As given.
        class_nodes: Each class's node.

    Examples:
        >>> tree = LabelTree.from_edges([("pet", "cat"), ("pet", "dog")], ["dog", "cat"])
        >>> tree.path(0)
        ('pet', 'dog')
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    weights: tuple[float, ...]
    class_names: tuple[str, ...]
    class_nodes: tuple[int, ...]

    @classmethod
    def from_edges(cls, edges: Iterable[Sequence[Any]], class_names: Iterable[Any]) -> Self:
        """From `(parent, child)` or `(parent, child, weight)`. A name stands for one node.

        A node with several parents keeps the one with the longest lineage, or of those the first by
        name.
        """
        builder = TreeBuilder(class_names, "The tree")
        builder.add_edges([(f"The tree's edge {at}", edge) for at, edge in enumerate(edges)])
        return cls(**builder.finish())

    @classmethod
    def from_paths(
        cls, paths: Iterable[str] | Mapping[Any, str], class_names: Iterable[Any]
    ) -> Self:
        """From paths such as `pet/cat` or `pet > cat`, or a dict from class names to paths.

        The same name under different parents stands for different nodes.
        """
        builder = TreeBuilder(class_names, "The tree")
        named = paths.items() if isinstance(paths, Mapping) else [(None, path) for path in paths]
        builder.add_paths([(f"The tree's path {at}", *pair[::-1]) for at, pair in enumerate(named)])
        return cls(**builder.finish())

    @classmethod
    def from_nested(cls, nested: Any, class_names: Iterable[Any]) -> Self:
        """From dicts and lists, such as `{"pet": ["cat", "dog"], "wild": {"bird": ["owl"]}}`.

        A node may also be written as `{"name": ..., "children": [...], "weight": ...}`.
        """
        builder = TreeBuilder(class_names, "The tree")
        reading.add_nested(builder, nested)
        return cls(**builder.finish())

    @classmethod
    def load(cls, source: files.PathLike, class_names: Iterable[Any]) -> Self:
        """From a file, or a shipped tree's name, such as "cifar100".

        The file is nested JSON; a list of edges, or a table of `parent`, `child` and optionally
        `weight`; a table with a column per level, or of `label` and `path`; or one path per line.
        """
        return cls(**reading.read(source, class_names))

    def path(self, label: int) -> tuple[str, ...]:
        """The names from the root down to the class of this index."""
        node, names = self.class_nodes[label], []
        while node >= 0:
            names.append(self.names[node])
            node = self.parents[node]
        return tuple(reversed(names))

    def __repr__(self) -> str:
        return f"<LabelTree of {len(self.class_names)} classes on {len(self.names)} nodes>"

    def __hash__(self) -> int:
        return self._hash  # JAX asks for it at every call.

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.parents, self.weights, self.class_nodes))
