"""A directed acyclic graph of named nodes, with each node's ancestors. Internal."""

import dataclasses
import graphlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from typing import Any, Self

import numpy as np
from scipy import sparse

from hyperspace_jax import tables
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.trees import LabelTree, reading
from hyperspace_jax.trees.builder import TreeBuilder

Source = Iterable[Sequence[Any]] | files.PathLike | LabelTree
MAX_PAIRS = 20_000_000  # Of descendant and ancestor. A chain of n nodes has n² / 2.


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Its matrices are `[nodes, nodes]`, with a row for each descendant."""

    names: tuple[str, ...]  # Sorted, so that the order of the edges changes nothing.
    ancestors: sparse.csr_array
    parents: sparse.csr_array  # The ancestors that no other one leads to.

    @classmethod
    def of(cls, source: Source) -> Self:
        if isinstance(source, LabelTree):
            edges = [*enumerate(source.parents)][1:]
            return cls._named(_by_name(source.names, source.parents, edges), "The tree")
        if isinstance(source, str | os.PathLike):
            return cls._named(_by_name(*_read(source)), str(source))
        rows = source.to_numpy() if hasattr(source, "to_numpy") else source
        return cls._named([_checked(at, pair) for at, pair in enumerate(rows)], "The graph")

    @classmethod
    def _named(cls, pairs: list[tuple[str, str]], source: str) -> Self:
        if len(set(pairs)) < 2:
            raise UserError(f"{source} has fewer than two edges. Give more (child, parent) pairs.")
        names = sorted({name for pair in pairs for name in pair})
        index = {name: at for at, name in enumerate(names)}
        return cls.closed(
            names, np.array([[index[name] for name in pair] for pair in pairs]), source
        )

    @classmethod
    def closed(cls, names: Sequence[str], pairs: np.ndarray, source: str = "The graph") -> Self:
        """From `[pairs, 2]` indices of a node and of one above it."""
        given = matrix_of(pairs, len(names))
        above = dict(
            enumerate(each.tolist() for each in np.split(given.indices, given.indptr[1:-1]))
        )
        try:
            order = list(graphlib.TopologicalSorter(above).static_order())
        except graphlib.CycleError as error:
            cycle = " > ".join(names[node] for node in error.args[1])
            raise UserError(f"{source} has a cycle: {cycle}. Remove one of its edges.") from None
        ancestors, direct, count = [np.zeros(0, np.int32)] * len(names), [], 0
        for node in order:
            further = set().union(*(ancestors[parent].tolist() for parent in above[node]))
            direct += [(node, parent) for parent in above[node] if parent not in further]
            ancestors[node] = np.fromiter(further.union(above[node]), np.int32)
            if (count := count + len(ancestors[node])) > MAX_PAIRS:
                raise UserError(
                    f"{source} has over {MAX_PAIRS:,} pairs of descendant and ancestor. Embed a "
                    "part of it, or leave out some of its levels."
                )
        nodes = np.repeat(np.arange(len(names)), [*map(len, ancestors)])
        closure = np.c_[nodes, np.concatenate(ancestors)]
        return cls(tuple(names), *(matrix_of(np.array(p), len(names)) for p in (closure, direct)))

    @property
    def sizes(self) -> np.ndarray:
        """Each node's number of descendants."""
        return np.bincount(self.ancestors.indices, minlength=len(self.names))


def matrix_of(pairs: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))


def pairs_of(matrix: sparse.csr_array) -> np.ndarray:
    return np.transpose(matrix.nonzero()).astype(np.int32)


@tables.collector_paused()
def _read(source: files.PathLike) -> tuple[list[str], list[int], list[tuple[int, int]]]:
    builder = TreeBuilder(None, str(source))
    if not reading.add_file(builder, reading.locate(source)):
        raise UserError(
            f"{source} does not say which of its columns holds the parents. Name them child and "
            "parent in a header, or give one path such as animal/bird/jay on each line."
        )
    return builder.graph()


def _by_name(
    names: Sequence[str], parents: Sequence[int], edges: Iterable[tuple[int, int]]
) -> list[tuple[str, str]]:
    """Nodes that share a name are called by their paths."""
    counts = Counter(names)

    def called(node: int) -> str:
        path = [names[node]]
        while counts[path[0]] > 1 and (node := parents[node]) >= 0:
            path.append(names[node])
        return "/".join(reversed(path))

    return [(called(child), called(parent)) for child, parent in edges]


def _checked(at: int, pair: Any) -> tuple[str, str]:
    is_pair = not isinstance(pair, str) and isinstance(pair, Sized) and len(pair) == 2
    if not is_pair or any(name is None or name != name or not str(name).strip() for name in pair):
        raise UserError(f"The graph's edge {at} is {pair!r}. Give two names: (child, parent).")
    return str(pair[0]), str(pair[1])
