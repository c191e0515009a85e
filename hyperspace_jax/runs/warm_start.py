"""An earlier run that a new one starts from."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.runs import checkpoints
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.weights import Weights
from hyperspace_jax.training.state import Learner

_SHAPING = ("embedding_dim", "output_scale", "output_relu", "input_size")


@dataclasses.dataclass(frozen=True)
class WarmStart:
    manifest: Manifest
    mark: str  # Tells its weights from any others.
    weights: Weights
    trained_on: np.ndarray  # The keys of all examples that those have trained on.
    is_gone: bool = False  # If so, these are the new run's own weights.

    @classmethod
    def of(cls, path: str | None, own: RunFolder | None) -> Self | None:
        """The run at `path`. Once the new run has a checkpoint, that one need not exist."""
        if path is None:
            return None
        if not (source := RunFolder(path)).manifest_path.exists():
            if not (own and own.stored() and checkpoints.steps_in(own.checkpoints_path)):
                raise UserError(
                    f"init_from is {source.path}, which has no run.json. Give a run's folder."
                )
            source = own
        if (step := source.final_step(manifest := source.manifest())) is None:
            raise UserError(
                f"init_from is {source.path}, which has no checkpoint. Train that run first."
            )
        mark = (source is own and manifest.origin) or f"{manifest.identity} at step {step}"
        is_resumed = own and own.trained_on_path.exists()
        keys = own.trained_on().inherited if own and is_resumed else source.trained_on().keys
        return cls(manifest, mark, Weights(source.checkpoints_path, step), keys, source is own)

    def check(self, new: Manifest) -> None:
        """Refuses inputs that the network would misread."""
        old = self.manifest
        if old.feature_names and new.feature_names and old.feature_names != new.feature_names:
            raise UserError(
                f"The run in init_from was trained on the columns {listing(old.feature_names)}. "
                "Give those, in that order."
            )
        kinds = {(run.data.keeps_integers, bool(run.data.resize_crop)) for run in (old, new)}
        if len(kinds) > 1:
            raise UserError(
                f"The run in init_from was trained on {old.inputs.dtype} inputs of shape "
                f"{old.task.input_shape}, and these are {new.inputs.dtype} of shape "
                f"{new.task.input_shape}. Prepare them alike."
            )

    def start(self, learner: Learner, new: Manifest, mesh: Mesh) -> None:
        """Gives the learner this run's network, and what else was learnt for the same task."""
        old, now = self.manifest, _model_options(new)
        changes = [
            f"model.{name} was {value!r} and is now {now[name]!r}"
            for name, value in _model_options(old).items()
            if now.get(name, value) != value
        ]
        if misfits := self.weights.misfits(learner.encoder, "encoder"):
            raise UserError(
                f"The network in init_from does not fit this one: {listing(changes + misfits, 3)}. "
                f"Use that run's model options, and inputs of its shape, {old.task.input_shape}."
            )
        if changes:
            warnings.warn(
                f"The network differs from that in init_from: {listing(changes)}.", stacklevel=2
            )
        same_classes = new.classes == old.classes
        carried = {
            "encoder": True,
            "objective": same_classes and new.loss.name == old.loss.name,
            "regularizers": same_classes and new.regularizers == old.regularizers,
        }
        for name, is_carried in carried.items():
            if is_carried and not self.weights.misfits(part := getattr(learner, name), name):
                stored = self.weights.restored(part, name, mesh)
                # Random streams follow the new run's seed.
                nnx.update(part, nnx.state(stored, nnx.Not(nnx.RngState)))


def _model_options(run: Manifest) -> dict[str, Any]:
    return {name: getattr(run.model, name) for name in _SHAPING} | dict(run.model.network.options)
