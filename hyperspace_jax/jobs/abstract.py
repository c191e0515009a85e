"""A config's training step, traced from shapes alone: no data, weights or devices are used."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data import known
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs import image_inputs, inputs, job, loading
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.labels import Classes
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.state import Learner, abstract_state
from hyperspace_jax.trees import reading


def traced(
    config: Config,
    mesh: Mesh,
    *,
    classes: int | None = None,
    input_shape: tuple[int, ...] | None = None,
) -> jax.stages.Traced:
    """The step of the last stage. The two sizes are needed unless the data set is a known one."""
    manifest, dataset = _stand_ins(config, classes, input_shape)
    loss = config.loss.chosen().part
    learner = nnx.eval_shape(
        lambda: Learner(
            learners.build_encoder(manifest, config.model.chosen().part),
            learners.build_objective(manifest, loss, jax.random.key(0)),
            learners.build_regularizers(manifest),
        )
    )
    for scaler in (learner.encoder, learner.encoder.preprocessing):
        if hasattr(scaler, "std"):  # Augmentation reads it on the host.
            scaler.std.set_value(cast(Any, np.ones(scaler.std.shape, np.float32)))
    setup, (*_, phase) = job.planned(manifest, dataset, learner, mesh)
    key = jax.eval_shape(jax.random.key, 0)
    state = abstract_state(learner, setup.optimizer_for(phase), key, mesh)
    return dataclasses.replace(setup, identity=object()).stage(state, phase, 0).traced


def _stand_ins(
    config: Config, count: int | None, shape: tuple[int, ...] | None
) -> tuple[Manifest, Dataset]:
    supervision, size = loading.supervision_for(config), known.size_of(config.data.name)
    if size and not shape:
        side = config.data.image_size
        shape = (side, side, 3) if side else size.shape
    count = count or (size.classes if size else config.clusters.count)
    if not (count and shape):
        raise UserError(
            "The size of this config's data is not known. Give --classes and --input-shape."
        )
    names = cast(Any, range(count))  # Millions of names would take gigabytes.
    if config.tree.name:
        names = reading.leaves(config.tree.name)
    classes, batch = Classes(names, names), config.batch_size
    train = Split(
        np.zeros((batch, *shape), np.uint8 if shape[1:] else "f"),
        np.arange(batch, dtype="i") // 2 % count,
    )
    if not (config.data.image_size or config.model.input_size):
        config = image_inputs.fitted_to_weights(config, train.inputs)
    pairs = Pairs(np.zeros((batch, 2), int), np.zeros(batch, bool))
    manifest = Manifest(
        config,
        classes,
        shape,
        feature_names=(),
        data_fingerprint="",
        loss_fingerprint=None,
        tree=inputs.load_tree(config, classes, None),
        supervision=supervision.name,
        num_clusters=count if supervision.finds_clusters else None,
        on_sphere=getattr(config.loss.chosen().part, "on_sphere", False),
    )
    return manifest, Dataset(classes, train, None, None, {}, pairs=Constraints(pairs, pairs))
