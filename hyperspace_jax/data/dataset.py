"""A checked data set."""

import dataclasses
import hashlib
import json
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data.images import Images
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.errors import UserError
from hyperspace_jax.labels import Classes
from hyperspace_jax.trees import LabelTree

SPLITS = ("train", "val", "test", "gallery")
NO_CLASSES = Classes((), ())


@dataclasses.dataclass(frozen=True)
class Split:
    inputs: np.ndarray  # [examples, ...], uint8 or float32; or `Images`, which act so.
    labels: np.ndarray  # [examples], int32 class indices; all −1 where the data has no labels.
    rows: np.ndarray | None = None  # [examples]: each one's position in the split as it was given.
    ids: np.ndarray | None = None  # [examples], if the data names them.
    # A table's ignored columns, by their own names, which outputs repeat.
    carried: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: np.ndarray) -> "Split":
        rows, ids = (None if part is None else part[indices] for part in (self.rows, self.ids))
        carried = {name: cells[indices] for name, cells in self.carried.items()}
        return Split(self.inputs[indices], self.labels[indices], rows, ids, carried)

    @property
    def is_labelled(self) -> bool:
        return bool((self.labels >= 0).all())


@dataclasses.dataclass(frozen=True)
class Dataset:
    classes: Classes
    train: Split
    val: Split | None
    test: Split | None
    ood_sets: dict[str, np.ndarray]  # The `x_ood_NAME` arrays, by NAME.
    feature_names: tuple[str, ...] = ()  # A table's columns.
    means: tuple[float, ...] = ()  # Of those, over the training examples. They fill empty cells.
    id_doubt: str = ""  # Why a table's ids cannot be relied on, with the remedy.
    pairs: Constraints | None = None
    skipped: int | None = None  # Unreadable images, where they may be skipped.
    integers: bool = False  # Whether the inputs are integers that are to stay so.
    gallery: Split | None = None  # What the test examples are searched against, if not each other.
    unseen: Classes = NO_CLASSES  # Those outside training. Their indices follow those of `classes`.
    extras: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Beside `train`.
    tree: LabelTree | None = None
    spec: DataSpec = DataSpec()  # noqa: RUF009 (it is frozen)
    has_own_validation: bool = False  # Whether `val` came as x_val.
    missing_sets: tuple[str, ...] = ()  # OOD sets that were asked for, and are not to be had.

    @property
    def all_classes(self) -> Classes:
        return self.classes + self.unseen

    def has_unseen_classes(self, split: Split | None) -> bool:
        """Whether a classifier could not know them. A rare class with a name is no such case."""
        if not (split and split.is_labelled and len(self.classes)):
            return False
        is_apart = len(self.train) and not np.isin(split.labels, self.train.labels).any()
        return bool(is_apart or split.labels.max() >= len(self.classes))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]

    def fingerprint(self, without: Container[str] = ()) -> str:
        """A hash of the examples and labels, whatever file it came from. Run folders store it.

        It leaves out the OOD sets that `without` names.
        """
        arrays = {
            f"x_ood_{name}": inputs for name, inputs in self.ood_sets.items() if name not in without
        }
        for name in SPLITS:
            if (split := getattr(self, name)) is not None:
                arrays |= {f"x_{name}": split.inputs, f"y_{name}": split.labels}
        classes = self.all_classes
        digest = hashlib.sha256(json.dumps([classes.labels, classes.names]).encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(content_of(array))
        return digest.hexdigest()


def content_of(inputs: np.ndarray | Images) -> bytes | memoryview:
    """Bytes that tell these examples from others of their shape."""
    return inputs.digest() if isinstance(inputs, Images) else np.ascontiguousarray(inputs).data


def with_validation(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Holds out training examples, unless there are validation examples already."""
    train = dataset.train
    if dataset.val or not (held := hold_out(train.labels, fraction, seed)).any():
        return dataset
    return dataclasses.replace(dataset, train=train.take(~held), val=train.take(held))


def filled(dataset: Dataset, given: tuple[float, ...] = ()) -> Dataset:
    """A table's data with its `means`, in its empty cells too. The splits must be final."""
    if not dataset.feature_names:
        return dataset
    is_known = ~np.isnan(x := dataset.train.inputs)
    if not (counts := is_known.sum(axis=0)).all():
        raise UserError(
            f'The column "{dataset.feature_names[counts.argmin()]}" is empty in every training '
            "row. Leave it out with --ignore-columns."
        )
    means = np.array(given or x.sum(axis=0, dtype=float, where=is_known) / counts, np.float32)

    def whole(inputs: np.ndarray) -> np.ndarray:
        return np.where(is_empty, means, inputs) if (is_empty := np.isnan(inputs)).any() else inputs

    splits: dict[str, Any] = {
        name: dataclasses.replace(split, inputs=whole(split.inputs))
        for name in SPLITS
        if (split := getattr(dataset, name))
    }
    ood_sets = {name: whole(inputs) for name, inputs in dataset.ood_sets.items()}
    return dataclasses.replace(dataset, **splits, ood_sets=ood_sets, means=tuple(means.tolist()))


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks about `fraction` of each class's examples, and always leaves a class one."""
    random = np.random.RandomState(seed)  # Its stream is frozen across NumPy versions.
    shuffled = random.permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    class_size = np.repeat(sizes, sizes)
    rank = np.arange(len(labels)) - np.repeat(starts, sizes)
    # A random offset per class shares the rounding fairly among small classes.
    position = (rank + np.repeat(random.uniform(size=len(sizes)), sizes)) / class_size
    candidates = np.flatnonzero(rank < class_size - 1)
    by_position = candidates[np.argsort(position[candidates], kind="stable")]
    held = np.zeros(len(labels), bool)
    held[order[by_position[: round(fraction * len(labels))]]] = True
    return held
