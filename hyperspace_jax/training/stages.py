"""From a phase of training to the compiled stage that the loop runs."""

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
class Phase:
    """A loss with its batches. Each phase gets a fresh optimiser and schedule."""

    loss: step.LossFunction
    batches: Batches
    steps: int
    decays: bool = True  # False where some layers are to stay as they are.
    begin: Callable[[Learner], None] | None = None  # Changes the learner before the first step.
    is_validated: bool = False  # Whether it logs at validation's epochs, with examples or not.
    validation: Validation | None = None
    marks: Mapping[str, float] = dataclasses.field(default_factory=dict)  # Logged with each record.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with one step function and one source of batches."""

    advance: Callable[[TrainState, Any], tuple[TrainState, step.Metrics]]  # Takes a feed's steps.
    traced: jax.stages.Traced
    feed: Callable[[int], feeds.Take]  # From the number of finished steps.
    max_steps: int  # In one dispatch. How they are grouped changes no bit of the result.
    batch_size: int
    first_step: int  # The steps that earlier stages take.
    last_step: int
    begin: Callable[[TrainState], TrainState]  # Never saved, so a resume repeats it.
    describe: Callable[[int], Mapping[str, float]]  # Where a step lies, such as its epoch.
    validate: Callable[[TrainState], Started] | None
    validation_steps: Sequence[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSetup:
    """What all phases of a run have in common."""

    structure: nnx.GraphDef
    inference: Inference
    optimizer_spec: OptimizerSpec
    peak_rate: float
    microbatches: int
    on_device: bool | None
    validate_every_epochs: int
    identity: Hashable | None  # All that the steps are traced from. Knowing it spares compiling.

    def optimizer_for(self, phase: Phase) -> OptimizerSpec:
        return dataclasses.replace(self.optimizer_spec, steps=phase.steps, decays=phase.decays)

    def learner_at(self, state: TrainState) -> Learner:
        return with_state(self.structure, *state.weights)

    def stage(self, like: TrainState, phase: Phase, first: int) -> Stage:
        """Traces a phase whose steps follow `first` others. The state's shapes are enough."""
        mesh, batches, identity = self.inference.mesh, phase.batches, self.identity
        rate = jax.ShapeDtypeStruct((), np.float32, sharding=meshes.replicated(mesh))
        optimizer_spec, parts = self.optimizer_for(phase), self.microbatches
        train_step = step.make_step(
            self.structure, phase.loss, optimizer_spec, first, parts, batches.views
        )
        if identity is not None:
            train_step = programs.reused(train_step, (identity, first, phase.steps))
        program = train_step.trace(like, rate, feeds.batch_shapes(batches, mesh)).jaxpr.jaxpr
        # In a loop, a CPU's convolutions take ten times as long.
        names = (operation.primitive.name for operation in programs.operations(program))
        is_looped = mesh.devices.flat[0].platform != "cpu" or "conv_general_dilated" not in names
        feed = self._feed(batches, mesh, is_looped)
        shapes = like, rate, feed.shapes()
        jitted = step.make_dispatch(train_step, like, shapes[2])
        known = train_step if identity is not None else programs.identity_by_text(jitted, *shapes)
        jitted = programs.reused(jitted, (known, isinstance(feed, feeds.HostLoader), mesh))

        def begin(state: TrainState) -> TrainState:
            if not first and not phase.begin:
                return state
            learner = self.learner_at(state)
            if phase.begin:
                phase.begin(learner)
                nnx.update(learner.objective, hosts.from_writer(nnx.state(learner.objective)))
            return initial_state(learner, optimizer_spec, state.key, mesh)._replace(step=state.step)

        interval, may_keep = self.validate_every_epochs, is_looped and self.on_device is not False
        epochs = range(interval, int(batches.epochs_in(phase.steps)) + 1, interval)
        checks = {*map(batches.steps_in, epochs), phase.steps} if phase.is_validated else set()
        peak = np.float32(self.peak_rate)  # With shapes alone, there are no devices to keep it on.
        if isinstance(like.step, jax.Array):
            peak = feeds.kept(peak, mesh)
        validation = phase.validation
        return Stage(
            advance=lambda state, fed: jitted(state, peak, fed),
            traced=jitted.trace(*shapes),
            feed=lambda count: feed.open(count - first, phase.steps),
            max_steps=feed.max_steps,
            batch_size=batches.batch_size,
            first_step=first,
            last_step=first + phase.steps,
            begin=begin,
            describe=lambda count: {"epoch": batches.epochs_in(count - first), **phase.marks},
            validate=validation and Validator(validation, self.structure, self.inference, may_keep),
            validation_steps=[first + count for count in checks],
        )

    def _feed(
        self, batches: Batches, mesh: Mesh, is_looped: bool
    ) -> feeds.HostLoader | feeds.DeviceLoader:
        if self.on_device and batches.streams:
            raise UserError(
                "data.on_device is true, but these images are decoded or cropped on the host. "
                "Leave it unset, or save them as an .npz file."
            )
        fits = not batches.streams and memory.can_keep(batches.tables)
        if fits if self.on_device is None else self.on_device:
            return feeds.DeviceLoader(batches, mesh, is_looped)
        return feeds.HostLoader(batches, mesh)
