"""Keeps whole classes from training, as OOD examples or for validation and testing by retrieval."""

import dataclasses
import re
from typing import Any

import numpy as np

from hyperspace_jax.data.dataset import SPLITS, Dataset, Split, concatenated
from hyperspace_jax.errors import UserError

HELD_OUT = "held_out_classes"  # The name of the OOD set that such classes make.
_ALL = (*SPLITS, "calibration")


def as_ood(dataset: Dataset, held: np.ndarray) -> Dataset:
    """Drops the classes of these indices. Their test examples, or else all, become OOD."""
    others = filter(None, (dataset.train, dataset.val, dataset.calibration))
    sources = [dataset.test] if dataset.test else others
    inputs = concatenated([split.inputs[np.isin(split.labels, held)] for split in sources])
    rest = _made_unseen(_only(dataset, _ALL, held, invert=True), held)
    ood_sets = dataset.ood_sets | ({HELD_OUT: inputs} if len(inputs) else {})
    return dataclasses.replace(rest, unseen=dataset.unseen, ood_sets=ood_sets)


def for_testing(dataset: Dataset, fraction: float) -> Dataset:
    """Tests on the last classes alone: on their test examples, or else on their training ones."""
    present, names = np.unique(dataset.train.labels), dataset.classes.labels
    if not dataset.spec.columns.is_legacy:
        present = np.array(sorted(present, key=lambda at: _in_natural_order(names[at])))
    held = present[len(present) - _count(present, fraction, "data.test_class_fraction") :]
    dataset = dataclasses.replace(dataset, test=dataset.test or dataset.train)
    parted = _only(_only(dataset, ("test", "gallery"), held), ("train", "val"), held, invert=True)
    if parted.test is None:
        raise UserError(
            "data.test_class_fraction leaves no test example, since the last training classes have "
            "none. If the test classes are apart already, leave it out."
        )
    return _made_unseen(parted, held)


def for_validation(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Validates on all the training examples of some random classes."""
    present = np.unique(dataset.train.labels)
    count = _count(present, fraction, "With data.validation_by_class, data.validation_fraction")
    held = np.sort(np.random.RandomState(seed).permutation(present)[:count])
    parted = _only(dataclasses.replace(dataset, val=dataset.train), ("val",), held)
    return _made_unseen(_only(parted, ("train",), held, invert=True), held)


def _in_natural_order(label: Any) -> list[Any]:
    """A key that puts class 9 before class 10, as in folders' names."""
    parts = re.split(r"([0-9]+)", label) if isinstance(label, str) else [label]
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _count(classes: np.ndarray, fraction: float, option: str) -> int:
    count = round(fraction * len(classes))
    if not 2 <= count <= len(classes) - 2:
        raise UserError(
            f"{option} takes {count} of the {len(classes)} training classes. Retrieval and "
            "training each need two or more, so choose another fraction."
        )
    return count


def _only(
    dataset: Dataset, splits: tuple[str, ...], classes: np.ndarray, *, invert: bool = False
) -> Dataset:
    def kept(split: Split) -> Split | None:
        return split.take(np.isin(split.labels, classes, invert=invert)) or None

    changed = {name: kept(split) for name in splits if (split := getattr(dataset, name))}
    return dataclasses.replace(dataset, **changed)  # type: ignore[arg-type]


def _made_unseen(dataset: Dataset, held: np.ndarray) -> Dataset:
    """Numbers these classes last."""
    everything, kept = dataset.all_classes, np.setdiff1d(np.arange(len(dataset.classes)), held)
    unseen = np.concatenate([np.arange(len(dataset.classes), len(everything)), np.unique(held)])
    index = np.full(len(everything) + 1, -1, np.int32)  # The last is for examples with no label.
    index[np.concatenate([kept, unseen])] = np.arange(len(everything))
    renumbered = {
        name: dataclasses.replace(split, labels=index[split.labels])
        for name in _ALL
        if (split := getattr(dataset, name))
    }
    classes = {"classes": everything.take(kept), "unseen": everything.take(unseen)}
    return dataclasses.replace(dataset, **renumbered, **classes)  # type: ignore[arg-type]
