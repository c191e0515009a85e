"""The trained weights in a checkpoint, as parts of a learner."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, TypeVar

import jax
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.objectives import heads
from hyperspace_jax.runs import checkpoints

Part = TypeVar("Part", bound=nnx.Module)


@dataclasses.dataclass(frozen=True)
class Weights:
    """Reads the moving average if there is one. It does not matter which layers were frozen."""

    folder: Path
    step: int

    def restored(self, part: Part, name: str, mesh: Mesh) -> Part:
        structure, state = nnx.split(part)
        template, padded = self._template(part, name), heads.names_in(part, name)
        if not template:
            return part
        shardings = heads.layout(template, padded, mesh)
        stored = checkpoints.restore(self.folder, self.step, template, shardings, padded)
        arrays = [stored[key] for key in template]
        return nnx.merge(
            structure,
            jax.tree.unflatten(jax.tree.structure(nnx.to_pure_dict(state)), arrays),
            copy=True,
        )

    def misfits(self, part: nnx.Module, name: str) -> list[str]:
        template = self._template(part, name)
        found = checkpoints.misfits(self.folder, self.step, template, heads.names_in(part, name))
        left = (key for short, key in self._names.items() if short.startswith(f"{name}."))
        return found + [f"it also has {key}" for key in left if key not in template]

    def _template(self, part: nnx.Module, name: str) -> dict[str, Any]:
        named = checkpoints.named({name: nnx.to_pure_dict(nnx.state(part))})
        return {self._names.get(short, short): array for short, array in named.items()}

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        """The stored name of each array, by its name in the learner."""
        stored = checkpoints.shapes_in(self.folder, self.step)
        starts = "params.", "variables.", "average.params.", "average.variables."  # The last wins.
        return {
            key.removeprefix(start): key
            for start in starts
            for key in stored
            if key.startswith(start)
        }
