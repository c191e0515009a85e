"""How well an objective's classes fit labelled embeddings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import jax
import numpy as np

from hyperspace_jax import metrics, plots
from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import confidence
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics, Plots, Predictor
from hyperspace_jax.labels import Classes
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.objectives import Objective, outcomes
from hyperspace_jax.objectives.heads import MAX_GATHERED
from hyperspace_jax.objectives.spaces import ball_curvature_of
from hyperspace_jax.training.selection import of_validation
from hyperspace_jax.trees import LabelTree

_LOGIT_VALUES = 2**23
_MAX_REGIONS = 100
_REGION_BLOCK = 16_384


@dataclasses.dataclass(frozen=True)
class Classifier(Predictor):
    objective: Objective
    inference: Inference
    classes: Classes
    tree: LabelTree | None
    temperature: float | None
    has_logits: (
        bool  # Otherwise they are raw scores, whose softmax means nothing until it is scaled.
    )

    def fitted_to(self, context: EvalContext) -> Self:
        """The temperature is fitted on a sample of validation data, whose logits the host holds."""
        is_known = not context.dataset.has_unseen_classes(context.dataset.val)
        if self.temperature or len(self.classes) > MAX_GATHERED or not (is_known and context.val):
            return self
        most = max(_LOGIT_VALUES // len(self.classes), 256)
        few = context.val.take(sample(len(context.val), most, seed=0))
        size = min(self.inference.size_beside_classes, 256)
        logits = self.inference.map(confidence.logits_of, self.objective, few.inputs, size=size)
        return dataclasses.replace(self, temperature=metrics.fit_temperature(logits, few.labels))

    def classes_of(self, embeddings: np.ndarray, size: int | None = None) -> np.ndarray:
        return self.inference.map(outcomes.best_scoring, self.objective, embeddings, size=size)

    def predict(self, embeddings: np.ndarray) -> np.ndarray:
        return self.classes.decode(self.classes_of(embeddings))

    def predictions(self, embeddings: np.ndarray) -> confidence.Predictions:
        arguments = self.objective, embeddings, np.float32(self.temperature or 1)
        return confidence.Predictions(*self.inference.map(confidence.predict, *arguments))

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        arguments = self.objective, embeddings, np.float32(self.temperature or 1)
        return self.inference.map(confidence.probabilities, *arguments)

    def columns(self, embeddings: np.ndarray) -> dict[str, Sequence[object]]:
        found = self.predictions(embeddings)
        columns = found.columns(self.classes.labels, self.classes.names)
        if self.tree:
            columns["path"] = [" > ".join(self.tree.path(at)) for at in found.best[:, 0].tolist()]
        return columns

    def head(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        return jax.tree.map(hosts.fetched, self.objective.head())

    def curvature(self) -> float | None:
        return jax.tree.map(float, ball_curvature_of(self.objective))


@dataclasses.dataclass(frozen=True)
class Embedder(Predictor):
    """The predictor of a loss that predicts no classes."""

    objective: Callable[[], Objective]
    loss: str

    def fitted_to(self, context: EvalContext) -> Self:
        return self

    def predict(self, embeddings: np.ndarray) -> NoReturn:
        raise UserError(
            f'The loss "{self.loss}" predicts no classes. Embed the examples, and search labelled '
            "ones for their neighbours with hx.geometry.neighbors.nearest."
        )

    probabilities = columns = predict

    def curvature(self) -> float | None:
        return jax.tree.map(float, ball_curvature_of(self.objective()))


class Classification(Evaluator):
    """Accuracy and calibration. With no classifier for the classes, it only draws them."""

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if not (classifier := classifier_for(context, split)):
            return {}
        labelled, temperature = (split.inputs, split.labels), classifier.temperature
        found = classifier.inference.map(outcomes.of, classifier.objective, labelled)
        own = outcomes.metrics(found, split.labels)
        if found.is_finite.all():
            own |= classifier.predictions(split.inputs).against(
                split.labels, classes=len(classifier.classes), is_scaled=bool(temperature)
            )
            if not classifier.has_logits:
                del own["ece"]
            if temperature and (split is context.test or not classifier_for(context, context.test)):
                own["temperature"] = temperature
        return own

    def plots(self, context: EvalContext, results: Mapping[str, float]) -> Plots:
        split, title = context.shown(results)
        if not split.is_labelled:
            return
        classifier = classifier_for(context, split)
        points, names, extras = (split.inputs, split.labels), context.dataset.all_classes.names, {}
        if classifier and len(names) <= MAX_GATHERED:
            extras["proxies"] = jax.tree.map(hosts.fetched, classifier.objective.proxies())
        if classifier and len(names) <= _MAX_REGIONS:
            extras["predict"] = lambda grid: classifier.classes_of(grid, _REGION_BLOCK)
        yield "embeddings", plots.embeddings(*points, class_names=names, title=title, **extras)
        yield "similarities", plots.similarities(*points, title=title)
        if classifier and (classifier.has_logits or classifier.temperature):
            found = classifier.predictions(split.inputs)
            stated = {"As trained": found.confidence} if classifier.has_logits else {}
            is_right = found.best[:, 0] == split.labels
            if classifier.temperature:
                stated[f"At temperature {classifier.temperature:.3g}"] = found.scaled_confidence
            yield "reliability", plots.reliability(stated, is_right, title=title)

    def explored(self, context: EvalContext, split: Split) -> dict[str, Any]:
        classifier = classifier_for(context, split) if split.is_labelled else None
        return {"predictions": classifier.classes_of(split.inputs)} if classifier else {}

    def advice(self, context: EvalContext, results: Mapping[str, float]) -> str | None:
        validation = of_validation(results)
        validation = validation if "accuracy" in validation else dict(results)
        return context.predictor.objective.advice(validation) if "accuracy" in validation else None


def classifier_for(context: EvalContext, split: Split | None) -> Classifier | None:
    """The context's, if it has one that can know the split's classes."""
    is_known = split and not context.dataset.has_unseen_classes(split)
    return context.predictor if is_known and isinstance(context.predictor, Classifier) else None
