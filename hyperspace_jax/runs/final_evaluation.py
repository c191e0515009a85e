"""The evaluation that ends a run. It is always whole, and replaces any earlier one."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence

from jax.sharding import Mesh

from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import detectors
from hyperspace_jax.evaluation.curves import Curves
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics, evaluate
from hyperspace_jax.evaluation.extras.retrieval import Retrieval
from hyperspace_jax.evaluation.untrained import Untrained
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.inference import Network
from hyperspace_jax.ood import Detector
from hyperspace_jax.runs import evaluators
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.warm_start import WarmStart
from hyperspace_jax.training.callbacks import Record
from hyperspace_jax.training.stages import TrainSetup
from hyperspace_jax.training.state import TrainState


def checked_evaluators(plan: Plan, manifest: Manifest) -> list[Evaluator]:
    """Builds the run's evaluators, and lets each refuse what it could not do after training."""
    dataset, settings, dim = plan.dataset, plan.settings, plan.model.embedding_dim
    if settings.detectors and len(dataset.classes) and len(dataset.unseen):
        raise UserError(
            "ood.detectors needs validation and test examples of the training classes, and these "
            "have others. To take classes as OOD examples, name them in data.ood_classes."
        )
    chosen = evaluators.of_splits(manifest, plan.evaluators)
    for evaluator in chosen:
        evaluator.validate(dataset, dim)
    has_logits = plan.supervision.predicts_classes
    fitted = detectors.plan(
        settings.detectors, dataset, dim, keep=settings.keep, has_logits=has_logits
    )
    chosen += [Detection(fitted, near=settings.near)] if fitted.specs else []
    return chosen + ([settings.faces] if settings.faces else [])


def baseline(
    plan: Plan, chosen: Sequence[Evaluator], warm_start: WarmStart | None, mesh: Mesh
) -> list[Evaluator]:
    """For a run that is evaluated by retrieval, the same before training."""
    if not any(isinstance(each, Retrieval) for each in chosen) or (
        warm_start and warm_start.is_gone
    ):
        return []

    def untrained() -> Encoder:
        encoder = plan.untrained_encoder()
        return warm_start.weights.restored(encoder, "encoder", mesh) if warm_start else encoder

    return [Untrained(untrained)]


def context_of(
    plan: Plan,
    manifest: Manifest,
    setup: TrainSetup,
    state: TrainState,
    folder: RunFolder | None = None,
) -> EvalContext:
    """A finished `folder` keeps its temperature and its clusters, with their numbers."""
    learner, inference = setup.learner_at(state), setup.inference
    spec = dataclasses.replace(plan.settings.clusters, count=plan.task.num_clusters)
    stored = folder if folder and folder.finished() else None
    trained = evaluators.predictor(
        manifest, lambda: learner.objective, inference, stored, spec=spec, seed=plan.settings.seed
    )
    return EvalContext(
        plan.dataset,
        Network(learner.encoder, inference, manifest.reader),
        trained,
        name=" + ".join([manifest.loss.name, *manifest.regularizers]),
        fingerprint=manifest.identity,
        **evaluators.distances(manifest),
    )


def final_evaluation(
    context: EvalContext,
    chosen: Sequence[Evaluator],
    history: Sequence[Record],
    manifest: Manifest,
    folder: RunFolder | None,
) -> tuple[Metrics, dict[str, Detector]]:
    """Returns the results, and the detectors unless a folder gets them, as it does the plots."""
    chosen, kept = [Curves(history), *chosen], dict[str, Detector]()
    for detection in (e for e in chosen if isinstance(e, Detection) and not folder):
        detection.kept = kept
    writing = folder.replacing_evaluation(manifest) if folder else contextlib.nullcontext()
    with writing as context.out:
        results = evaluate(context, chosen, plots=manifest.evaluation.has_plots)
    for advice in filter(None, (evaluator.advice(context, results) for evaluator in chosen)):
        warnings.warn(advice, stacklevel=3)
    return results, kept
