"""The kinds of tree file. Internal."""

import dataclasses
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperspace_jax import tables
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables.text import read_text
from hyperspace_jax.trees.builder import TOP, TreeBuilder

_SHIPPED = Path(__file__).with_name("shipped")
_EDGE_COLUMNS = ("parent", "child")
_PATH_COLUMNS = ("label", "path")


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.tsv"))


def locate(source: files.PathLike) -> Path:
    if isinstance(source, str) and source in shipped_names():
        return _SHIPPED / f"{source}.tsv"
    if not (path := files.any_path(source)).is_file():
        raise UserError(
            f"There is no tree file {source}. Check the path, or name a shipped tree: "
            f"{listing(shipped_names())}."
        )
    return path


def leaves(source: files.PathLike) -> tuple[str, ...]:
    """The names that have no children, in a table of parent and child."""
    table = tables.read_table(locate(source), required=_EDGE_COLUMNS)
    return tuple(sorted(set(table.text("child")) - set(table.text("parent"))))


def add_file(builder: TreeBuilder, path: Path) -> None:
    tables.refuse_other_spreadsheets(path)
    text = "" if tables.is_binary(path) else read_text(path)
    lines = [(at, line.strip()) for at, line in enumerate(text.splitlines(), 1) if line.strip()]
    if path.suffix.lower() == ".json":
        add_nested(builder, _parse_json(text, path))
    elif table := tables.read_if_it_has(path, _PATH_COLUMNS):
        _warn_of_unused(table.path, table.columns, _PATH_COLUMNS)
        for row, (name, route) in enumerate(zip(*map(table.text, _PATH_COLUMNS), strict=True)):
            builder.add_path(table.where(row), route, name)
    elif "/" not in text:
        _add_edge_table(builder, tables.read_table(path, required=_EDGE_COLUMNS))
    elif table := tables.read_if_it_has(path, _EDGE_COLUMNS):
        _add_edge_table(builder, table)
    elif 2 * sum(bool(re.match(r"[^/]*[\t,;|]", line)) for _, line in lines) > len(lines):
        raise UserError(
            f"{path} looks like a table, but no header line names the columns parent, child or "
            "label, path. Add or correct the header."
        )
    else:
        for number, line in lines:
            builder.add_path(f"{path}, line {number}", line.strip('"'))


def add_nested(builder: TreeBuilder, nested: Any) -> None:
    if isinstance(nested, list) and all(isinstance(item, str) for item in nested):
        for at, path in enumerate(nested):
            builder.add_path(f"{builder.source}, entry {at}", path)
    else:
        _add_children(builder, builder.source, TOP, nested)


def _add_children(builder: TreeBuilder, where: str, parent: int, children: Any) -> None:
    def add(name: Any, below: Any = None, weight: Any = 1.0) -> None:
        node = builder.add_child(where, parent, name, weight)
        _add_children(builder, f'{builder.source}, under "{name}"', node, below)

    if isinstance(children, Mapping) and isinstance(children.get("name"), str | int):
        _warn_of_unused(builder.source, children, ("name", "children", "weight"))
        add(children["name"], children.get("children"), children.get("weight", 1.0))
    elif isinstance(children, Mapping):
        for name, below in children.items():
            add(name, below)
    elif isinstance(children, list | tuple):
        for child in children:
            if isinstance(child, Mapping):
                _add_children(builder, where, parent, child)
            elif isinstance(child, str | int):
                add(child)
            else:
                raise UserError(f"{where}: found {child!r}. List only names, or dicts of them.")
    elif children is not None:
        # {"jay": "bird"} could as well give the parent as the only child.
        raise UserError(
            f"{where}: found {children!r}. Map each parent to a list of its children, such as "
            '{"bird": ["jay"]}.'
        )


def _warn_of_unused(where: str, given: Iterable[Any], known: Sequence[str]) -> None:
    if unused := [name for name in given if name not in (*known, "")]:
        warnings.warn(
            f"{where}: {listing(unused)} is not used; only {listing(known)} are.", stacklevel=2
        )


def _add_edge_table(builder: TreeBuilder, table: tables.Table) -> None:
    _warn_of_unused(table.path, table.columns, (*_EDGE_COLUMNS, "weight"))
    parents = table.column("parent")
    weights: Any = [1.0] * len(parents)
    if "weight" in table.columns:
        pairs = zip(table.column("weight"), parents, strict=True)
        # A root needs no weight.
        cells = [weight if parent or weight else "1" for weight, parent in pairs]
        only_weights = dataclasses.replace(table, columns=("weight",), cells=[cells])
        weights = only_weights.numbers([0])[:, 0].tolist()
    edges = zip(parents, table.text("child"), weights, strict=True)
    builder.add_edges([(table.where(row), edge) for row, edge in enumerate(edges)])


def _parse_json(text: str, path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
            raise UserError(f'{path} has the key "{repeated[0]}" twice in one place. Merge them.')
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it."
        ) from error
