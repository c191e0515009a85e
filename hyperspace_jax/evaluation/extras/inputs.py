"""Retrieval on the inputs as they are, by cosine: what training has to beat."""

import dataclasses

import numpy as np

from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.data.images import is_streamed
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics
from hyperspace_jax.evaluation.extras.retrieval import retrieved


class Inputs(Evaluator):
    def validate(self, dataset: Dataset, dim: int) -> None:
        if dataset.spec.tokenizer:
            raise UserError('The evaluator "inputs" cannot compare texts. Leave it out.')
        if is_streamed(dataset.train.inputs):
            raise UserError(
                'The evaluator "inputs" needs all examples in memory, and these images are '
                "streamed. Leave it out, or embed them with a pretrained network first."
            )

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        data = context.dataset
        given = (data.test, data.gallery) if split is context.test else (data.val,)
        found = retrieved(*(_flattened(part) for part in given if part))
        return {f"inputs/{name}": value for name, value in found.items()}


def _flattened(split: Split) -> Split:
    return dataclasses.replace(split, inputs=np.asarray(split.inputs).reshape(len(split), -1))


EVALUATOR = Inputs
