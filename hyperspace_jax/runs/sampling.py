"""The batches of a run on labels, checked against what its loss needs."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from hyperspace_jax.data.augmenting import Augmentation, crops_on_host
from hyperspace_jax.data.batches import BalancedBatches, ShuffledBatches
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.objectives import Objective
from hyperspace_jax.objectives.episodes import Prototypical
from hyperspace_jax.objectives.pairwise import Pairwise
from hyperspace_jax.runs.plan import Plan

_FEW_POSITIVES = 0.25  # The fraction of anchors that have one.


def batches_for(plan: Plan, objective: Objective) -> ShuffledBatches:
    settings, train = plan.settings, plan.dataset.train
    if isinstance(objective, Pairwise) and objective.views == 1:
        _check_pairs(plan, has_memory=bool(objective.memory))
        if not (objective.memory or plan.dataset.spec.columns.is_legacy):
            settings = dataclasses.replace(settings, per_class=settings.per_class or _needed(plan))
    elif isinstance(objective, Pairwise):
        _check_views(plan)
    elif isinstance(objective, Prototypical):
        wanted = f"above loss.shots, which is {objective.shots}, so that each class has queries"
        holds = (settings.per_class or 0) > objective.shots
        require(holds, "sampler.per_class", settings.per_class, wanted)
    shared: dict[str, Any] = {
        "batch_size": settings.batch_size,
        "seed": settings.seed,
        "views": objective.views,
        "crop_area": plan.augmentation.crop_area if crops_on_host(train.inputs) else None,
        "extras": plan.dataset.extras,
    }
    if (each := settings.per_class) is None:
        return ShuffledBatches(train, **shared)
    if settings.class_weighting != "none":
        raise UserError(
            "class_weighting would favour rare classes twice, since sampler.per_class balances the "
            "batches already. Leave one of them out."
        )
    size, sizes = plan.settings.batch_size, _class_sizes(plan)
    require(
        size % each == 0, "sampler.per_class", each, f"a divisor of batch_size, which is {size}"
    )
    if small := int(np.sum(sizes < each)):
        warnings.warn(
            f"{small} of the {len(sizes)} classes have fewer than sampler.per_class={each} "
            "training examples, so a batch repeats theirs.",
            stacklevel=2,
        )
    if len(sizes) < size // each:
        warnings.warn(
            f"A batch has room for {size // each} classes of sampler.per_class={each}, and there "
            f"are {len(sizes)}. So classes come several times in each.",
            stacklevel=2,
        )
    return BalancedBatches(train, per_class=each, **shared)


def _check_pairs(plan: Plan, *, has_memory: bool) -> None:
    """Refuses batches in which a pair loss would have no positive pair, or no negative one."""
    each, size, sizes = plan.settings.per_class, plan.settings.batch_size, _class_sizes(plan)
    fault = f'The loss "{plan.loss.name}" needs two examples of a class in a batch, and'
    if each is None and sizes.max() < 2:
        raise UserError(f"{fault} every class has one. Check the labels, or use ntxent on views.")
    if has_memory:
        return
    if each == 1 and size <= len(sizes):
        raise UserError(f"{fault} sampler.per_class is 1. Set it to 2 or more.")
    if size <= (each or 2):
        raise UserError(
            f"{fault} one of another class, but it sees {size} at a time. Raise batch_size, or "
            "lower sampler.per_class."
        )


def _needed(plan: Plan) -> int | None:
    """The examples per class for a pair loss, if random batches would have few positive pairs."""
    size, sizes = plan.settings.batch_size, _class_sizes(plan)
    fractions = sizes / sizes.sum()
    paired = np.sum(fractions * (1 - (1 - (sizes - 1) / (sizes.sum() - 1)) ** (size - 1)))
    if paired >= _FEW_POSITIVES:
        return None
    for each in (each for each in (4, 3, 2, 5, 7) if size % each == 0 and size > each):
        return each
    raise UserError(
        f"Only {paired:.0%} of a random batch's examples have another of their class in it, and a "
        f"batch of {size} cannot be balanced. Make batch_size a multiple of 4."
    )


def _check_views(plan: Plan) -> None:
    learns = f'the loss "{plan.loss.name}" learns from two views of each example'
    network = plan.model.network
    if plan.settings.per_class:
        raise UserError(f"sampler.per_class has no effect, since {learns}. Set it to none.")
    if plan.settings.batch_size < 2:
        raise UserError(f"A batch has no negatives, since {learns}. Raise batch_size.")
    may_drop_out = network.is_users or dict(network.options).get("dropout")
    if plan.augmentation == Augmentation() and not may_drop_out:
        raise UserError(
            f"Here {learns}, but nothing makes them differ. Set an option of augment, such as "
            "augment.noise=0.3."
        )
    if dict(plan.loss.options)["use_labels"]:
        warnings.warn(f"The data has no labels, so {learns}.", stacklevel=2)


def _class_sizes(plan: Plan) -> np.ndarray:
    return np.unique(plan.dataset.train.labels, return_counts=True)[1]
