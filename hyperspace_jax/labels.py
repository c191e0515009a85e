"""The mapping between users' labels and class indices."""

import dataclasses
import decimal
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from hyperspace_jax.errors import UserError, listing

MISSING = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "?")  # In lower case.
_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?([eE][+-]\d\d?)?")
# 7.0 as data frames write it, and 7.000e+00 as NumPy does. 007 is a code, and 7.000 may be 7000.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,18})(\.00?)?|-?\d(\.\d+)?[eE]\+[01]\d")


@dataclasses.dataclass(frozen=True)
class Classes:
    labels: tuple[Any, ...]  # As the user gave them, sorted. The position is the class index.
    names: tuple[str, ...]  # For display, and for matching other files.

    @classmethod
    def find(cls, labels: np.ndarray, names: np.ndarray | None, source: str) -> Self:
        """The classes of the checked training labels, named by the optional `class_names`."""
        found = np.unique(labels).tolist()
        if names is None:
            return cls(tuple(found), tuple(map(str, found)))

        given = [str(name) for name in as_labels(names, f"{source}: class_names").tolist()]
        if repeated := [name for name, count in Counter(given).items() if count > 1]:
            raise UserError(f"{source}: class_names repeats {listing(repeated)}. Rename one.")
        if labels.dtype.kind == "U":
            if stray := sorted(set(found) - set(given)):
                raise UserError(
                    f"{source}: class_names lacks the labels {listing(stray)}. Add them, or "
                    "leave class_names out, since text labels name themselves."
                )
            return cls(tuple(sorted(given)), tuple(sorted(given)))
        if len(found) == len(given):
            return cls(tuple(found), tuple(given))
        if stray := [label for label in found if not 0 <= label < len(given)]:
            raise UserError(
                f"{source}: y_train has the label {stray[0]}, but class_names names "
                f"{len(given)} classes (0 to {len(given) - 1}). Give one name per class."
            )
        return cls(tuple(range(len(given))), tuple(given))

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(
            *(tuple(part[at] for at in indices) for part in (self.labels, self.names))
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, others: Self) -> Self:
        return type(self)(self.labels + others.labels, self.names + others.names)

    def encode(self, labels: np.ndarray, where: str) -> np.ndarray:
        """The class index of each checked label."""
        distinct, codes = np.unique(labels, return_inverse=True)
        indices = np.array([*map(self.index_of, distinct.tolist())], np.int32)[codes]
        if (unknown := np.flatnonzero(indices < 0)).size:
            raise UserError(
                f"{where}, row {unknown[0]}: the label {labels[unknown[0]].item()!r} is not among "
                f"the training labels ({listing(map(repr, self.labels))}). Correct it, or add "
                "training examples of that class. To evaluate on classes that training never saw, "
                "train with evaluation.retrieval=true."
            )
        return indices

    def index_of(self, label: Any) -> int:
        """The class of this label, or else the only one that has it as a name or another spelling.

        It is −1 if there is none.
        """
        if label in self._indices:
            return self._indices[label]
        if not isinstance(label, str) and not any(isinstance(own, str) for own in self.labels[:1]):
            return -1  # Among numbers, some would match as labels and others as names.
        alike = self._by_spelling.get(spelling(label), ())
        return min(alike) if len(alike) == 1 else -1

    @functools.cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @functools.cached_property
    def _by_spelling(self) -> dict[str, set[int]]:
        found = defaultdict(set)
        for index, (label, name) in enumerate(zip(self.labels, self.names, strict=True)):
            found[spelling(label)].add(index)
            found[spelling(name)].add(index)
        return found

    def decode(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.labels)[indices]


def as_labels(values: Any, where: str) -> np.ndarray:
    """Checks a column of labels, and returns it as integers, booleans or text."""
    labels = np.asarray(values)
    if labels.dtype.kind in "Uf" and isinstance(values, list | tuple):  # A cast would change some.
        labels = np.array(values, object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UserError(
            f"{where} has shape {labels.shape}, but must hold one label per example. If it is "
            "one-hot, take .argmax(axis=1)."
        )
    if np.ma.is_masked(values):
        _refuse(values.mask, labels, where)
    if labels.dtype.kind in "OT":  # As from a data frame.
        refuse_missing(labels, where)
        items = labels.tolist()
        labels = np.array([int(n) if isinstance(n, float) and n.is_integer() else n for n in items])
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    if labels.dtype.kind == "f":
        whole = (np.abs(labels) < 2.0**63) & (labels == np.round(labels))
        _refuse(~whole, labels, where, "is not a whole number or text")
        return labels.astype(np.int64)
    if labels.dtype.kind == "U":
        _refuse(np.char.strip(labels) == "", labels, where, "is blank")
    elif labels.dtype.kind not in "iub":
        raise UserError(f"{where} has type {labels.dtype}. Use whole numbers or text.")
    return labels


def from_text(cells: Sequence[str]) -> np.ndarray:
    """The labels of a table: integers if all of them are, and otherwise text."""
    numbers = {cell: whole_number(cell) for cell in set(cells)}
    if None in numbers.values():
        return np.array(cells)
    return np.array([numbers[cell] for cell in cells], np.int64)


def whole_number(cell: str) -> int | None:
    if _WHOLE.fullmatch(cell) and (number := decimal.Decimal(cell)) == int(number):
        return int(number) if abs(number) < 2**63 else None
    return None


def spelling(label: Any) -> str:
    """A key that is equal for labels that differ only in case, spaces or the form of a number."""
    text = " ".join(unicodedata.normalize("NFC", str(label)).split()).casefold()
    if _NUMBER.fullmatch(text) and (number := decimal.Decimal(text)) == int(number):
        return str(int(number))
    return text


def refuse_slips(distinct: Iterable[Any], where: str, option: str | None = None) -> None:
    """Refuses classes that may not be meant as classes of their own. `option` would settle it."""
    alike = defaultdict(list)
    for label in distinct:
        if isinstance(label, str):
            alike[spelling(label)].append(f'"{label}"')
    keep = f"set {option}=keep" if option else "give the labels as numbers"
    if split := [" and ".join(group) for group in alike.values() if len(group) > 1]:
        merge = f"set {option}=merge" if option else "spell them alike"
        raise UserError(
            f"{where} has both {listing(split, 3)}. If they are one class, {merge}. If they "
            f"are separate classes, {keep}."
        )
    if marks := [label for mark in MISSING for label in alike.get(mark, ()) if label != '"none"']:
        raise UserError(
            f"{where} has the label {listing(marks)}. If that marks a missing label, remove those "
            f"rows, or blank their cells and pass --empty-cells drop. If it is a class, {keep}."
        )


def refuse_missing(labels: np.ndarray, where: str) -> None:
    if labels.dtype.kind == "f":
        _refuse(np.isnan(labels), labels, where)
    elif labels.dtype.kind in "OT":  # NaN is not equal to itself, and pandas' NA gives no answer.
        items = labels.tolist()
        _refuse([item is None or str(item == item) != "True" for item in items], labels, where)


def _refuse(bad: Any, labels: np.ndarray, where: str, fault: str = "is missing") -> None:
    if np.any(bad):
        row = int(np.argmax(bad))
        raise UserError(
            f"{where}, row {row}: the label {labels.tolist()[row]!r} {fault}. Correct it, or "
            "remove the row."
        )
