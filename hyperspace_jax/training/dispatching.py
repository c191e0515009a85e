"""From a phase and a config to the program that takes its steps."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.config import options
from hyperspace_jax.distributed import memory, meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.optim import optimizers
from hyperspace_jax.training import feeds, programs, step
from hyperspace_jax.training.phase import Phase


class Dispatcher(NamedTuple):
    jitted: Any
    traced: jax.stages.Traced
    feed: feeds.Sent | feeds.Gathered
    is_looped: bool  # Whether this network runs well in a compiled loop.


def dispatch_for(
    settings: options.Settings,
    structure: nnx.GraphDef,
    like: step.TrainState,
    phase: Phase,
    first: int,
    identity: Hashable | None,
) -> Dispatcher:
    """Traces a phase's steps, from `first` on. A known `identity` spares that, and compiling."""
    mesh = like.step.sharding.mesh  # type: ignore[attr-defined]
    rate = jax.ShapeDtypeStruct((), np.float32, sharding=meshes.replicated(mesh))
    train_step = step.make_step(
        structure,
        phase.loss,
        descent_for(settings, phase),
        first_step=first,
        microbatches=settings["microbatches"],
        views=phase.batches.views,
    )
    if identity is not None:
        train_step = programs.reused(train_step, (identity, first, phase.steps))
    traced = train_step.trace(like, rate, feeds.batch_shapes(phase.batches, mesh))
    # In a loop, a CPU's convolutions take ten times as long.
    names = (operation.primitive.name for operation in programs.operations(traced.jaxpr.jaxpr))
    is_looped = mesh.devices.flat[0].platform != "cpu" or "conv_general_dilated" not in names
    feed = _feed_for(settings, phase, mesh, is_looped)
    shapes = like, rate, feed.shapes()
    jitted = step.make_dispatch(train_step, like, shapes[2])
    known = train_step if identity is not None else programs.identity_by_text(jitted, *shapes)
    jitted = programs.reused(jitted, (known, isinstance(feed, feeds.Sent), mesh))
    return Dispatcher(jitted, jitted.trace(*shapes), feed, is_looped)


def _feed_for(
    settings: options.Settings, phase: Phase, mesh: Mesh, is_looped: bool
) -> feeds.Sent | feeds.Gathered:
    batches, wanted = phase.batches, settings["data.on_device"]
    if wanted and batches.streams:
        raise UserError(
            "data.on_device is true, but these images are decoded or cropped on the host. Leave it "
            "unset, or save them as an .npz file."
        )
    fits = not batches.streams and memory.can_keep(batches.tables)
    if fits if wanted is None else wanted:
        return feeds.Gathered(batches, mesh, is_looped)
    return feeds.Sent(batches, mesh)


def peak_rate(settings: options.Settings) -> float:
    batch_size = settings["batch_size"]
    growth = batch_size / (settings["optimizer.tuned_at_batch"] or batch_size)
    power = optimizers.RATE_POWERS[settings["optimizer.name"]]
    return settings["optimizer.learning_rate"] * growth**power


def descent_for(settings: options.Settings, phase: Phase) -> optimizers.Descent:
    return optimizers.Descent(
        optimizer=settings["optimizer.name"],
        optimizer_options=tuple(options.own_options(settings, "optimizer").items()),
        schedule=settings["schedule.name"],
        schedule_options=tuple(options.own_options(settings, "schedule").items()),
        steps=phase.steps,
        warmup_fraction=settings["schedule.warmup_fraction"],
        weight_decay=settings["optimizer.weight_decay"] * phase.decays,
        clip_norm=settings["optimizer.clip_norm"],
    )
