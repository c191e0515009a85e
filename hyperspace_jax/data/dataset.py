"""A checked data set."""

import dataclasses
import hashlib
import json
from collections.abc import Container

import numpy as np

from hyperspace_jax.data.images import Images
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.labels import Classes

HELD_OUT = "held_out_classes"  # The name of the OOD set that such classes make.


@dataclasses.dataclass(frozen=True)
class Split:
    inputs: np.ndarray  # [examples, ...], uint8 or float32; or `Images`, which act so.
    labels: np.ndarray  # [examples], int32 class indices; all −1 where the data has no labels.
    rows: np.ndarray | None = None  # [examples]: each one's position in the split as it was given.
    ids: np.ndarray | None = None  # [examples], if the data names them.

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: np.ndarray) -> "Split":
        names = (None if part is None else part[indices] for part in (self.rows, self.ids))
        return Split(self.inputs[indices], self.labels[indices], *names)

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
    groups: dict[str, str] | None = None  # The class that each of the data's own has joined.
    id_doubt: str = ""  # Why a table's ids cannot be relied on, with the remedy.
    pairs: Constraints | None = None
    skipped: int | None = None  # Unreadable images, where they may be skipped.
    integers: bool = False  # Whether the inputs are integers that are to stay so.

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
        for name, split in (("train", self.train), ("val", self.val), ("test", self.test)):
            if split is not None:
                arrays |= {f"x_{name}": split.inputs, f"y_{name}": split.labels}
        digest = hashlib.sha256(json.dumps([self.classes.labels, self.classes.names]).encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(content_of(array))
        return digest.hexdigest()


def content_of(inputs: np.ndarray | Images) -> bytes | memoryview:
    """Bytes that tell these examples from others of their shape."""
    return inputs.digest() if isinstance(inputs, Images) else np.ascontiguousarray(inputs).data


def without_classes(dataset: Dataset, held: np.ndarray) -> Dataset:
    """Drops the classes of these indices. Their test examples, or else all, become OOD."""
    kept = np.setdiff1d(np.arange(len(dataset.classes)), held)
    index = np.full(len(dataset.classes) + 1, -1, np.int32)
    index[kept] = np.arange(len(kept))

    def rest(split: Split) -> Split:
        remaining = split.take(~np.isin(split.labels, held))
        return dataclasses.replace(remaining, labels=index[remaining.labels])

    sources = [dataset.test] if dataset.test else filter(None, (dataset.train, dataset.val))
    inputs = np.concatenate([split.inputs[np.isin(split.labels, held)] for split in sources])
    val, test = ((split and rest(split)) or None for split in (dataset.val, dataset.test))
    classes = Classes(
        *(tuple(part[at] for at in kept) for part in dataclasses.astuple(dataset.classes))
    )
    ood_sets = dataset.ood_sets | ({HELD_OUT: inputs} if len(inputs) else {})
    return dataclasses.replace(
        dataset,
        classes=classes,
        train=rest(dataset.train),
        val=val,
        test=test,
        ood_sets=ood_sets,
    )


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
