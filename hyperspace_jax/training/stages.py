"""Traces a loss and its batches into a stage that the loop can run."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.batches import Batches
from hyperspace_jax.distributed import hosts, memory, meshes, programs
from hyperspace_jax.errors import UserError
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.training import feeds, step
from hyperspace_jax.training.state import Learner, TrainState, initial_state, with_state
from hyperspace_jax.training.validation import Started, Validation, Validator


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with one step function and one source of batches."""

    advance: Callable[[TrainState, Any], tuple[TrainState, step.Metrics]]  # Takes a feed's steps.
    traced: jax.stages.Traced
    feed: Callable[[int], feeds.Take]  # From the number of finished steps.
    step_counts: Sequence[int]  # Those that one dispatch may take, from 1 upwards.
    batch_size: int
    first_step: int  # The steps that earlier stages take.
    last_step: int
    begin: Callable[[TrainState], TrainState]  # Never saved, so a resume repeats it.
    describe: Callable[[int], Mapping[str, float]]  # Where a step lies, such as its epoch.
    validate: Callable[[TrainState], Started] | None
    validation_steps: Sequence[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSetup:
    """What all stages of a run have in common."""

    structure: nnx.GraphDef
    start: TrainState  # To trace alone, its shapes are enough.
    inference: Inference
    optimizer: OptimizerSpec
    microbatches: int
    on_device: bool | None
    deterministic: bool
    validate_every_epochs: int
    identity: Hashable | None  # All that the steps are traced from. None if a user's code is.

    def learner_at(self, state: TrainState) -> Learner:
        return with_state(self.structure, *state.weights)

    def stage(
        self,
        loss: step.LossFunction,
        batches: Batches,
        steps: range,
        *,
        decays: bool = True,
        before: Callable[[Learner], None] | None = None,
        validation: Validation | None = None,
        marks: Mapping[str, float] | None = None,
    ) -> Stage:
        """Traces the step. Each stage gets a fresh optimiser and schedule.

        Args:
            loss: What is differentiated.
            batches: What it is given.
            steps: The stage's place among the run's steps.
            decays: False where weight decay would change layers that are to stay as they are.
            before: Changes the learner before the first step.
            validation: What is computed every few epochs.
            marks: Logged with each record. A stage that has them logs no validation epochs.
        """
        mesh, like, first = self.inference.mesh, self.start, steps.start
        rate = jax.ShapeDtypeStruct((), np.float32, sharding=meshes.replicated(mesh))
        optimizer = dataclasses.replace(self.optimizer, steps=len(steps) or 1, decays=decays)
        train_step = step.make_step(self.structure, loss, optimizer, first)
        if self.identity is not None:
            train_step = programs.reused(train_step, (self.identity, steps))
        program = train_step.trace(like, rate, feeds.batch_shapes(batches, mesh)).jaxpr.jaxpr
        # In a loop, a CPU's convolutions take ten times as long.
        names = (operation.primitive.name for operation in programs.operations(program))
        is_looped = _platform(mesh) != "cpu" or "conv_general_dilated" not in names
        feed = self._feed(batches, mesh, self._counts(mesh) if is_looped else feeds.ONE_STEP)
        shapes = like, rate, feed.shapes()
        options = {} if is_looped else programs.for_cpu_convolutions()
        options = options | (programs.DETERMINISTIC if self.deterministic else {})
        jitted = step.make_dispatch(
            train_step, like, shapes[2], options, feeds.is_padded(feed.counts)
        )
        known = train_step if self.identity else programs.identity_by_text(jitted, *shapes)
        kind = isinstance(feed, feeds.HostLoader), tuple(feed.counts), self.deterministic
        jitted = programs.reused(jitted, (known, kind, mesh))

        def begin(state: TrainState) -> TrainState:
            if not first and not before:
                return state
            learner = self.learner_at(state)
            if before:
                before(learner)
                nnx.update(learner.objective, hosts.from_writer(nnx.state(learner.objective)))
            return initial_state(learner, optimizer, state.key, mesh)._replace(step=state.step)

        interval, may_keep = self.validate_every_epochs, is_looped and self.on_device is not False
        epochs = range(interval, int(batches.epochs_in(len(steps))) + 1, interval)
        checks = set() if marks else {*map(batches.steps_in, epochs), len(steps)}
        peak = np.float32(optimizer.peak_rate or 1)
        if isinstance(like.step, jax.Array):  # With shapes alone, there are no devices.
            peak = feeds.kept(peak, mesh)
        return Stage(
            advance=lambda state, fed: jitted(state, peak, fed),
            traced=jitted.trace(*shapes),
            feed=lambda count: feed.open(count - first, len(steps)),
            step_counts=feed.counts,
            batch_size=batches.batch_size,
            first_step=first,
            last_step=steps.stop,
            begin=begin,
            describe=lambda count: {"epoch": batches.epochs_in(count - first), **(marks or {})},
            validate=validation and Validator(validation, self.structure, self.inference, may_keep),
            validation_steps=[first + count for count in checks],
        )

    def _counts(self, mesh: Mesh) -> Sequence[int]:
        """Two programs may round differently, so a deterministic run has only one."""
        if _platform(mesh) != "gpu":
            return feeds.ANY_COUNT
        return feeds.ONE_STEP if self.deterministic else feeds.KNOWN_COUNTS

    def _feed(
        self, batches: Batches, mesh: Mesh, counts: Sequence[int]
    ) -> feeds.HostLoader | feeds.DeviceLoader:
        if self.on_device and batches.streams:
            raise UserError(
                "data.on_device is true, but these images are decoded or cropped on the host. "
                "Leave it unset, or save them as an .npz file."
            )
        fits = not batches.streams and memory.can_keep(batches.tables)
        if fits if self.on_device is None else self.on_device:
            return feeds.DeviceLoader(batches, mesh, counts)
        return feeds.HostLoader(batches, mesh)


def _platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform
