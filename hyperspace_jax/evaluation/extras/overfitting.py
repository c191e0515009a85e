"""A classifier's accuracy on its own training examples, and how sure it is of others."""

import warnings

from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.classification import classifier_for
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics

_MAX_TRAINING_EXAMPLES = 10_000


class Overfitting(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if not (classifier := classifier_for(context, split)):
            return {}
        found = classifier.predictions(split.inputs)
        is_right = found.best[:, 0] == split.labels
        groups = {"confidence/right": is_right, "confidence/wrong": ~is_right}
        return {name: float(found.confidence[of].mean()) for name, of in groups.items() if of.any()}

    def metrics(self, context: EvalContext) -> Metrics:
        found, train = super().metrics(context), context.dataset.train
        if classifier := classifier_for(context, train):
            few = context.train_sample(_MAX_TRAINING_EXAMPLES)
            is_right = classifier.classes_of(few.inputs) == few.labels
            found["train/accuracy"] = float(is_right.mean())
        if not found:
            warnings.warn('"overfitting" is left out: nothing here predicts classes.', stacklevel=2)
        return found


EVALUATOR = Overfitting
