"""The mapping between users' labels and class indices."""

import dataclasses
from collections import Counter
from typing import Any, Self

import numpy as np

from hyperspace_jax.errors import UserError, listing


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
        index_of = {label: index for index, label in enumerate(self.labels)}
        indices = np.array([index_of.get(label, -1) for label in labels.tolist()], np.int32)
        if (unknown := np.flatnonzero(indices < 0)).size:
            raise UserError(
                f"{where}, row {unknown[0]}: the label {labels[unknown[0]].item()!r} is not among "
                f"the training labels ({listing(map(repr, self.labels))}). Correct it, or add "
                "training examples of that class. To evaluate on classes that training never saw, "
                "train with evaluation.retrieval=true."
            )
        return indices

    def decode(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.labels)[indices]


def as_labels(values: Any, where: str) -> np.ndarray:
    """Checks a column of labels, and returns it as integers, booleans or text."""
    labels = np.asarray(values)
    if labels.dtype.kind == "U" and isinstance(values, list | tuple):  # NaN would become "nan".
        labels = np.array(values, object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UserError(
            f"{where} has shape {labels.shape}, but must hold one label per example. If it is "
            "one-hot, take .argmax(axis=1)."
        )
    if labels.dtype.kind in "OT":  # As from a data frame.
        items = labels.tolist()
        missing = [item is None or item != item for item in items]
        _refuse(np.array(missing, bool), labels, where, "is missing")
        labels = np.array(items)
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


def _refuse(bad: np.ndarray, labels: np.ndarray, where: str, fault: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise UserError(
            f"{where}, row {row}: the label {labels.tolist()[row]!r} {fault}. Correct it, or "
            "remove the row."
        )
