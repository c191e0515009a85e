"""A fingerprint of a user's part, so that a run is not resumed with different code."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np


def fingerprint(part: Any, *, as_released: bool = False) -> str:
    """Hashes the part's source, and the helpers and constants that it uses from the user's files.

    Stored runs hold their losses' fingerprints `as_released`. Those stay within the part's own
    module, and take in any global that shares its name with an attribute.
    """
    walk = _Walk(getattr(_unwrapped(part), "__module__", None), as_released)
    return hashlib.sha256("\n".join(walk.pieces(part)).encode()).hexdigest()


@dataclasses.dataclass
class _Walk:
    module: str | None
    as_released: bool
    seen: set[int] = dataclasses.field(default_factory=set)

    def pieces(self, value: Any) -> Iterator[str]:
        if isinstance(value, bool | int | float | str | None):
            yield repr(value)
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            value = jax.random.key_data(cast(jax.Array, value)) if is_key else value
            yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        elif isinstance(value, tuple):  # Lists and dicts may be logs that change as it runs.
            for item in value:
                yield from self.pieces(item)
        elif isinstance(value, functools.partial):
            yield from self.pieces((value.func, value.args, *sorted(value.keywords.items())))
        elif id(value) not in self.seen and self._is_followed(
            getattr(_unwrapped(value), "__module__", None)
        ):
            self.seen.add(id(value))
            yield from self._definition(_unwrapped(value))

    def _is_followed(self, module: str | None) -> bool:
        return module == self.module or (not self.as_released and _is_users(module))

    def _definition(self, value: Any) -> Iterator[str]:
        if is_ours(value):  # Its source changes between releases, and its results do not.
            yield getattr(value, "__qualname__", type(value).__qualname__)
        elif inspect.isfunction(value):
            yield from _code(value)
            yield from self.pieces(tuple(item for item in self._used(value) if item is not None))
        elif inspect.isclass(value):
            # Member by member, since a notebook keeps the source of functions but not of classes.
            members = [
                member.fget if isinstance(member, property) else member
                for name, member in vars(value).items()
                if callable(member) or not name.startswith("_")
            ]
            yield from self.pieces((*value.__bases__, *members))
        elif callable(value):
            yield from self.pieces(type(value))

    def _used(self, function: types.FunctionType) -> Iterator[Any]:
        codes = list(_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        steps = (step for code in codes for step in dis.get_instructions(code))
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        for value in (
            function.__globals__.get(n) for n in names if self.as_released or n in loaded
        ):
            yield value
            if inspect.ismodule(value) and not self.as_released and _is_users(value.__name__):
                yield from map(vars(value).get, names)
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # It is not assigned yet.
                continue


def is_ours(part: Any) -> bool:
    """Such as one of our losses that a user has registered under another name."""
    return _in_this_package(getattr(_unwrapped(part), "__module__", None))


def _in_this_package(module: str | None) -> bool:
    return str(module).partition(".")[0] == __name__.partition(".")[0]


def _is_users(module: str | None) -> bool:
    """Whether it is neither ours nor an installed package's."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or "site-packages"
    is_installed = "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return not (is_installed or _in_this_package(module))


def _code(function: types.FunctionType) -> Iterator[str]:
    try:
        yield inspect.getsource(function)
    except OSError:  # Typed at a prompt.
        for code in _nested(function.__code__):
            literals = [c for c in code.co_consts if isinstance(c, int | float | str | tuple)]
            yield repr((code.co_code, code.co_names, literals))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _unwrapped(value: Any) -> Any:
    while isinstance(value, functools.partial):
        value = value.func
    return inspect.unwrap(value) if callable(value) else value
