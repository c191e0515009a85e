"""What the training loop asks of a loss. The built-in losses use it as a user's would."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import jax
from flax import nnx

from hyperspace_jax.errors import UserError, listing

Losses = jax.Array | tuple[jax.Array, Mapping[str, jax.Array]]  # Perhaps with terms to log.


class Extras(dict[str, jax.Array]):
    def __missing__(self, name: str) -> jax.Array:
        raise UserError(
            f'The batch has no extra "{name}"{f", only {listing(self)}" * bool(self)}. Add '
            f"extra_{name} to the data, with a row for each of x_train's."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """One training batch, whole: a loss sees the examples of all devices, and never any padding.

    Attributes:
        embeddings: `[examples, dim]`, in float32. It is None until `Objective.forward` sets it.
        labels: `[examples]` class indices. A regulariser in a run on pairs gets None.
        inputs: `[examples, ...]`, augmented, in the data's own units.
        key: New at each step, and the same after a resume.
        step: The number of finished steps.
        classes: If classes are sampled, their indices. Class weights and labels then count among
            these.
        precision: The run's `compute_dtype`, for the `precision` of a loss function.
        extras: By NAME, these examples' rows of each `extra_NAME` array of the data.
    """

    embeddings: jax.Array
    labels: jax.Array
    inputs: jax.Array
    key: jax.Array
    step: jax.Array
    classes: jax.Array | None = None
    precision: str = "float32"
    extras: Mapping[str, jax.Array] = dataclasses.field(default_factory=Extras)


class Objective(nnx.Module):
    """A loss, its learnt parameters, and its rule for predicting.

    A subclass is built as `cls(task, rngs, **options)`. The further parameters of its `__init__`
    are its config options, and each needs a default. Every `nnx.Param` that it holds is trained,
    and every variable is saved. It must define `loss` and `scores`; the rest is optional.

    Attributes:
        views: How many separately augmented copies of each example a batch holds, side by side.
        allows_sampling: Whether `loss` works with only the class weights of `batch.classes`.
        predicts_classes: If false, it needs no `scores`, and its runs are evaluated by retrieval.
    """

    views: int = 1
    allows_sampling: bool = False
    predicts_classes: bool = True

    def forward(self, encoder: Callable[[jax.Array], jax.Array], batch: Batch) -> Batch:
        """The batch with its embeddings, as `loss` and the regularisers then see it.

        Override it to change the inputs, or to call the encoder more than once. The encoder is in
        training mode, and draws new dropout at each call.
        """
        return dataclasses.replace(batch, embeddings=encoder(batch.inputs))

    def loss(self, batch: Batch) -> Losses:
        """`[examples]` losses, which the loop averages, or one scalar for the whole batch.

        It may also return a dict as a second value. The mean of each is logged as `loss/NAME`.
        """
        raise NotImplementedError

    def scores(self, embeddings: jax.Array) -> jax.Array:
        """`[examples, classes]`. The prediction is the class with the highest score."""
        raise NotImplementedError

    def logits(self, embeddings: jax.Array) -> jax.Array:
        """`[examples, classes]`, whose softmax gives the classes' probabilities."""
        return self.scores(embeddings)

    def other_scores(self, embeddings: jax.Array) -> Mapping[str, jax.Array]:
        """Further rules for predicting, by name. Each is reported as `accuracy_by_NAME`."""
        return {}

    def proxies(self) -> jax.Array | None:
        """`[classes, dim]` points that the classes should reach, for plots and `radius_error`."""
        return None

    def head(self) -> tuple[jax.Array, jax.Array | None] | None:
        """The `(weights, bias)` of a linear classifier, for detectors. With None, one is fitted."""
        return None

    def advice(self, metrics: Mapping[str, float]) -> str | None:
        """A warning for the user, if the final validation metrics show a known failure."""
        return None
