"""A run's pairs: a user's, or drawn from labels."""

import os
from typing import Any

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.data import constraints, given_pairs
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.options.table import Config

Given = Any  # A path, `[pairs, 3]` values, or `GivenPairs`.


def load(config: Config, dataset: Dataset, pairs: Given) -> Constraints:
    given: Given = config.pairs.name if pairs is None else pairs
    if given is None:
        return _sampled(dataset, config)
    if dataset.id_doubt:
        raise UserError(dataset.id_doubt)
    if not isinstance(given, given_pairs.GivenPairs):
        is_path = isinstance(given, str | os.PathLike)
        given = given_pairs.read(given) if is_path else given_pairs.from_table(given)
    train = dataset.train
    has_gaps = train.rows is not None and train.rows[-1] >= len(train)  # Rows have been dropped.
    return constraints.from_given(
        given,
        len(train),
        train.rows if train.ids is None and has_gaps else train.ids,
        validation_fraction=config.pairs.validation_fraction,
        seed=config.data.split_seed,
    )


def _sampled(dataset: Dataset, config: Config) -> Constraints:
    """Held-out pairs are drawn on top, so that training has `pairs.count`, as in the paper."""
    if not dataset.train.is_labelled:
        raise UserError(
            "The data has no training labels to draw pairs from. Pass --pairs (in Python, pairs=) "
            "with a table of first, second and linked."
        )
    count, size = config.pairs.count, len(dataset.train)
    held = round(config.pairs.validation_fraction * count)
    if count + held > (possible := size * (size - 1) // 2):
        raise UserError(
            f"pairs.count is {count}, and {held} more are held out, but {size} training examples "
            f"make only {possible} pairs. Lower it."
        )
    table = clustering.sample_pairs(
        dataset.train.labels,
        count + held,
        extra_unlinked=config.pairs.extra_unlinked,
        flip_fraction=config.pairs.flip_fraction,
        seed=config.seed,
    )
    pairs, is_held = Pairs.from_table(table), np.arange(len(table)) < held
    remedy = "Raise pairs.count, or check the labels."
    constraints.require_both_kinds(pairs.take(~is_held), "Among the sampled pairs", remedy)
    return Constraints(pairs.take(~is_held), pairs.take(is_held))
