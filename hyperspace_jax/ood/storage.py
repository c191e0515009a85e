"""A pytree of dataclasses as named arrays and plain values, such as `scorer.axes`. Internal."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.ood.protocol import CLASS_FIELD
from hyperspace_jax.registry import values


def flatten(node: Any, prefix: str = "") -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays: dict[str, np.ndarray] = {}
    plain: dict[str, Any] = {}
    for field in _stored_fields(node):
        name, value = prefix + field.name.lstrip("_"), getattr(node, field.name)
        if dataclasses.is_dataclass(value):
            more_arrays, more_plain = flatten(value, f"{name}.")
            arrays |= more_arrays
            plain |= more_plain
        elif isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
            arrays[name] = np.asarray(value)
        elif values.is_plain(value):
            plain[name] = value
        else:
            raise UserError(f"Cannot save {name}, a {type(value).__name__}. Keep it as arrays.")
    return arrays, plain


def rebuild(
    kind: Any,
    arrays: Mapping[str, np.ndarray],
    plain: Mapping[str, Any],
    kinds: Mapping[str, Any],
    prefix: str = "",
) -> Any:
    """The inverse of `flatten`. Classes come from annotations and `kinds`, never from the file.

    A field that was added since the file was written takes its default.
    """
    hints, fields = {**typing.get_type_hints(kind), **kinds}, {}
    for field in _stored_fields(kind):
        name, hint = prefix + field.name.lstrip("_"), hints[field.name]
        if inspect.isclass(hint) and dataclasses.is_dataclass(hint):
            fields[field.name] = rebuild(hint, arrays, plain, {}, f"{name}.")
        elif name in plain:
            fields[field.name] = values.frozen(plain[name])
        elif name in arrays or field.default is dataclasses.MISSING:
            fields[field.name] = jnp.asarray(arrays[name]) if hint is jax.Array else arrays[name]
    return kind(**fields)


def _stored_fields(node: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(node) if field.name != CLASS_FIELD]
