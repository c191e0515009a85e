"""Checks of the arrays that metrics are given. Internal."""

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.trees import LabelTree


def labelled(embeddings: ArrayLike, labels: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    x, labels = checked_rows(embeddings, name), np.asarray(labels)
    if labels.shape != x.shape[:1] or not len(x):
        raise UserError(
            f"{name} has {len(x)} examples, but labels of shape {labels.shape}. Give one "
            "or more examples, with one label each."
        )
    return x, labels


def shared_codes(labels: np.ndarray, others: np.ndarray, name: str) -> tuple[np.ndarray, ...]:
    """An integer for each of two sets of labels, which is equal where their values are.

    Values are compared in Python, since a common NumPy type could round large integers.
    """
    code_of: dict[object, int] = {}
    codes, kinds = [], []
    for given, where in ((labels, "labels"), (others, name)):
        values = [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for value in given.tolist()
        ]
        for row, value in enumerate(values):
            # NaN is not equal to itself, and pandas' NA gives no answer.
            if value is None or str(value == value) != "True":
                raise UserError(f"{where}, row {row}: the label is missing. Remove the row.")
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
