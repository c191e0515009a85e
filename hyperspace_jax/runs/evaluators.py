"""A run's evaluators, and what it predicts with."""

from collections.abc import Callable, Mapping
from typing import Any

from hyperspace_jax.evaluation import registry
from hyperspace_jax.evaluation.classification import Classification, Classifier, Embedder
from hyperspace_jax.evaluation.clusters import Clustering
from hyperspace_jax.evaluation.evaluator import Evaluator, Predictor
from hyperspace_jax.evaluation.extras.retrieval import Retrieval
from hyperspace_jax.evaluation.hierarchy import Hierarchy
from hyperspace_jax.evaluation.partitions import Clusterer
from hyperspace_jax.io.outputs import OutputFolder
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.objectives import Objective
from hyperspace_jax.registry import Choice
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.training.selection import fitted_value


def of_splits(
    manifest: Manifest, asked: Mapping[str, Choice], curvature: float | None = None
) -> list[Evaluator]:
    """The evaluators that suit any data of the run's kind, followed by those that are `asked`."""
    supervision, task = manifest.supervision, manifest.task
    chosen: list[Evaluator] = [Clustering() if supervision.finds_clusters else Classification()]
    if task.tree:
        chosen.append(Hierarchy(task.tree, task.ball, curvature))
    if (manifest.has_unseen_classes or supervision.retrieves) and "retrieval" not in asked:
        chosen.append(Retrieval())  # There is no accuracy.
    return chosen + [registry.build(choice, name) for name, choice in asked.items()]


def distances(manifest: Manifest) -> dict[str, Any]:
    """The fields of an `EvalContext` that say how its embeddings are compared."""
    asked = manifest.evaluation
    return {"metric": asked.metric, "curvature": asked.curvature, "ball": manifest.task.ball}


def predictor(
    manifest: Manifest,
    objective: Callable[[], Any],
    inference: Inference,
    stored: OutputFolder | None,
    **clustering: Any,
) -> Predictor:
    """`stored` has the temperature or clusters of these weights, if those have been fitted.

    The objective is called only if it is needed, since opening it may need a user's code.
    """
    if manifest.supervision.finds_clusters:
        return Clusterer(
            objective=objective,
            inference=inference,
            source=stored.clusters_path if stored else None,
            by_angle=manifest.model.on_sphere,
            **clustering,
        )
    if not manifest.supervision.predicts_classes:
        return Embedder(objective, manifest.loss.name)
    temperature = fitted_value("temperature", stored.results() if stored else None)
    trained, classes, tree = objective(), manifest.classes, manifest.task.tree
    has_logits = not manifest.loss.is_users or type(trained).logits is not Objective.logits
    return Classifier(trained, inference, classes, tree, temperature, has_logits)
