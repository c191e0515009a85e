"""The evaluators that a run's config asks for."""

from hyperspace_jax.config.manifest import Manifest
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.evaluation import detectors
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import Evaluator
from hyperspace_jax.evaluation.extras import EVALUATORS
from hyperspace_jax.evaluation.hierarchy import Hierarchy
from hyperspace_jax.jobs import face_inputs
from hyperspace_jax.jobs.loading import supervision_of


def of_splits(manifest: Manifest, curvature: float | None = None) -> list[Evaluator]:
    """Those that suit any data of the run's kind."""
    chosen = [supervision_of(manifest).evaluator]
    if manifest.tree:
        chosen.append(Hierarchy(manifest.tree, manifest.task.ball, curvature))
    switches = vars(manifest.config.evaluation)
    return chosen + [EVALUATORS.find(name)() for name, is_on in switches.items() if is_on]


def after_training(manifest: Manifest, dataset: Dataset) -> list[Evaluator]:
    config, chosen = manifest.config, of_splits(manifest)
    if not (ood := config.ood).detectors:
        config.refuse_unless_default(["ood.keep", "ood.sets"], "ood.detectors names none.")
    plan = detectors.plan(ood.detectors, dataset, config.model.embedding_dim, keep=ood.keep)
    faces = face_inputs.evaluator(config, manifest.reader, manifest.classes.names)
    return [*chosen, *([Detection(plan)] if plan.specs else []), *([faces] if faces else [])]
