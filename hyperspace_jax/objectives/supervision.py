"""What a loss learns from, which decides a run's batches, predictions and first evaluator."""

import enum
from typing import Self

from hyperspace_jax.errors import UserError
from hyperspace_jax.objectives import registry
from hyperspace_jax.objectives.pairwise import NTXent
from hyperspace_jax.registry import Choice


class Supervision(enum.StrEnum):
    LABELS = "labels"
    SIMILARITIES = "similarities"  # Labels only say which examples are alike.
    SIMILARITIES_OR_VIEWS = "similarities_or_views"  # Without labels, two views of each are.
    GIVEN_PAIRS = "given_pairs"
    SAMPLED_PAIRS = "sampled_pairs"

    @classmethod
    def of(cls, loss: Choice, *, has_pairs: bool) -> Self:
        if registry.takes_pairs(loss.part):
            return cls(cls.GIVEN_PAIRS if has_pairs else cls.SAMPLED_PAIRS)
        if has_pairs:
            raise UserError(f"The pairs have no effect, since {why_no_pairs(loss)}")
        if loss.part is NTXent:
            return cls(cls.SIMILARITIES_OR_VIEWS)
        return cls(cls.LABELS if registry.predicts_classes(loss.part) else cls.SIMILARITIES)

    @property
    def needs_labels(self) -> bool:
        return self in (self.LABELS, self.SIMILARITIES)

    @property
    def predicts_classes(self) -> bool:
        return self is Supervision.LABELS

    @property
    def retrieves(self) -> bool:
        """Whether its runs are evaluated by retrieval, asked or not."""
        return self in (self.SIMILARITIES, self.SIMILARITIES_OR_VIEWS)

    @property
    def finds_clusters(self) -> bool:
        return self in (self.GIVEN_PAIRS, self.SAMPLED_PAIRS)


def why_no_pairs(loss: Choice) -> str:
    return f'the loss "{loss.name}" learns from labels. Use a sphere_pair recipe.'
