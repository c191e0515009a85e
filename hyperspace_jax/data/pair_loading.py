"""A run's pairs: a user's, or drawn from labels."""

import dataclasses
import os
from typing import Any

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.data import constraints, given_pairs
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError

Given = Any  # A path, `[pairs, 3]` values, or `GivenPairs`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairSpec:
    validation_fraction: float = 0.1
    # These are for pairs that are drawn from labels.
    count: int = 5000
    extra_unlinked: int = 0
    flip_fraction: float = 0.0
    seed: int = 0


def with_pairs(dataset: Dataset, given: Given, spec: PairSpec) -> Dataset:
    """The data set with the given pairs, or else with pairs that are drawn from its labels."""
    pairs = _sampled(dataset, spec) if given is None else _read(dataset, given, spec)
    return dataclasses.replace(dataset, pairs=pairs)


def _read(dataset: Dataset, given: Given, spec: PairSpec) -> Constraints:
    if dataset.id_doubt:
        raise UserError(dataset.id_doubt)
    if not isinstance(given, given_pairs.GivenPairs):
        is_path = isinstance(given, str | os.PathLike)
        given = given_pairs.read(given) if is_path else given_pairs.from_table(given)
    train = dataset.train
    has_gaps = train.rows is not None and train.rows[-1] >= len(train)  # Rows have been dropped.
    pairs = constraints.from_given(
        given,
        len(train),
        train.rows if train.ids is None and has_gaps else train.ids,
        validation_fraction=spec.validation_fraction,
        seed=dataset.spec.split_seed,
    )
    return dataclasses.replace(pairs, are_given=True)


def _sampled(dataset: Dataset, spec: PairSpec) -> Constraints:
    """Held-out pairs are drawn on top, so that training has `count`, as in the paper."""
    if not dataset.train.is_labelled:
        raise UserError(
            "The data has no training labels to draw pairs from. Pass --pairs (in Python, pairs=) "
            "with a table of first, second and linked."
        )
    count, size = spec.count, len(dataset.train)
    held = round(spec.validation_fraction * count)
    if count + held > (possible := size * (size - 1) // 2):
        raise UserError(
            f"pairs.count is {count}, and {held} more are held out, but {size} training examples "
            f"make only {possible} pairs. Lower it."
        )
    table = clustering.sample_pairs(
        dataset.train.labels,
        count + held,
        extra_unlinked=spec.extra_unlinked,
        flip_fraction=spec.flip_fraction,
        seed=spec.seed,
    )
    pairs, is_held = Pairs.from_table(table), np.arange(len(table)) < held
    remedy = "Raise pairs.count, or check the labels."
    constraints.require_both_kinds(pairs.take(~is_held), "Among the sampled pairs", remedy)
    return Constraints(pairs.take(~is_held), pairs.take(is_held))
