"""A fingerprint of a user's part, so that a run is not resumed with different code."""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np


def fingerprint(part: Any) -> str:
    """Hashes the part's source, and the helpers and constants that it uses from its own module."""
    root = _unwrapped(part)
    pieces = _pieces(part, getattr(root, "__module__", None), set())
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()


def _pieces(value: Any, module: str | None, seen: set[int]) -> Iterator[str]:
    if isinstance(value, bool | int | float | str | None):
        yield repr(value)
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        value = jax.random.key_data(cast(jax.Array, value)) if is_key else value
        yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    elif isinstance(value, tuple):  # Lists and dicts may be logs or caches that change as it runs.
        for item in value:
            yield from _pieces(item, module, seen)
    elif isinstance(value, functools.partial):
        yield from _pieces((value.func, value.args, *sorted(value.keywords.items())), module, seen)
    elif id(value) not in seen and getattr(_unwrapped(value), "__module__", None) == module:
        seen.add(id(value))
        yield from _definition(_unwrapped(value), module, seen)


def _definition(value: Any, module: str | None, seen: set[int]) -> Iterator[str]:
    if inspect.isfunction(value):
        yield from _code(value)
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        used += [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        yield from _pieces(tuple(item for item in used if item is not None), module, seen)
    elif inspect.isclass(value):
        # Member by member, since a notebook keeps the source of functions but not of classes.
        members = [
            member.fget if isinstance(member, property) else member
            for name, member in vars(value).items()
            if callable(member) or not name.startswith("_")
        ]
        yield from _pieces((*value.__bases__, *members), module, seen)
    elif callable(value):
        yield from _pieces(type(value), module, seen)


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _code(function: types.FunctionType) -> Iterator[str]:
    try:
        yield inspect.getsource(function)
    except OSError:  # Typed at a prompt.
        for code in _nested(function.__code__):
            literals = [c for c in code.co_consts if isinstance(c, int | float | str | tuple)]
            yield repr((code.co_code, code.co_names, literals))


def _names(code: types.CodeType) -> list[str]:
    return sorted({name for nested in _nested(code) for name in nested.co_names})


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _unwrapped(value: Any) -> Any:
    while isinstance(value, functools.partial):
        value = value.func
    return inspect.unwrap(value) if callable(value) else value
