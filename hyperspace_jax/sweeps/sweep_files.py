"""Sweep files: TOML that describes one or more tables. Reading one never runs code."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from hyperspace_jax.errors import UserError, suggest
from hyperspace_jax.io import files
from hyperspace_jax.options import checking, recipes
from hyperspace_jax.registry.values import flatten
from hyperspace_jax.sweeps.sweep_plan import PATHS, RECIPE, Base, Study
from hyperspace_jax.tables import text

_KINDS: dict[str, tuple[Any, str]] = {
    RECIPE: (str, "a recipe's name"),
    "options": (dict, "a table"),
    "cases": (dict, "a table"),
    "grid": (dict, "a table"),
    "tune": (dict | list, "a table, or a list of tables"),
    "trials": (int, "a whole number"),
    "select": (str, "a metric's name"),
    "refit": (bool, "true or false"),
    "seeds": (list, "a list"),
    "metrics": (list, "a list"),
}


def read(
    path: files.PathLike, config: Any = None, overrides: Mapping[str, Any] | None = None
) -> tuple[Base, list[Study]]:
    """`config` takes the place of the file's own, and `overrides` of its shared options."""
    try:
        content = tomllib.loads(text.read_text(files.any_path(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}. Correct it.") from error
    tables = content.pop("tables", {"summary": {}})
    if not (isinstance(tables, dict) and tables and all(type(t) is dict for t in tables.values())):
        raise UserError(f"{path}: start each table with a line such as [tables.radii].")
    content = _checked(content, str(path), "tables")
    shared, recipe = flatten(content.pop("options", {})), content.pop(RECIPE, None)
    if RECIPE in shared:
        raise UserError(f"{path}: config is among the options. Move it to the top of the file.")
    studies = []
    for name, table in tables.items():
        if not re.fullmatch(r"[a-z0-9_-]+", name):
            raise UserError(f'{path}: name the table "{name}" with a-z, 0-9, _ and - alone.')
        table = _checked(table, f"{path}, table {name}")
        own = table.pop("options", {}) | ({RECIPE: table.pop(RECIPE)} if RECIPE in table else {})
        studies.append(Study(name, own, **(content | table)))
    _refuse_idle([*(overrides or ()), *([RECIPE] if config else [])], studies, path)
    config = config or (recipe and recipes.get_config(recipe))
    merged = _expanded(shared | dict(overrides or {}), path)
    start = checking.check(config) if config else None
    return Base(start, merged), [_with_paths(study, path) for study in studies]


def _checked(table: Mapping[str, Any], where: str, *others: str) -> dict[str, Any]:
    for key, value in table.items():
        if key not in _KINDS:
            raise UserError(f'{where}: "{key}" is unknown. {suggest(key, [*_KINDS, *others])}')
        if not isinstance(value, _KINDS[key][0]):
            raise UserError(f"{where}: {key} is {value!r}, but must be {_KINDS[key][1]}.")
    for name, value in checking.leaves(table):
        is_python_file = name.endswith(f".{RECIPE}") and ".py" in str(value)
        if is_python_file or checking.names_code(name, value):
            raise UserError(
                f'{where}: "{value}" names code, and a sweep file never runs any. Pass --config '
                "with a Python file that registers your own part, and use that name here."
            )
    return dict(table)


def _refuse_idle(overrides: list[str], studies: list[Study], path: files.PathLike) -> None:
    for study in studies:
        for key, _ in checking.leaves([study.options, study.cases, study.grid, study.tune]):
            for name in overrides:
                if key.endswith(f".{name}"):
                    raise UserError(f"{path}, table {study.name} sets {name}. Change it there.")


def _with_paths(study: Study, path: files.PathLike) -> Study:
    parts = {
        name: _expanded(getattr(study, name), path) for name in ("options", "cases", "grid", "tune")
    }
    return dataclasses.replace(study, **parts)


def _expanded(content: Any, path: files.PathLike, name: str = "") -> Any:
    """Fills in the environment's variables in paths."""
    if isinstance(content, Mapping):
        return {key: _expanded(part, path, f"{name}.{key}") for key, part in content.items()}
    if isinstance(content, list):
        return [_expanded(part, path, name) for part in content]
    if not (isinstance(content, str) and name.endswith((*PATHS, "ood.sets"))):
        return content
    if unset := re.search(r"\$\{?(\w+)", expanded := os.path.expandvars(content)):
        raise UserError(f"{path} needs the environment variable {unset[1]}, for {content}. Set it.")
    return expanded
