"""Holds out examples for validation and testing, and keeps them apart from any that trained."""

import dataclasses
from typing import Any

import numpy as np

from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import UserError

_FEW_REPEATS = 0.05  # Published test splits have some, and stay whole.
_NAMES = {"val": "validation", "test": "test", "calibration": "calibration"}


def with_held_out(dataset: Dataset, name: str, fraction: float, seed: int) -> Dataset:
    """Makes the split `name` from training examples, unless the data set has it already.

    It takes no copy of an example that trains, or that an earlier network has trained on.
    """
    if getattr(dataset, name) or not fraction:
        return dataset
    train = dataset.train
    if dataset.spec.columns.is_legacy:
        return _parted(dataset, name, hold_out(train.labels, fraction, seed))
    if not (is_new := ~np.isin(train.hashes, dataset.trained_on.inherited)).any():
        raise _none_is_left(name)
    held = hold_out(train.labels, fraction, seed, is_new)
    is_repeat = np.isin(train.hashes[held], train.hashes[~held])
    # Dropping a few repeats leaves training as it would be without this check.
    if is_repeat.sum() <= _FEW_REPEATS * held.sum():
        return without(_parted(dataset, name, held), name, is_repeat)
    first, groups = _distinct(train)
    held = hold_out(train.labels[first], fraction, seed, is_new[first])
    return _parted(dataset, name, held[groups])


def with_fold(dataset: Dataset, fold: int, folds: int, seed: int) -> Dataset:
    """Tests on one of so many parts of the training examples, each with its share of a class."""
    first, groups = _distinct(train := dataset.train)
    if len(first) < folds:
        raise UserError(f"data.folds is {folds}, but there are {len(first)} examples. Lower it.")
    shuffled = np.random.RandomState(seed).permutation(len(first))
    place = np.argsort(shuffled[np.argsort(train.labels[first][shuffled], kind="stable")])
    is_new = ~np.isin(train.hashes, dataset.trained_on.inherited)
    if not (held := (place % folds == fold)[groups] & is_new).any():
        raise _none_is_left("test")
    return _parted(dataset, "test", held)


def without_repeats(dataset: Dataset, trained: np.ndarray) -> Dataset:
    """Drops the validation and test examples that have one of these keys, unless those are few."""
    for name in ("val", "test") if len(trained) else ():
        if (split := getattr(dataset, name)) is not None:
            is_repeat = np.isin(split.hashes, trained)
            dataset = without(dataset, name, is_repeat & (is_repeat.mean() >= _FEW_REPEATS))
    return dataset


def without(dataset: Dataset, name: str, is_repeat: np.ndarray) -> Dataset:
    """Drops these examples of a split, and counts them."""
    if not is_repeat.any():
        return dataset
    if is_repeat.all():
        raise _none_is_left(name)
    kept: dict[str, Any] = {name: getattr(dataset, name).take(~is_repeat)}
    left_out = {**dataset.left_out, name: dataset.left_out.get(name, 0) + int(is_repeat.sum())}
    return dataclasses.replace(dataset, **kept, left_out=left_out)


def hold_out(
    labels: np.ndarray, fraction: float, seed: int, allowed: np.ndarray | None = None
) -> np.ndarray:
    """Marks about `fraction` of each class's examples, and always leaves a class one."""
    allowed = np.ones(len(labels), bool) if allowed is None else allowed
    random = np.random.RandomState(seed)  # Its stream is frozen across NumPy versions.
    shuffled = random.permutation(len(labels))
    order = shuffled[np.lexsort((~allowed[shuffled], labels[shuffled]))]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    class_size = np.repeat(sizes, sizes)
    rank = np.arange(len(labels)) - np.repeat(starts, sizes)
    # A random offset per class shares the rounding fairly among small classes.
    position = (rank + np.repeat(random.uniform(size=len(sizes)), sizes)) / class_size
    candidates = np.flatnonzero((rank < class_size - 1) & allowed[order])
    by_position = candidates[np.argsort(position[candidates], kind="stable")]
    held = np.zeros(len(labels), bool)
    held[order[by_position[: round(fraction * len(labels))]]] = True
    return held


def _distinct(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which an example first stands, in order, and each row's place among those."""
    _, first, groups = np.unique(split.hashes, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[groups]


def _parted(dataset: Dataset, name: str, held: np.ndarray) -> Dataset:
    train = dataclasses.replace(dataset.train, keys=dataset.train.hashes)
    splits: dict[str, Any] = {"train": train.take(~held), name: train.take(held)}
    return dataclasses.replace(dataset, **splits) if held.any() else dataset


def _none_is_left(name: str) -> UserError:
    further = " To train with none, set data.validation_fraction=0." * (name == "val")
    return UserError(
        f"The network trains, or has trained, on every example that could be for {_NAMES[name]}. "
        f"Give examples that it has not seen.{further}"
    )
