"""What `fit` asks of a way to score. The built-in detectors use it as a user's would."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from flax import struct
from jax.typing import ArrayLike


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reference:
    """The familiar data that a scorer is fitted to: checked, in float32, and shaped if asked.

    Attributes:
        features: `[rows, dim]`.
        labels: `[rows]` class indices, which count the head's rows if there is a head. Empty
            unless the scorer needs labels.
        weights: The head's `[classes, dim]`. Empty unless the scorer needs a head.
        bias: The head's `[classes]`; likewise.
        held_out: The calibration rows and their labels, if both were given. A scorer that learns
            from them spoils its own threshold.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    held_out: tuple[np.ndarray, np.ndarray] | None = None


class Scorer(struct.PyTreeNode):
    """A frozen pytree that scores rows. A subclass declares its arrays as dataclass fields.

    It also defines the class method `fit(cls, reference, **options)`, whose further parameters are
    its options and need defaults. A field may hold an array, another scorer, or, if it is marked
    `flax.struct.field(pytree_node=False)`, a number or text.

    Attributes:
        needs: Which of "labels" and "head" it cannot do without.
    """

    needs: ClassVar[tuple[str, ...]] = ()

    def score(self, x: np.ndarray) -> ArrayLike:
        """`[rows]` scores of a block of checked rows."""
        raise NotImplementedError

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        """Refuses options that cannot work on so many rows, and returns what they `need`."""
        return cls.needs
