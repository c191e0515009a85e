"""The batches of a run on labels, checked against what its loss needs."""

import warnings
from typing import Any

import numpy as np

from hyperspace_jax.data.batches import BalancedBatches, ShuffledBatches
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.jobs.augmenting import crops_on_host
from hyperspace_jax.options.table import Config

_FEW_POSITIVES = 0.25  # The fraction of anchors that have one.


def batches_for(config: Config, train: Split, views: int) -> ShuffledBatches:
    shared: dict[str, Any] = {
        "batch_size": config.batch_size,
        "seed": config.seed,
        "views": views,
        "crop_area": config.augment.crop_area if crops_on_host(train.inputs) else None,
    }
    if (each := config.sampler.per_class) is None:
        return ShuffledBatches(train, **shared)
    size, sizes = _seen_at_once(config), _class_sizes(train)
    whole = "batch_size" if config.microbatches == 1 else "a microbatch"
    require(size % each == 0, "sampler.per_class", each, f"a divisor of {whole}, which is {size}")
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
    return BalancedBatches(train, per_class=each, microbatches=config.microbatches, **shared)


def check_pairs(config: Config, train: Split, *, has_memory: bool) -> None:
    """Refuses batches in which a pair loss would have no positive pair, or no negative one."""
    each, size, sizes = config.sampler.per_class, _seen_at_once(config), _class_sizes(train)
    fault = f'The loss "{config.loss.name}" needs two examples of a class in a batch, and'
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
    fractions = sizes / len(train)
    paired = np.sum(fractions * (1 - (1 - (sizes - 1) / (len(train) - 1)) ** (size - 1)))
    if each is None and paired < _FEW_POSITIVES:
        warnings.warn(
            f"Only {paired:.0%} of a random batch's examples have another of their class in it. "
            "Set sampler.per_class, such as to 4.",
            stacklevel=2,
        )


def _seen_at_once(config: Config) -> int:
    return config.batch_size // config.microbatches


def _class_sizes(train: Split) -> np.ndarray:
    return np.unique(train.labels, return_counts=True)[1]
