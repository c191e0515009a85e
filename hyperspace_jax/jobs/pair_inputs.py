"""Decides what a run learns from, and gets its pairs: a user's, or drawn from labels."""

import dataclasses
import os
from typing import Any

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.clustering import assignment
from hyperspace_jax.config import options
from hyperspace_jax.data import constraints, given_pairs
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.objectives import pair_protocol, registry
from hyperspace_jax.registry import values
from hyperspace_jax.runs.folder import Supervision

Given = Any  # A path, `[pairs, 3]` values, or `GivenPairs`.
_SAMPLING = ("pairs.count", "pairs.extra_unlinked", "pairs.flip_fraction")


def with_pairs_name(settings: options.Settings, pairs: Given) -> options.Settings:
    if pairs is None:
        return settings
    is_path = isinstance(pairs, str | os.PathLike)
    name = str(files.local_path(values.coerce("pairs", pairs, str))) if is_path else None
    return settings | {"pairs.name": name}


def supervision(settings: options.Settings, pairs: Given) -> Supervision:
    """Also refuses the options that have no effect on that kind of run."""
    loss, are_given = settings["loss.name"], (pairs is not None or settings["pairs.name"])
    if not registry.takes_pairs(registry.find(loss)):
        reason = f'the loss "{loss}" learns from labels. Use a sphere_pair recipe.'
        if are_given:
            raise UserError(f"The pairs have no effect, since {reason}")
        sections = ("pairs.", "clusters.", "pretrain.")
        options.refuse_unless_default(
            settings, (n for n in settings if n.startswith(sections)), reason
        )
        return "labels"
    reason = f'the loss "{loss}" learns from pairs, and the tree terms need labels.'
    options.refuse_unless_default(settings, ["tree_loss.name"], reason)
    reason = f'the loss "{loss}" learns from pairs, and its clusters are evaluated anyway.'
    options.refuse_unless_default(settings, ["evaluation.kmeans"], reason)
    if getattr(registry.find(loss), "on_sphere", False):
        reason = f'the loss "{loss}" scales embeddings to length 1.'
        options.refuse_unless_default(settings, ["model.output_scale"], reason)
    if not are_given:
        return "sampled_pairs"
    unused = (*_SAMPLING, "data.validation_fraction", "data.ood_classes")
    reason = "the pairs are given, and may name any training example. Leave the option out."
    options.refuse_unless_default(settings, unused, reason)
    return "given_pairs"


def with_pairs(dataset: Dataset, settings: options.Settings, pairs: Given) -> Dataset:
    if not dataset.train.is_labelled:
        options.refuse_unless_default(settings, ["evaluation.probes"], "the data has no labels.")
    given = settings["pairs.name"] if pairs is None else pairs
    if given is None:
        return dataclasses.replace(dataset, pairs=_sampled(dataset, settings))
    if dataset.id_doubt:
        raise UserError(dataset.id_doubt)
    if not isinstance(given, given_pairs.GivenPairs):
        is_path = isinstance(given, str | os.PathLike)
        given = given_pairs.read(given) if is_path else given_pairs.from_table(given)
    found = constraints.from_given(
        given,
        len(dataset.train),
        dataset.train.ids,
        validation_fraction=settings["pairs.validation_fraction"],
        seed=settings["data.split_seed"],
    )
    return dataclasses.replace(dataset, pairs=found)


def known_count(settings: options.Settings, dataset: Dataset, kind: Supervision) -> int | None:
    """K, if it is given, or if the loss needs it and the pairs come from that many classes."""
    if kind == "labels":
        return None
    name, count = settings["loss.name"], settings["clusters.count"]
    loss: Any = registry.find(name)
    if count is not None:
        assignment.check_count(count, len(dataset.train), "clusters.count (K)")
    if count is not None or not loss.on_sphere:
        reason = "K is not read from the PCA curve here."
        options.refuse_unless_default(settings, ["clusters.tail_fraction"], reason)
    if not pair_protocol.assigns_clusters(loss):
        return count
    options.refuse_unless_default(settings, ["clusters.method"], f"{name} assigns examples itself.")
    if count is None and kind == "given_pairs":
        raise UserError(
            f"{name} cannot infer the number of clusters. Set clusters.count (with `hyperspace "
            "cluster`, --clusters), or use sphere_pair."
        )
    return count or len(np.unique(dataset.train.labels))


def _sampled(dataset: Dataset, settings: options.Settings) -> Constraints:
    """Held-out pairs are drawn on top, so that training has `pairs.count`, as in the paper."""
    if not dataset.train.is_labelled:
        raise UserError(
            "The data has no training labels to draw pairs from. Pass --pairs (in Python, pairs=) "
            "with a table of first, second and linked."
        )
    count, rows = settings["pairs.count"], len(dataset.train)
    held = round(settings["pairs.validation_fraction"] * count)
    if count + held > (possible := rows * (rows - 1) // 2):
        raise UserError(
            f"pairs.count is {count}, and {held} more are held out, but {rows} training examples "
            f"make only {possible} pairs. Lower it."
        )
    table = clustering.sample_pairs(
        dataset.train.labels,
        count + held,
        extra_unlinked=settings["pairs.extra_unlinked"],
        flip_fraction=settings["pairs.flip_fraction"],
        seed=settings["seed"],
    )
    pairs, is_held = Pairs.from_table(table), np.arange(len(table)) < held
    remedy = "Raise pairs.count, or check the labels."
    constraints.require_both_kinds(pairs.take(~is_held), "Among the sampled pairs", remedy)
    return Constraints(pairs.take(~is_held), pairs.take(is_held))
