"""Checks of the arrays that metrics are given. Internal."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.labels import refuse_missing, refuse_slips
from hyperspace_jax.tables import matching
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.ball import Ball


def labelled(
    embeddings: ArrayLike,
    labels: ArrayLike,
    name: str,
    columns: Sequence[str] = (),
    *,
    any_spelling: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Checks embeddings and their labels.

    `columns` are the names of those that it is compared with, if that has any. `any_spelling` is
    for labels that a tree names, or that are only drawn.
    """
    x = checked_rows(matching.in_order(embeddings, columns, name), name)
    labels = as_column(labels, f"{name}'s labels", any_spelling=any_spelling)
    if labels.shape != x.shape[:1] or not len(x):
        raise UserError(
            f"{name} has {len(x)} examples, but labels of shape {labels.shape}. Give one "
            "or more examples, with one label each."
        )
    return x, labels


def as_column(labels: ArrayLike, where: str, *, any_spelling: bool = False) -> np.ndarray:
    """Labels of any type, none of which is missing."""
    column = np.asarray(labels)
    if column.ndim == 1:
        is_cast = column.dtype.kind == "U" and isinstance(
            labels, list | tuple
        )  # NaN is then "nan".
        refuse_missing(np.array(labels, object) if is_cast else column, where)
    if column.ndim == 1 and column.dtype.kind in "UOT" and not any_spelling:
        refuse_slips(dict.fromkeys(column.tolist()), where)
    return column


def curvature(c: float | None, tangents: np.ndarray) -> float:
    """With None, the c that a run or `evaluate` would choose for these embeddings."""
    require(c is None or c > 0, "c", c, "above 0")
    return c or float(Ball().curvature_for(tangents))


def shared_codes(labels: np.ndarray, others: np.ndarray, name: str) -> tuple[np.ndarray, ...]:
    """An integer for each of two sets of labels, which is equal where their values are.

    Values are compared in Python, since a common NumPy type could round large integers.
    """
    code_of: dict[object, int] = {}
    codes, kinds = [], []
    for given in (labels, others):
        values = [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for value in given.tolist()
        ]
        codes.append(np.array([code_of.setdefault(v, len(code_of)) for v in values], np.int32))
        kinds.append({isinstance(value, str) for value in values})
    if kinds[0].isdisjoint(kinds[1]):
        raise UserError(
            f"Of labels and {name}, one is text and the other numbers. Give both in one form."
        )
    return tuple(codes)


def class_indices(labels: ArrayLike, tree: LabelTree, name: str) -> np.ndarray:
    """Takes indices into the tree's classes, or their names."""
    labels, names = np.asarray(labels), tree.class_names
    is_text, numbers = labels.dtype.kind in "UOT", range(len(names))
    if not is_text and all(map(str.isdecimal, names)) and names != tuple(map(str, numbers)):
        raise UserError(
            f"{name} holds numbers, and so do the tree's class names ({listing(names)}), so they "
            "could be names or indices. Give names, as text: labels.astype(str)."
        )
    known = names if is_text else numbers
    index_of = {label: index for index, label in enumerate(known)}
    indices = np.array([index_of.get(label, -1) for label in labels.ravel().tolist()], np.int32)
    if (indices < 0).any():
        row = indices.argmin()
        raise UserError(
            f"{name}, row {row}: {labels.ravel().tolist()[row]!r} is not a class of the tree. Give "
            f"class names, or indices from 0 to {len(names) - 1}."
        )
    return indices


def aligned(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(first), np.asarray(second)
    if first.ndim != 1 or first.shape != second.shape or not len(first):
        raise UserError(
            f"The arrays have shapes {first.shape} and {second.shape}. Give two of one length, "
            "with one or more entries."
        )
    return first, second


def as_flags(values: ArrayLike, name: str) -> np.ndarray:
    """A cast would take −1, or a class's label, for true."""
    if not (is_flag := np.isin(given := np.asarray(values), (0, 1))).all():
        raise UserError(f"{name} holds {given[~is_flag][0]}. Give true or false, or else 1 or 0.")
    return given.astype(bool)
