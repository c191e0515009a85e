"""Gives an option's value the option's type, whether it comes from Python or a flag."""

import ast
import collections.abc
import dataclasses
import functools
import inspect
import json
import math
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hyperspace_jax.errors import UserError, require, suggest
from hyperspace_jax.registry.limits import Limit

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


class Option(NamedTuple):
    default: Any
    kind: Any


def parameters(component: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named parameters of a function, or of a class's `__init__` without `self`."""
    is_class = inspect.isclass(component)
    function = component.__init__ if is_class else component
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # Annotations that only a type checker can resolve.
        signature = inspect.signature(function)
    return [
        parameter
        for parameter in list(signature.parameters.values())[is_class:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def parameters_after(component: Any, count: int) -> list[inspect.Parameter] | None:
    """The parameters after `count` positional ones, or None if it cannot take so many."""
    named = parameters(component) if callable(component) else []
    fits = len(named) >= count and all(p.kind is not p.KEYWORD_ONLY for p in named[:count])
    return named[count:] if fits else None


def as_options(named: Iterable[inspect.Parameter]) -> dict[str, Option]:
    """The parameters that can be set from a flag or a file."""
    options = {}
    for parameter in named:
        default, kind = frozen(parameter.default), parameter.annotation
        if is_plain(default):
            kind = (kind | None if default is None else kind) if _is_known(kind) else _kind(default)
            options[parameter.name] = Option(default, kind)
    return options


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    """The values of nested mappings, under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if hasattr(value, "keys") and not hasattr(value, "__array__"):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = frozen(value)
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, field = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = value
    return nested


def checked_keywords(kind: type, given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Keywords for the dataclass `kind`. Those of plain fields get their types and limits."""
    fields, checked = {field.name: field.type for field in dataclasses.fields(kind)}, {}
    for name, value in given.items():
        if name not in fields:
            raise UserError(f'{owner} has no keyword "{name}". {suggest(name, fields)}')
        checked[name] = coerce(name, value, fields[name]) if _is_known(fields[name]) else value
    return checked


def coerce(option: str, value: Any, kind: Any) -> Any:
    """Converts `value` to `kind`: bool, int, float, str, a tuple or union of them, or `Any`."""
    try:
        value = _convert(value, _bare(kind))
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise UserError(f"{option} is {value!r}, but must be {_describe(_bare(kind))}.") from error
    for part in typing.get_args(kind) if _is_union(kind) else (kind,):
        for limit in getattr(part, "__metadata__", ()):
            if isinstance(limit, Limit) and value is not None:
                require(limit.holds(value), option, value, limit.wanted)
    return value


@functools.cache
def _bare(kind: Any) -> Any:
    """The type without its limits."""
    return typing.get_type_hints(types.SimpleNamespace(__annotations__={"": kind}))[""]


def _kind(default: Any) -> Any:
    """The type of an option that has no usable annotation."""
    # An unannotated `scale=16` is more likely a real number than a count, so it takes either.
    return type(default) if isinstance(default, bool | float | str) else Any


def _is_known(kind: Any) -> bool:
    kind = kind.__origin__ if hasattr(kind, "__metadata__") else kind
    if _is_union(kind) or _is_sequence(kind):
        return all(part in (..., type(None)) or _is_known(part) for part in typing.get_args(kind))
    return kind in _WANTED


def is_plain(value: Any) -> bool:
    """Whether a value can be written to JSON and typed as a flag."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def as_flag(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def split_list(text: str) -> list[str]:
    """Splits at the commas that lie outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _convert(value: Any, kind: Any) -> Any:
    if not isinstance(value, str) and hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if kind is Any:
        return _untyped(value)
    if _is_union(kind):
        return _first_that_fits(value, typing.get_args(kind))
    if _is_sequence(kind):
        if isinstance(value, str):
            value = split_list(value[1:-1] if value.startswith(("[", "(")) else value)
        items = [value] if isinstance(value, numbers.Number) else value
        return tuple(_convert(item, (*typing.get_args(kind), Any)[0]) for item in items)
    if kind is bool:
        return _TRUTHS[str(value).lower()]
    if kind is str:
        return value if isinstance(value, str) else _as_text(value)
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    if kind is int and not number.is_integer():
        raise ValueError
    return kind(value if isinstance(value, int) else number)


def _as_text(value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool):  # Such as a class's name.
        return str(value)
    if not hasattr(value, "__fspath__"):
        raise TypeError
    return str(value.__fspath__())


def _first_that_fits(value: Any, kinds: tuple[Any, ...]) -> Any:
    if type(None) in kinds and (value is None or str(value).lower() in ("none", "null")):
        return None
    *earlier, last = (kind for kind in kinds if kind is not type(None))
    for kind in earlier:
        try:
            return _convert(value, kind)
        except (TypeError, ValueError, KeyError):
            continue
    return _convert(value, last)


def _untyped(value: Any) -> Any:
    if isinstance(value, str):
        spelling = value.capitalize() if value.lower() in ("true", "false", "none") else value
        try:
            value = ast.literal_eval(spelling)
        except (SyntaxError, ValueError):
            return value
    if not is_plain(value):
        raise TypeError
    return tuple(map(_untyped, value)) if isinstance(value, list | tuple) else value


def _describe(kind: Any) -> str:
    if _is_union(kind):
        return " or ".join(map(_describe, typing.get_args(kind)))
    if _is_sequence(kind):
        return f"a list such as [1,2], each entry {_describe((*typing.get_args(kind), Any)[0])}"
    return "none" if kind is type(None) else _WANTED.get(kind, "a number, text or a list of them")


def _is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (typing.Union, types.UnionType)


def _is_sequence(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (tuple, list, collections.abc.Sequence)
