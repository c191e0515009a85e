"""Puts PyTorch's arrays into a backbone: all of them, or none."""

import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.models.weight_configs import WRAPPERS
from hyperspace_jax.models.weight_files import Pretrained

_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "slope": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_UNUSED = re.compile(
    r"pooler\..*|mask_token|embeddings\.(position|token_type)_ids|.*\.num_batches_tracked"
)


def load(backbone: Any, weights: Pretrained, model: str) -> dict[str, np.ndarray]:
    """Fills every layer but `output`, and returns the arrays of the file's classifier."""
    if weights.architecture != model:
        raise UserError(
            f'{weights.name} holds a {weights.architecture}, but model.name is "{model}". Name '
            "the model that the weights were made for, or other weights."
        )
    stored, classifier = _renamed(backbone, weights.arrays())
    filled, misfits = [], []
    for path, variable in nnx.to_flat_state(nnx.state(backbone)):
        if path[0] == "output":
            continue
        name = ".".join(map(str, (*path[:-1], _TORCH_NAMES.get(str(path[-1]), path[-1]))))
        if name not in stored:
            misfits.append(f"it lacks {name}")
            continue
        array = _in_our_layout(backbone, name, stored.pop(name), is_kernel=path[-1] == "kernel")
        if array.shape != variable.shape:
            misfits.append(f"{name} has shape {array.shape} where {variable.shape} is needed")
        elif not np.isfinite(array).all():
            misfits.append(f"{name} is not finite")
        filled.append((variable, array))
    if misfits := misfits + [f"the model has no {name}" for name in stored]:
        options = listing(f"model.{option}={value}" for option, value in weights.options.items())
        raise UserError(
            f"{weights.name} does not fit this {model}: {listing(misfits, 3)}. Nothing was loaded. "
            "Use the model options and the input size that the weights were made for"
            + (f": {options}." if options else ".")
        )
    for variable, array in filled:
        variable.set_value(jnp.asarray(array, jnp.float32))
    return classifier


def _renamed(backbone: Any, arrays: dict[str, np.ndarray]) -> tuple[dict, dict]:
    stored, classifier = {}, {}
    for name, array in arrays.items():
        for old, new in ((WRAPPERS, ""), *getattr(backbone, "renames", ())):
            name = re.sub(old, new, name)
        layer, _, part = name.partition(".")
        if layer == getattr(backbone, "classifier", None):
            classifier[part] = array.astype(np.float32)
        elif not _UNUSED.fullmatch(name):
            stored[name] = array.astype(np.float32, copy=False)
    return stored, classifier


def _in_our_layout(backbone: Any, name: str, array: np.ndarray, *, is_kernel: bool) -> np.ndarray:
    if is_kernel:
        return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    return backbone.adapted(name, array) if hasattr(backbone, "adapted") else array
