"""A tree while it is read: checked as it grows, then matched to the classes. Internal."""

import functools
import graphlib
import math
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence, Sized
from typing import Any

from hyperspace_jax.errors import UserError, listing, suggest

TOP = -1  # The parent of a node that has none.


class TreeBuilder:
    def __init__(
        self, class_names: Iterable[Any] | None, source: str, *, as_released: bool = False
    ) -> None:
        """A graph has no classes. The first release knew no other separator than the slash."""
        self.source, self._as_released = source, as_released
        self._separator = "/"
        self._settled: set[int] = set()  # Nodes that had several parents.
        self._classes = [str(name) for name in ([] if class_names is None else class_names)]
        self._names: list[str] = []
        self._parents: list[int] = []
        self._weights: list[float] = []
        self._children: dict[tuple[int, str], int] = {}
        self._edges: list[tuple[int, int]] = []
        self._path_ends: set[int] = set()
        self._assigned: dict[str, int] = {}
        counts = Counter(_tidy(name).casefold() for name in self._classes)
        self._case_matters = {name for name, count in counts.items() if count > 1}
        repeated = [name for name, n in Counter(map(_tidy, self._classes)).items() if n > 1]
        if repeated or isinstance(class_names, str) or not (self._classes or class_names is None):
            fault = f"repeats {listing(repeated)}" if repeated else f"is {class_names!r}"
            raise UserError(f"class_names {fault}. List each class once, in the labels' order.")

    def add_child(self, where: str, parent: int, name: Any, weight: Any = 1.0) -> int:
        """The node of this name under `parent`, which is made if it is new."""
        if not _tidy(name):
            raise UserError(f"{where}: a node has no name. Name it, or remove it.")
        if (parent, self._key(name)) not in self._children:
            self._children[parent, self._key(name)] = self._new(
                name, parent, _length(where, weight)
            )
        return self._children[parent, self._key(name)]

    def is_class(self, name: str) -> bool:
        return self._key(name) in self._class_keys

    @functools.cached_property
    def _class_keys(self) -> set[str]:
        return set(map(self._key, self._classes))

    def add_paths(self, paths: Sequence[tuple[str, Any, Any]]) -> None:
        """Takes where each was found, its text, and the name of its class or None."""
        for where, path, _ in paths:
            if not isinstance(path, str):
                raise UserError(f'{where} is {path!r}. Give text, such as "animal/bird/jay".')
        arrows, slashes = (sum(mark in path for _, path, _ in paths) for mark in ">/")
        is_spaced = 2 * sum(" > " in path for _, path, _ in paths) > len(paths) and not any(
            self.is_class(path.rpartition("/")[2]) for _, path, _ in paths
        )
        self._separator = ">" if (arrows > slashes or is_spaced) and not self._as_released else "/"
        for where, path, class_name in paths:
            self.add_levels(f'{where} ("{path}")', self._parts(path), class_name)

    def add_levels(self, where: str, names: Sequence[str], class_name: Any = None) -> None:
        node = TOP
        for name in names:
            node = self.add_child(where, node, name)
        self._path_ends.add(node)
        if (
            class_name is not None
            and self._assigned.setdefault(self._key(class_name), node) != node
        ):
            raise UserError(f'{where}: "{class_name}" has a second path. Keep one.')

    def add_edges(self, edges: Sequence[tuple[str, Sequence[Any]]]) -> None:
        """Takes each edge with where it was found. A blank parent marks a root."""
        for where, edge in edges:
            if isinstance(edge, str) or not isinstance(edge, Sized) or len(edge) not in (2, 3):
                raise UserError(f"{where} is {edge!r}. Give (parent, child), or add a weight.")
            if _tidy(edge[0]).casefold() == _tidy(edge[1]).casefold():  # As in Bag above bag.
                self._case_matters.add(_tidy(edge[0]).casefold())
        nodes: dict[str, int] = {}
        above: dict[int, dict[int, float]] = defaultdict(
            dict
        )  # Each parent, with its edge's weight.

        def node_of(name: Any) -> int:
            if self._key(name) not in nodes:
                nodes[self._key(name)] = self._new(name, TOP, 1.0)
            return nodes[self._key(name)]

        for where, (parent_name, name, *weight) in edges:
            if not _tidy(name):
                raise UserError(f"{where}: the child is blank. Fill it in, or remove the edge.")
            parent = node_of(parent_name) if _tidy(parent_name) else TOP
            if (node := node_of(name)) == parent:
                raise UserError(
                    f'{where}: "{name}" is its own parent, which is a cycle. Rename the group, or '
                    "leave a root's parent blank."
                )
            if parent != TOP:
                if above[node].setdefault(parent, length := _length(where, *weight)) != length:
                    raise UserError(
                        f'{where}: the edge above "{name}" has a second weight. Keep one.'
                    )
            elif any(weight):  # It counts if a root is added above this one.
                self._weights[node] = _length(where, *weight)
        self._choose_parents(above)
        self._edges += [(node, parent) for node in above for parent in above[node]]

    def graph(self) -> tuple[list[str], list[int], list[tuple[int, int]]]:
        """All nodes' names and chosen parents, and every (child, parent), whatever the classes."""
        self._refuse_split_groups(set(range(len(self._names))) - set(self._parents))
        chosen = [(node, parent) for node, parent in enumerate(self._parents) if parent != TOP]
        return self._names, self._parents, self._edges or chosen

    def finish(self) -> dict[str, tuple[Any, ...]]:
        """The fields of a `LabelTree`, in an order that does not depend on the file's."""
        class_nodes = self._class_nodes()
        self._join_split_names(class_nodes)
        self._refuse_split_groups(set(class_nodes))
        # Listing each class's path from the top visits parents first and skips unused branches.
        visited: dict[int, None] = {}
        for node in class_nodes:
            visited |= dict.fromkeys(self._lineage(node, visited))
        kept = list(visited)
        self._warn_of_second_parents(kept)
        if len(tops := [node for node in kept if self._parents[node] == TOP]) > 1:
            root = self._new("root", TOP, 0.0)
            for top in tops:
                self._parents[top] = root
            kept.insert(0, root)
        place = {TOP: -1} | {node: at for at, node in enumerate(kept)}
        parents = tuple(place[self._parents[node]] for node in kept)
        if len(class_nodes) > 2 and parents.count(0) == len(class_nodes):
            warnings.warn(
                f"{self.source} gives every class a branch of its own, so it has no groups. Check "
                "that parents come before their children.",
                stacklevel=3,
            )
        return {
            "names": tuple(self._names[node] for node in kept),
            "parents": parents,
            "weights": (0.0, *(self._weights[node] for node in kept[1:])),
            "class_names": tuple(self._classes),
            "class_nodes": tuple(place[node] for node in class_nodes),
        }

    def _key(self, name: Any) -> str:
        folded = _tidy(name).casefold()
        return _tidy(name) if folded in self._case_matters else folded

    def _new(self, name: Any, parent: int, weight: float) -> int:
        self._names.append(_tidy(name))
        self._parents.append(parent)
        self._weights.append(weight)
        return len(self._names) - 1

    def _choose_parents(self, above: dict[int, dict[int, float]]) -> None:
        """The longest lineage says most about a class. It also undoes a transitive closure."""
        try:
            order = list(graphlib.TopologicalSorter(above).static_order())
        except graphlib.CycleError as error:
            names = " > ".join(self._names[member] for member in error.args[1])
            raise UserError(
                f"{self.source} has a cycle: {names}. Remove one of its edges."
            ) from None
        depths: dict[int, int] = Counter()
        for node in filter(above.__contains__, order):
            parent = min(above[node], key=lambda at: (-depths[at], self._key(self._names[at])))
            self._parents[node], self._weights[node] = parent, above[node][parent]
            depths[node] = depths[parent] + 1
            if above[node].keys() - {parent} - above.get(parent, {}).keys():  # Not only a closure.
                self._settled.add(node)

    def _warn_of_second_parents(self, kept: list[int]) -> None:
        settled = (node for node in kept if node in self._settled)
        if choices := [
            f'"{self._names[at]}" under "{self._names[self._parents[at]]}"' for at in settled
        ]:
            warnings.warn(
                f"{self.source} gives some nodes a second parent. Each keeps the one with the "
                f"longest lineage: {listing(choices, 5)}. To choose otherwise, remove that edge; "
                "or, for different nodes of one name, give the tree as paths.",
                stacklevel=4,
            )

    def _refuse_split_groups(self, class_nodes: set[int]) -> None:
        """A slip in a group's name makes a second group, which no other check can see."""
        spellings: dict[str, str] = {}
        for node, name in enumerate(self._names):
            letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
            if node not in class_nodes and letters:
                other = spellings.setdefault(letters, name)
                if self._key(other) != self._key(name):
                    raise UserError(
                        f'{self.source} has the groups "{other}" and "{name}". If they are one, '
                        "spell them alike. If not, give them names that differ in a letter."
                    )

    def _lineage(self, node: int, known: Container[int] = ()) -> list[int]:
        """A node's ancestors from the top down, without those that are `known`."""
        lineage = [node]
        while (node := self._parents[node]) != TOP and node not in known:
            lineage.append(node)
        return lineage[::-1]

    def _path(self, node: int) -> str:
        return "/".join(self._names[member] for member in self._lineage(node))

    def _class_nodes(self) -> list[int]:
        by_name: dict[Any, list[int]] = defaultdict(list)
        for node, name in enumerate(self._names):
            by_name[self._key(name)].append(node)
            if (parent := self._parents[node]) != TOP:  # A name such as "other" may repeat often.
                by_name[self._key(self._names[parent]), self._key(name)].append(node)
        found = [self._candidates(name, by_name) for name in self._classes]
        if missing := [name for name, nodes in zip(self._classes, found, strict=True) if not nodes]:
            taken = {self._names[node] for nodes in found for node in nodes}
            free = [name for name in [*self._assigned, *self._names] if name not in taken]
            others = f" It also lacks {listing(missing[1:])}." if missing[1:] else ""
            advice = suggest(missing[0], free) if free else "Add it."
            if all(name.isdecimal() for name in self._classes):
                advice += " If the tree names classes that the data numbers, add class_names to it."
            raise UserError(
                f'{self.source} has no node for the class "{missing[0]}".{others} {advice}'
            )
        owners: dict[int, str] = {}
        for name, nodes in zip(self._classes, found, strict=True):
            if len(nodes) > 1:
                raise UserError(
                    f'{self.source} has the class "{name}" under a second parent: '
                    f"{listing(map(self._path, nodes))}. Keep one, or name classes by whole paths."
                )
            if owners.setdefault(nodes[0], name) != name:
                raise UserError(
                    f'{self.source} puts the classes "{owners[nodes[0]]}" and "{name}" on one '
                    f"node, {self._path(nodes[0])}. End each class's path with a name of its own."
                )
        return [nodes[0] for nodes in found]

    def _candidates(self, name: str, by_name: dict[Any, list[int]]) -> list[int]:
        if self._key(name) in self._assigned:
            return [self._assigned[self._key(name)]]
        if named := by_name.get(self._key(name)):
            if len(named) == 1:
                return named
            # In bag/bag, the class is the node that was listed, or else the leaf.
            listed = [node for node in named if node in self._path_ends]
            above = {member for node in named for member in self._lineage(node)[:-1]}
            return listed or [node for node in named if node not in above]
        keys = [self._key(part) for part in self._parts(name)]
        ends = {
            node: [self._key(self._names[member]) for member in self._lineage(node)]
            for node in by_name.get(tuple(keys[-2:]) if keys[1:] else keys[0], ())
        }
        whole = [node for node, path in ends.items() if path == keys]
        return whole or [node for node, path in ends.items() if path[-len(keys) :] == keys]

    def _join_split_names(self, class_nodes: list[int]) -> None:
        """A slash in a name such as `T-shirt/top` has made a level, which holds nothing else."""
        children, occupied = Counter(self._parents), set(class_nodes)
        for name, node in zip(self._classes, class_nodes, strict=True):
            if len(parts := self._parts(name)) == 1:
                continue
            lineage = self._lineage(node)
            levels = lineage[-len(parts) : -1]
            was_split = len(lineage) > len(parts) and self._key(self._names[node]) == self._key(
                parts[-1]
            )
            if was_split and all(
                children[level] == 1 and level not in occupied for level in levels
            ):
                self._names[node], self._parents[node] = name, self._parents[levels[0]]

    def _parts(self, path: str) -> list[str]:
        if self._separator == "/":
            return path.strip().strip("/").split("/")
        return path.split(" > ") if " > " in path else path.strip().strip(">").split(">")


def _tidy(name: Any) -> str:
    return "" if name is None else unicodedata.normalize("NFC", " ".join(str(name).split()))


def _length(where: str, weight: Any = 1.0) -> float:
    try:
        if 0 < float(weight) < math.inf:
            return float(weight)
    except (TypeError, ValueError):
        pass
    raise UserError(f"{where}: the weight is {weight!r}. Give a number above 0.")
