"""A config's training step, traced from shapes alone: no data, weights or devices are used."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.build import inputs, parts
from hyperspace_jax.data import known, loading
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.labels import Classes
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.options import effects
from hyperspace_jax.options.table import Faces, Options
from hyperspace_jax.runs import preparing
from hyperspace_jax.training.state import abstract_state
from hyperspace_jax.trees import reading


def traced(
    options: Options,
    mesh: Mesh,
    *,
    classes: int | None = None,
    input_shape: tuple[int, ...] | None = None,
) -> jax.stages.Traced:
    """The step of the last stage. The two sizes are needed unless the data set is a known one."""
    plan = parts.plan(*_stand_ins(options, classes, input_shape))
    learner = plan.learner_shapes(even_users=True)
    for scaler in (learner.encoder, learner.encoder.preprocessing):
        if hasattr(scaler, "std"):  # Augmentation reads it on the host.
            scaler.std.set_value(cast(Any, np.ones(scaler.std.shape, np.float32)))
    state = abstract_state(learner, plan.optimizer, jax.eval_shape(jax.random.key, 0), mesh)
    return preparing.traced(plan, learner, state, mesh, identity=object())[1][-1].traced


def _stand_ins(
    options: Options, count: int | None, shape: tuple[int, ...] | None
) -> tuple[Options, Dataset]:
    supervision = Supervision.of(parts.loss(options), has_pairs=options.pairs.name is not None)
    options = effects.before_data(options, supervision, has_tree=options.tree.name is not None)
    options, tokenizer = inputs.for_text(options, None)
    shape = shape or (tokenizer and (tokenizer.max_tokens,)) or None
    if (size := known.size_of(options.data.name)) and not shape:
        side = options.data.image_size
        shape = (side, side, 3) if side else size.shape
    count = count or (size.classes if size else options.clusters.count)
    if not (count and shape):
        raise UserError(
            "The size of this config's data is not known. Give --classes and --input-shape."
        )
    names = cast(Any, range(count))  # Millions of names would take gigabytes.
    if options.tree.name:
        names = reading.leaves(options.tree.name)
    classes, rows = Classes(names, names), options.batch_size
    if supervision.finds_clusters:
        options, rows = options.with_({"clusters.count": count}), rows * -(-count // rows)
    train = Split(
        np.zeros((rows, *shape), np.uint8 if shape[1:] else "i" if tokenizer else "f"),
        np.arange(rows, dtype="i") // 2 % count,
    )
    if not (options.data.image_size or options.model.input_size):
        options = inputs.fitted_to_weights(options, train.inputs)
    pairs = Pairs(np.zeros((rows, 2), int), np.zeros(rows, bool))
    tree = loading.load_tree(options.tree.name, classes)
    dataset = Dataset(classes, train, None, None, {}, pairs=Constraints(pairs, pairs), tree=tree)
    dataset = dataclasses.replace(dataset, integers=tokenizer is not None)
    return dataclasses.replace(options, faces=Faces()), dataset
