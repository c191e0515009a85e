"""A config's training step, traced from shapes alone: no data, weights or devices are used."""

from typing import Any, cast

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.config import options
from hyperspace_jax.data import sizes
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs import augmenting, image_inputs, inputs, job, pair_inputs
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.labels import Classes
from hyperspace_jax.objectives import registry
from hyperspace_jax.runs.folder import Manifest
from hyperspace_jax.training import dispatching, step
from hyperspace_jax.trees import reading


def traced(
    settings: options.Settings,
    mesh: Mesh,
    *,
    classes: int | None = None,
    input_shape: tuple[int, ...] | None = None,
) -> jax.stages.Traced:
    """The step of the last stage. The two sizes are needed unless the data set is a known one."""
    manifest, dataset = _stand_ins(settings, classes, input_shape)
    loss = registry.find(settings["loss.name"])
    learner = nnx.eval_shape(
        lambda: learners.Learner(
            learners.build_encoder(manifest),
            learners.build_objective(manifest, loss, jax.random.key(0)),
        )
    )
    augment = augmenting.make_augmenter(settings, np.ones(1), dataset.train.inputs)
    inference = learners.Inference(mesh, settings["batch_size"])
    phase = job.phases_of(manifest, dataset, learner, augment, inference)[-1]
    key = jax.eval_shape(jax.random.key, 0)
    state = step.abstract_state(learner, dispatching.descent_for(settings, phase), key, mesh)
    unlike_any = object()
    structure = nnx.graphdef(learner)
    return dispatching.dispatch_for(settings, structure, state, phase, 0, unlike_any).traced


def _stand_ins(
    settings: options.Settings, count: int | None, shape: tuple[int, ...] | None
) -> tuple[Manifest, Dataset]:
    supervision, size = pair_inputs.supervision(settings, None), sizes.known(settings["data.name"])
    if size and not shape:
        side = settings["data.image_size"]
        shape = (side, side, 3) if side else size.shape
    count = count or (size.classes if size else settings["clusters.count"])
    if not (count and shape):
        raise UserError(
            "The size of this config's data is not known. Give --classes and --input-shape."
        )
    names = cast(Any, range(count))  # Millions of names would take gigabytes.
    if settings["tree.name"]:
        names = reading.leaves(settings["tree.name"])
    classes, rows = Classes(names, names), settings["batch_size"]
    train = Split(np.zeros((rows, *shape), np.uint8 if shape[1:] else "f"), np.zeros(rows, "i"))
    if not (settings["data.image_size"] or settings["model.input_size"]):
        settings, _ = image_inputs.fitted_to_weights(settings, train.inputs)
    pairs = Pairs(np.zeros((rows, 2), int), np.zeros(rows, bool))
    manifest = Manifest(
        settings,
        classes,
        shape,
        feature_names=(),
        data_fingerprint="",
        loss_fingerprint=None,
        tree=inputs.load_tree(settings, classes, None),
        supervision=supervision,
        num_clusters=None if supervision == "labels" else count,
        on_sphere=getattr(registry.find(settings["loss.name"]), "on_sphere", False),
    )
    return manifest, Dataset(classes, train, None, None, {}, pairs=Constraints(pairs, pairs))
