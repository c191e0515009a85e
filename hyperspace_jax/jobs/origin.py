"""An earlier run that a new one starts from."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import DEFAULTS, Config
from hyperspace_jax.training.state import Learner

_INHERITED = ("model.pretrained", "model.input_size", "data.standardize")
_FREE = ("model.frozen", "model.rematerialize")


@dataclasses.dataclass(frozen=True)
class WarmStart:
    manifest: Manifest
    mark: str  # Tells its weights from any others.
    # Each takes a part of the learner and its name there.
    misfits: Callable[[nnx.Module, str], list[str]]
    restored: Callable[[nnx.Module, str, Mesh], nnx.Module]

    def inherited_by(self, config: Config) -> Config:
        """The inputs are prepared as they were."""
        now, then = config.flat(), self.manifest.config.flat()
        for name in ("model.name", *_INHERITED):
            if now[name] != then[name] and (name not in _INHERITED or now[name] != DEFAULTS[name]):
                raise UserError(
                    f"{name} is {now[name]!r}, but the run in init_from has {then[name]!r}. Use "
                    "that run's."
                )
        return config.with_({name: then[name] for name in _INHERITED})

    def resize_crop_for(self, config: Config) -> ResizeCrop | None:
        resize_crop, side = self.manifest.resize_crop, config.data.image_size
        if resize_crop is None:
            return None
        sizes: dict[str, Any] = {
            "height": side or resize_crop.height,
            "width": side or resize_crop.width,
        }
        return dataclasses.replace(
            resize_crop, **sizes, keep=config.data.center_crop or resize_crop.keep
        )

    def check(self, new: Manifest) -> None:
        old = self.manifest
        if old.feature_names and new.feature_names and old.feature_names != new.feature_names:
            raise UserError(
                f"The run in init_from was trained on the columns {listing(old.feature_names)}. "
                "Give those, in that order."
            )
        if old.integers != new.integers or bool(old.resize_crop) != bool(new.resize_crop):
            raise UserError(
                f"The run in init_from was trained on {old.input_dtype} inputs of shape "
                f"{old.input_shape}, and these are {new.input_dtype} of shape {new.input_shape}. "
                "Prepare them alike."
            )

    def start(self, learner: Learner, new: Manifest, mesh: Mesh) -> None:
        """Gives the learner this run's network, and what else was learnt for the same task."""
        now, then = new.config, self.manifest.config
        ours = now.flat()
        changes = [
            f"{name} was {value!r} and is now {ours[name]!r}"
            for name, value in then.flat().items()
            if name.startswith("model.") and name not in _FREE and ours.get(name, value) != value
        ]
        if misfits := self.misfits(learner.encoder, "encoder"):
            raise UserError(
                f"The network in init_from does not fit this one: {listing(changes + misfits, 3)}. "
                "Use the model options of that run, and inputs of its shape, "
                f"{self.manifest.input_shape}."
            )
        if changes:
            warnings.warn(
                f"The network differs from that in init_from: {listing(changes)}.", stacklevel=2
            )
        same_classes = new.classes == self.manifest.classes
        carried = {
            "encoder": True,
            "objective": same_classes and now.loss.name == then.loss.name,
            "regularizers": same_classes and _terms(now) == _terms(then),
        }
        for name, is_carried in carried.items():
            if is_carried and not self.misfits(part := getattr(learner, name), name):
                stored = self.restored(part, name, mesh)
                nnx.update(
                    part, nnx.state(stored, nnx.Not(nnx.RngState))
                )  # The seed is this run's.


def _terms(config: Config) -> list[str]:
    return [config.tree_loss.name, *(spec.partition("(")[0] for spec in config.regularizers)]
