"""Tables whose header, if any, does not say what they hold: edges, or a column per level. Internal.

A title or a header is read as a row too. It makes a branch with no class, which is dropped.
"""

import re
from collections import Counter

from hyperspace_jax.errors import UserError
from hyperspace_jax.tables.numbers import NUMBER
from hyperspace_jax.trees.builder import TreeBuilder

Rows = list[tuple[str, list[str]]]  # Each with its place.
_FORMS = "Name the columns parent, child or label, path."


def add(builder: TreeBuilder, rows: Rows) -> None:
    rows = _without_numbering(builder, _without_empty_columns(_without_titles(builder, rows)))
    if not rows or len(rows[0][1]) < 2:
        found = f'It starts with "{rows[0][1][0][:60]}".' if rows else "The file is empty."
        raise UserError(
            f"{builder.source} holds no edges, levels or paths. {found} Give each class's parent."
        )
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    classes = [sum(map(builder.is_class, set(column))) for column in columns]
    has_paths = 2 * sum(bool(re.search("[/>]", cell)) for cell in columns[1]) > len(rows)
    if len(columns) == 2 and has_paths:
        builder.add_paths([(where, path, name) for where, (name, path) in rows if name and path])
    elif len(columns) == 2:
        _add_edges(builder, rows, *map(set, columns))
    elif _are_edges(columns, classes):
        raise UserError(f"{builder.source} may hold edges with weights or notes. {_FORMS}")
    elif classes[0] == max(classes) > 0 and len(set(columns[0])) > min(map(len, map(set, columns))):
        _add_lineages(builder, rows)
    else:
        _add_levels(builder, rows)


def _without_titles(builder: TreeBuilder, rows: Rows) -> Rows:
    """Above edges with spaces, a title's words would be further columns."""
    start = next((at for at, (_, cells) in enumerate(rows) if len(cells) == 2), len(rows))
    are_edges = 2 * start < len(rows) and all(len(cells) <= 2 for _, cells in rows[start:])
    has_class = any(builder.is_class(cell) for _, cells in rows[:start] for cell in cells)
    return rows[start:] if are_edges and not has_class else rows


def _without_numbering(builder: TreeBuilder, rows: Rows) -> Rows:
    """A first column of ids, unless they are the classes, or the second holds their parents'."""
    if not rows or len(rows[0][1]) < 3:
        return rows
    first, second = (tuple(cells[at] for _, cells in rows) for at in (0, 1))
    is_id = len(set(first)) == len(rows) and _are_numbers(first) and not _are_numbers(second)
    if is_id and not any(map(builder.is_class, first)):
        return [(where, cells[1:]) for where, cells in rows]
    return rows


def _without_empty_columns(rows: Rows) -> Rows:
    used = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell})
    return [(where, [cells[at] if at < len(cells) else "" for at in used]) for where, cells in rows]


def _are_edges(columns: list[tuple[str, ...]], classes: list[int]) -> bool:
    """Whether the first two share many names, as no levels do, or the third is only numbers."""
    pairs = {pair for pair in zip(*columns[:2], strict=True) if pair[0] != pair[1] and all(pair)}
    firsts, seconds = ({pair[at] for pair in pairs} for at in (0, 1))
    are_chained = 3 * len(firsts & seconds) > min(len(firsts), len(seconds))
    has_weights = len(columns) == 3 and max(classes[:2]) > classes[2] and _are_numbers(columns[2])
    are_codes = _are_numbers(columns[0]) and classes[0] == max(classes)  # Each level counts from 0.
    names_parents = any("parent" in column[0].casefold() for column in columns)
    return (are_chained and not are_codes) or has_weights or names_parents


def _are_numbers(column: tuple[str, ...]) -> bool:
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in column) > len(column)


def _add_edges(builder: TreeBuilder, rows: Rows, firsts: set[str], seconds: set[str]) -> None:
    """The children are in the column that has more classes to itself."""
    in_first, in_second = (
        sum(map(builder.is_class, own)) for own in (firsts - seconds, seconds - firsts)
    )
    if in_first == in_second > 0:
        raise UserError(f"{builder.source} has classes in both of its columns. {_FORMS}")
    edges = [(where, cells[:: -1 if in_first > in_second else 1]) for where, cells in rows]
    # In two levels from the top down, a blank parent is a merged cell, and not that of a root.
    if in_first <= in_second and not (firsts & seconds) - {""}:
        edges = _filled_down(edges)
    builder.add_edges([(where, edge) for where, edge in edges if edge[1]])


def _add_lineages(builder: TreeBuilder, rows: Rows) -> None:
    """Adds rows that have a class, and then its groups from the top or from the bottom."""
    paths = [tuple(filter(None, cells[1:])) for _, cells in rows]
    if len({path[:1] for path in paths}) > len({path[-1:] for path in paths}):
        paths = [path[::-1] for path in paths]
    name_a_class_each = max(Counter(paths).values()) == 1
    for (where, (name, *_)), path in zip(rows, paths, strict=True):
        if name:
            builder.add_levels(where, path if path and name_a_class_each else (*path, name), name)


def _add_levels(builder: TreeBuilder, rows: Rows) -> None:
    for where, cells in _filled_down(rows):
        builder.add_levels(where, list(filter(None, cells)))


def _filled_down(rows: Rows) -> Rows:
    """A row's leading blanks stand for the groups above them, as merged cells leave them."""
    filled, before = [], rows[0][1]
    for where, cells in rows:
        start = next((at for at, cell in enumerate(cells) if cell), 0)
        filled.append((where, before := before[:start] + cells[start:]))
    return filled
