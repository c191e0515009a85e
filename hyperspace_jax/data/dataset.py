"""A checked data set."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from hyperspace_jax.data.images import Images
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.data.trained_on import TrainedOn, keys_of
from hyperspace_jax.errors import UserError
from hyperspace_jax.labels import Classes
from hyperspace_jax.trees import LabelTree

SPLITS = ("train", "val", "test", "gallery")
NO_CLASSES = Classes((), ())


@dataclasses.dataclass(frozen=True)
class Split:
    inputs: np.ndarray  # [examples, ...], uint8 or float32; or `Images` or `Texts`.
    labels: np.ndarray  # [examples], int32 class indices; all −1 where the data has no labels.
    rows: np.ndarray | None = None  # [examples]: each one's position in the split as it was given.
    ids: np.ndarray | None = None  # [examples], if the data names them.
    # A table's ignored columns, by their own names, which outputs repeat.
    carried: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    keys: np.ndarray | None = None  # [examples]: a hash of each as it was given, once it is needed.

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: np.ndarray) -> "Split":
        optional = self.rows, self.ids, self.keys
        rows, ids, keys = (None if part is None else part[indices] for part in optional)
        carried = {name: cells[indices] for name, cells in self.carried.items()}
        return Split(self.inputs[indices], self.labels[indices], rows, ids, carried, keys)

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return keys_of(self.inputs) if self.keys is None else self.keys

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
    has_own_test: bool = False
    missing_sets: tuple[str, ...] = ()  # OOD sets that were asked for, and are not to be had.
    calibration: Split | None = None  # Held out for thresholds alone.
    trained_on: TrainedOn = dataclasses.field(default_factory=TrainedOn)
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Repeats, by split.

    @property
    def for_thresholds(self) -> Split | None:
        return self.calibration if self.spec.stops_early else self.val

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


def concatenated(parts: Sequence[Any]) -> Any:
    return Texts.joined(parts) if isinstance(parts[0], Texts) else np.concatenate(parts)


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
        for name in (*SPLITS, "calibration")
        if (split := getattr(dataset, name))
    }
    ood_sets = {name: whole(inputs) for name, inputs in dataset.ood_sets.items()}
    return dataclasses.replace(dataset, **splits, ood_sets=ood_sets, means=tuple(means.tolist()))
