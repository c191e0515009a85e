"""The kinds of tree file. Internal."""

import json
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperspace_jax import tables
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables.text import read_text
from hyperspace_jax.trees import grids
from hyperspace_jax.trees.builder import TOP, TreeBuilder

MAX_LEVELS = 200  # Of nested dicts and lists, which Python reads by recursion.
_NUMBERED = re.compile(r"(?:(\d+) - )?(.*)")
_SHIPPED = Path(__file__).with_name("shipped")
_EDGE_COLUMNS = ("parent", "child")
# Above, then below. The last is the header of the closures that Poincaré embeddings are trained on.
_CLOSURE_COLUMNS = (("ancestor", "descendant"), ("hypernym", "hyponym"), ("id2", "id1"))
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


@tables.collector_paused()
def read(
    source: files.PathLike, class_names: Iterable[Any], *, as_released: bool = False
) -> dict[str, Any]:
    """The fields of a `LabelTree`."""
    builder, path = TreeBuilder(class_names, str(source), as_released=as_released), locate(source)
    if not add_file(builder, path, as_released=as_released):
        grids.add(builder, tables.read_rows(path))
    return builder.finish()


def add_file(builder: TreeBuilder, path: Path, *, as_released: bool = False) -> bool:
    """Returns False for a table that only the classes can make sense of."""
    tables.refuse_other_spreadsheets(path)
    text = "" if tables.is_binary(path) else read_text(path)
    lines = [(at, line.strip()) for at, line in enumerate(text.splitlines(), 1) if line.strip()]
    if path.suffix.lower() == ".json":
        add_nested(builder, _parse_json(text, path))
    elif table := tables.read_if_it_has(path, _PATH_COLUMNS):
        _warn_of_unused(table.path, table.columns, _PATH_COLUMNS)
        places = map(table.where, range(len(table.lines)))
        builder.add_paths(list(zip(places, table.text("path"), table.text("label"), strict=True)))
    elif table := tables.read_if_it_has(path, _EDGE_COLUMNS):
        _add_edge_table(builder, table)
    elif not as_released and (edges := _closure(path, text)):
        builder.add_edges(edges)
    elif _are_paths([line for _, line in lines]):
        numbered = [
            (f"{path}, line {at}", _NUMBERED.fullmatch(line.strip('"'))) for at, line in lines
        ]
        builder.add_paths(_with_numbers(numbered))
    else:
        return False
    return True


def _closure(path: Path, text: str) -> list[tuple[str, tuple[str, str]]]:
    """Each node with every ancestor. Any weights are for sampling, and are no lengths."""
    for names in _CLOSURE_COLUMNS:
        is_likely = not text or all(name in text[: 2**14].lower() for name in names)
        if is_likely and (table := tables.read_if_it_has(path, names)):
            pairs = enumerate(zip(table.column(names[0]), table.text(names[1]), strict=True))
            return [(table.where(row), pair) for row, pair in pairs if pair[0] != pair[1]]
    return []


def _are_paths(lines: list[str]) -> bool:
    """Whether the lines are paths. In a table, most have a delimiter before any separator."""
    has_separator = any("/" in line or ">" in line for line in lines)
    # Between arrows, a name such as "Food, Beverages & Tobacco" is usual.
    tidied = (line.replace(", ", " ") if " > " in line else line for line in lines)
    in_table = sum(bool(re.match(r"[^/>]*[\t,;|]", line)) for line in tidied)
    return has_separator and 2 * in_table <= len(lines)


def _with_numbers(lines: list[tuple[str, Any]]) -> list[tuple[str, str, str | None]]:
    """Google's product taxonomy leads each path with its class's number."""
    if 2 * sum(bool(found[1]) and " > " in found[2] for _, found in lines) > len(lines):
        return [(where, found[2], found[1]) for where, found in lines]
    return [(where, found[0], None) for where, found in lines]


def add_nested(builder: TreeBuilder, nested: Any) -> None:
    if isinstance(nested, list) and all(isinstance(item, str) for item in nested):
        builder.add_paths(
            [(f"{builder.source}, entry {at}", p, None) for at, p in enumerate(nested)]
        )
    else:
        _add_children(builder, builder.source, TOP, nested, 0)


def _add_children(builder: TreeBuilder, where: str, parent: int, children: Any, depth: int) -> None:
    def add(name: Any, below: Any = None, weight: Any = 1.0) -> None:
        if depth == MAX_LEVELS:
            raise _too_deep(builder.source)
        node = builder.add_child(where, parent, name, weight)
        _add_children(builder, f'{builder.source}, under "{name}"', node, below, depth + 1)

    if isinstance(children, Mapping) and isinstance(children.get("name"), str | int):
        _warn_of_unused(builder.source, children, ("name", "children", "weight"))
        add(children["name"], children.get("children"), children.get("weight", 1.0))
    elif isinstance(children, Mapping):
        for name, below in children.items():
            add(name, below)
    elif isinstance(children, list | tuple):
        for child in children:
            if isinstance(child, Mapping):
                _add_children(builder, where, parent, child, depth)
            elif isinstance(child, str | int):
                add(child)
            else:
                found = reprlib.repr(child)
                raise UserError(f"{where}: found {found}. List only names, or dicts of them.")
    elif children is not None:
        # {"jay": "bird"} could as well give the parent as the only child.
        raise UserError(
            f"{where}: found {children!r}. Map each parent to a list of its children, such as "
            '{"bird": ["jay"]}.'
        )


def _too_deep(source: object) -> UserError:
    return UserError(
        f"{source} is nested more than {MAX_LEVELS} levels deep. Give it as a table of parent and "
        "child, which may have any depth."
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
        given = table.numbers([table.columns.index("weight")])[:, 0].tolist()
        pairs = zip(given, table.column("weight"), parents, strict=True)
        # A root needs no weight.
        weights = [number if cell else "" if parent else 1.0 for number, cell, parent in pairs]
    edges = zip(parents, table.text("child"), weights, strict=True)
    builder.add_edges([(table.where(row), edge) for row, edge in enumerate(edges)])


def _parse_json(text: str, path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
            raise UserError(f'{path} has the key "{repeated[0]}" twice in one place. Merge them.')
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise _too_deep(path) from None
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it."
        ) from error
