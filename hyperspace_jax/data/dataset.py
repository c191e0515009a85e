"""A checked data set in memory."""

import dataclasses
import hashlib
import json

import numpy as np

from hyperspace_jax.data.classes import Classes


@dataclasses.dataclass(frozen=True)
class Split:
    inputs: np.ndarray  # [rows, ...], uint8 or float32.
    labels: np.ndarray  # [rows], int32 class indices.

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.inputs[rows], self.labels[rows])


@dataclasses.dataclass(frozen=True)
class Dataset:
    classes: Classes
    train: Split
    val: Split | None
    test: Split | None
    unfamiliar: dict[str, np.ndarray]  # The `x_ood_NAME` arrays, by NAME.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]

    def fingerprint(self) -> str:
        """A hash of the content, whatever file it came from. Run folders store it."""
        arrays = {f"x_ood_{name}": rows for name, rows in self.unfamiliar.items()}
        for name, split in (("train", self.train), ("val", self.val), ("test", self.test)):
            if split is not None:
                arrays |= {f"x_{name}": split.inputs, f"y_{name}": split.labels}
        digest = hashlib.sha256(json.dumps([self.classes.labels, self.classes.names]).encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks about `fraction` of each class's rows, and always leaves a class one row."""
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
