"""A trained network as one file that needs only JAX and flatbuffers to run."""

from pathlib import Path
from typing import Any

import jax

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.runs.manifest import Manifest

_PLATFORMS = ("cpu", "cuda", "tpu")


def export(encoder: Any, manifest: Manifest, path: Path) -> None:
    """The weights become constants of the program, whose batch size stays open."""
    if path.exists() and not _is_export(path):
        raise UserError(f"{path} exists, and is no export. Remove it, or choose another name.")
    (batch,), tokenizer = jax.export.symbolic_shape("batch"), manifest.data.tokenizer
    shape = (batch, *manifest.task.input_shape)
    if tokenizer:
        limit = f"tokens <= {tokenizer.max_tokens}"
        shape = tuple(jax.export.symbolic_shape("batch, tokens", constraints=[limit]))
    inputs = jax.ShapeDtypeStruct(shape, manifest.inputs.dtype)

    def embed(inputs: jax.Array) -> jax.Array:
        return encoder(inputs)

    try:
        exported = jax.export.export(jax.jit(embed), platforms=_PLATFORMS)(inputs)
    except (TypeError, jax.core.InconclusiveDimensionOperation) as error:
        raise UserError(
            f'The model "{manifest.model.network.name}" cannot be exported for any batch size '
            f"({str(error).splitlines()[0]}). Write x.shape[0] for len(x), and do not branch on it."
        ) from error
    if hosts.is_writer():
        files.make_folder(path.parent)
        with files.replacing(path) as scratch:
            scratch.write_bytes(exported.serialize())


def _is_export(path: Path) -> bool:
    try:
        return jax.export.deserialize(bytearray(files.read_bytes(path))).fun_name == "embed"
    except Exception:  # Flatbuffers checks nothing, so any error may come of another file.
        return False
