"""The evaluators that a run's config asks for."""

import warnings
from pathlib import Path
from typing import Any

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import detectors, registry
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import Evaluator
from hyperspace_jax.evaluation.hierarchy import Hierarchy
from hyperspace_jax.evaluation.registry import EVALUATORS
from hyperspace_jax.jobs import face_inputs
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.options.manifest import Manifest

_SWITCHED = ("probes", "kmeans", "retrieval")


def of_splits(manifest: Manifest, curvature: float | None = None) -> list[Evaluator]:
    """Those that suit any data of the run's kind. The manifest may be a stored one."""
    asked, chosen = manifest.config.evaluation, [supervision_of(manifest).evaluator]
    if manifest.tree:
        chosen.append(Hierarchy(manifest.tree, manifest.task.ball, curvature))
    switched = [name for name in _switched(manifest) if name not in asked.extra]
    chosen += [EVALUATORS.built_in[name]() for name in switched]
    for spec in asked.extra:
        if EVALUATORS.known(EVALUATORS.parse(spec)[0]):
            chosen.append(registry.build(spec))
        else:
            warnings.warn(f'The evaluator "{spec}" is left out. Register it first.', stacklevel=2)
    return chosen


def distances(manifest: Manifest) -> dict[str, Any]:
    """The fields of a `EvalContext` that say how its embeddings are compared."""
    asked = manifest.config.evaluation
    return {"metric": asked.metric, "curvature": asked.curvature, "ball": manifest.task.ball}


def _switched(manifest: Manifest) -> list[str]:
    """Retrieval is always on where there is no accuracy."""
    is_needed = manifest.has_unseen_classes or supervision_of(manifest).retrieves
    asked = vars(manifest.config.evaluation) | ({"retrieval": True} if is_needed else {})
    return [name for name in _SWITCHED if asked[name]]


def after_training(
    manifest: Manifest,
    dataset: Dataset,
    finished: Manifest | None = None,
    stored: Path | None = None,
) -> list[Evaluator]:
    """Checks them all. A `finished` run keeps its own evaluators, and its `stored` detectors."""
    config, ood, asked = manifest.config, manifest.config.ood, manifest.config.evaluation
    if not ood.detectors:
        config.refuse_unless_default(["ood.keep"], "ood.detectors names none.")
    if not (asked.extra or _switched(manifest)):
        config.refuse_unless_default(["evaluation.metric"], "no evaluator that uses it is on.")
    if asked.metric != "poincare":
        config.refuse_unless_default(["evaluation.curvature"], "evaluation.metric is not poincare.")
    if not dataset.train.is_labelled and not (dataset.test and dataset.test.is_labelled):
        config.refuse_unless_default(["evaluation.retrieval"], "the data has no labels.")
    if ood.detectors and len(dataset.classes) and len(dataset.unseen):
        raise UserError(
            "ood.detectors needs validation and test examples of the training classes, and these "
            "have others. To take classes as OOD examples, name them in data.ood_classes."
        )
    whole = finished.evaluated_as(manifest, adds=True) if finished else manifest
    chosen = of_splits(whole)
    for evaluator in chosen:
        evaluator.validate(dataset, config.model.embedding_dim)
    dim, has_logits = config.model.embedding_dim, supervision_of(manifest).predicts_classes
    plan = detectors.plan(ood.detectors, dataset, dim, keep=ood.keep, has_logits=has_logits)
    faces = face_inputs.evaluator(config, manifest.reader, manifest.classes.names)
    return [
        *chosen,
        *([Detection(plan, stored, near=whole.config.ood.near)] if plan.specs else []),
        *([faces] if faces else []),
    ]
