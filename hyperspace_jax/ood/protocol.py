"""What `fit` asks of a way to score. The built-in detectors use it as a user's would."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from hyperspace_jax.distributed import blocks

CLASS_FIELD = "_class"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reference:
    """The in-distribution data that a scorer is fitted to: checked, float32, and shaped if asked.

    Attributes:
        features: `[examples, dim]`.
        labels: `[examples]` class indices, which count the head's rows if there is a head. Empty
            unless the scorer needs labels.
        weights: The head's `[classes, dim]`. Empty unless the scorer needs a head.
        bias: The head's `[classes]`; likewise.
        held_out: The calibration examples and labels, if both were given. A scorer that learns
            from them spoils its own threshold.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    held_out: tuple[np.ndarray, np.ndarray] | None = None


class Scorer(struct.PyTreeNode):
    """A frozen pytree that scores examples. A subclass declares its arrays as dataclass fields.

    It also defines the class method `fit(cls, reference, **options)`, whose further parameters are
    its options and need defaults. A field may hold an array, another scorer, or, if it is marked
    `flax.struct.field(pytree_node=False)`, a number or text.

    Attributes:
        needs: Which of "labels" and "head" it cannot do without.
    """

    needs: ClassVar[tuple[str, ...]] = ()

    def score(self, x: Any) -> ArrayLike:
        """`[examples]` scores of a checked block, which is a NumPy array unless it is traced."""
        raise NotImplementedError

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        """Refuses options that cannot work on so many examples, and returns what they `need`."""
        return cls.needs


class DeviceScorer(Scorer):
    """A scorer whose `score` is a pure JAX function of a block, as the built-in ones are."""

    grows_with_length: ClassVar[bool] = False  # Whether a far longer embedding must score high.

    def __init_subclass__(cls, **options: Any) -> None:
        # To jaxlib 0.10, dataclasses with the same fields have equal tree structures, so that `jit`
        # now and then runs one scorer's program for another. A static field tells them apart.
        cls.__annotations__ = inspect.get_annotations(cls) | {CLASS_FIELD: type}
        field = struct.field(pytree_node=False, default=cls, kw_only=True, repr=False)
        setattr(cls, CLASS_FIELD, field)
        super().__init_subclass__(**options)

    def score(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    @classmethod
    def check_classes(cls, sizes: np.ndarray, dim: int) -> None:
        """Refuses classes of these sizes, if it cannot work on them."""

    def finished(self, scores: Any) -> Any:
        """A last step that float32 is too coarse for. Outside a trace, it is taken in float64."""
        return scores

    def accepts(self, scores: jax.Array, threshold: float) -> jax.Array:
        """Whether these unfinished scores would be at most `threshold`, once finished exactly."""
        return scores <= threshold

    def values_per_row(self, dim: int) -> int:
        """About how many values `score` holds for each example, from which blocks are sized."""
        return 16 * dim

    def over(self, method: Callable[[Any, jax.Array], Any], x: np.ndarray) -> Any:
        """`method(self, x)` for any number of examples."""
        size = blocks.size_for(len(x), self.values_per_row(x.shape[1]))
        return blocks.map_rows(method, self, x, size=size)


class FeatureBankScorer(DeviceScorer):
    """A scorer with arrays as large as the training features, from which it can make them again.

    Several of these that are saved together keep the features once, in place of such arrays.
    """

    def without_bank(self) -> Self:
        """A copy in which those arrays have no rows."""
        raise NotImplementedError

    def refilled(self, features: np.ndarray) -> Self:
        """Undoes `without_bank`, given the features that it was fitted to."""
        raise NotImplementedError
