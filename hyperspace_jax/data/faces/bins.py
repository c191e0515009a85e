"""The field's `.bin` files: a pickle of encoded images, two per pair, and a flag per pair.

A pickle runs the functions that it names. Here each name resolves to an inert record of its
arguments, and nothing is imported, so only bytes, numbers and lists come out.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

# How Python 3 writes bytes for Python 2, and how NumPy writes arrays and scalars.
_BUILDERS = ("encode", "bytes", "bytearray", "_reconstruct", "_frombuffer", "scalar")
_MODULES = ("_codecs", "builtins", "__builtin__", "numpy")


class _Record:
    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] not in _MODULES or name not in (*_BUILDERS, "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return type(name, (_Record,), {"name": name})


def read(path: Path) -> tuple[list[bytes], np.ndarray]:
    with files.opened(path) as file:
        try:
            images, flags = _Reader(file, encoding="bytes").load()
            images, same = [_as_bytes(image) for image in images], _as_flags(flags)
        except Exception as error:  # A damaged pickle can raise anything.
            raise UserError(
                f"{path} is not a list of encoded images with a list of flags ({error}). Nothing "
                "in it was run. Copy it again from its source."
            ) from error
    if len(images) != 2 * len(same):
        raise UserError(
            f"{path} has {len(images)} images for {len(same)} pairs. Copy it again from its source."
        )
    return images, same


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if not isinstance(item, _Record) or item.name not in _BUILDERS:
        raise TypeError(f"it holds a {type(item).__name__}")
    if item.name == "encode":
        return item.arguments[0].encode("latin-1")
    if item.name == "_reconstruct":
        return _as_bytes(item.state[-1])
    return _as_bytes(item.arguments[item.name == "scalar"]) if item.arguments else b""


def _as_flags(flags: Any) -> np.ndarray:
    values = (
        _as_numbers(flags)
        if isinstance(flags, _Record)
        else [_as_numbers(flag).item() if isinstance(flag, _Record) else flag for flag in flags]
    )
    if not all(isinstance(value, int | float | np.generic) and value in (0, 1) for value in values):
        raise ValueError("a flag is neither true nor false")
    return np.array(values, bool)


def _as_numbers(item: _Record) -> np.ndarray:
    dtype = item.state[2] if item.name == "_reconstruct" else item.arguments[item.name != "scalar"]
    code, order = (
        t.decode() if isinstance(t, bytes) else t for t in (dtype.arguments[0], dtype.state[1])
    )
    if code[0] not in "biuf":
        raise TypeError(f"its flags have the type {code}")
    return np.frombuffer(_as_bytes(item), order + code)
