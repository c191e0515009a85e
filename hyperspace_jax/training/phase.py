"""What a kind of training hands to the loop: a loss, its batches, and how long to go on."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from hyperspace_jax.config import options
from hyperspace_jax.data.batches import Batches
from hyperspace_jax.training.step import LossFunction
from hyperspace_jax.training.validation import Validation

LEAST_EPOCHS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    """Each phase becomes a stage of the loop, with a fresh optimiser and schedule."""

    loss: LossFunction
    batches: Batches
    steps: int
    decays: bool = True  # False where some layers are to stay as they are.
    begin: Callable[[Any], None] | None = None  # Changes the learner before the first step.
    is_validated: bool = False  # Whether it logs at validation's epochs, with examples or not.
    validation: Validation | None = None
    marks: Mapping[str, float] = dataclasses.field(default_factory=dict)  # Logged with each record.


def steps_for(settings: options.Settings, batches: Batches, *, least: int) -> int:
    """With `epochs` unset, a small data set gets more passes, to take enough steps."""
    least = settings["min_steps"] or least
    epochs = settings["epochs"] or max(LEAST_EPOCHS, math.ceil(batches.epochs_in(least)))
    return batches.steps_in(epochs)
