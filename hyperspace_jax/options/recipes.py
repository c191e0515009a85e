"""Finds a paper's recipe or a user's config file, and hands it over as an editable config."""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
import runpy
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.data import cache
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io import files
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import DEFAULTS, PARTS, SECTIONS, Flat, Options
from hyperspace_jax.registry import values

_RECIPES_OWN = "_recipes_own"
Recipes = Mapping[str, Callable[[], ConfigDict]]


def get_config(name: files.PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a recipe with every option filled in, locked so that a misspelt option fails.

    Setting `config.loss.name` replaces the old loss's options with the new one's defaults. The
    same holds for `tree_loss`, `model`, `augment`, `optimizer` and `schedule`.

    Args:
        name: `PAPER:RECIPE`, as `hyperspace list` shows them, or a Python file that defines
            `get_config()`, or `FILE.py:RECIPE` for one that defines `RECIPES`. The file is run.
        overrides: Values by dotted name, such as `{"loss.margin": 0.3}`.

    Returns:
        An ml-collections `ConfigDict`, whose options can still be set.

    Examples:
        >>> get_config("distarc:vectors", {"loss.margin": 0.3}).loss.margin
        0.3
    """
    recipe, given = _load(str(name)), values.flatten(overrides or {})
    config = as_config(checking.override(recipe, given))
    vars(config)[_RECIPES_OWN] = {n: value for n, value in recipe.flat.items() if n not in given}
    return config


def set_by_user(config: ConfigDict | Mapping[str, Any]) -> Flat:
    """The options that were given to `get_config`, or that now differ from its recipe's."""
    own = getattr(config, "__dict__", {}).get(_RECIPES_OWN, DEFAULTS)
    flat = checking.check(config).flat
    return {name: value for name, value in flat.items() if name not in own or own[name] != value}


def as_config(options: Options) -> ConfigDict:
    """Locked, and with each part's own options following its `name`."""
    config = editable(options.flat)
    for name in SECTIONS:
        inherited = {field for field in config[name] if f"{name}.{field}" in options.inherited}
        vars(config[name]).update({checking.INHERITED: inherited, "_follows_name": name in PARTS})
    return config.lock()


def editable(flat: Flat) -> ConfigDict:
    # `checking.check` checks types, with better messages and for None defaults too.
    config = ConfigDict(values.nest(flat), type_safe=False)
    for name in SECTIONS:
        config[name] = _Section(config[name].to_dict(), type_safe=False)
        vars(config[name])["_section"] = name
    return config


def stored(flat: Flat) -> Options:
    """A run's stored config. It was checked when the run began, so none of it is the user's now."""
    return Options.of(flat, inherited=frozenset(flat))


def papers() -> dict[str, Recipes]:
    configs = importlib.import_module("hyperspace_jax.configs")  # Which imports this module.
    names = [module.name for module in pkgutil.iter_modules(configs.__path__)]
    return {
        name: importlib.import_module(f"{configs.__name__}.{name}").RECIPES
        for name in names
        if name != "base"
    }


class _Section(ConfigDict):
    """Resets a part's options when its name changes, and notes which fields the user has set."""

    def __setitem__(self, key: str, value: Any) -> None:
        if vars(self).get("_follows_name") and key == "name" and value != self.name:
            section = vars(self)["_section"]
            fresh = checking.own_options(section, value)
            with self.unlocked():
                for field in self.keys():
                    if f"{section}.{field}" not in DEFAULTS:
                        del self[field]
                self.update({field: option.default for field, option in fresh.items()})
        super().__setitem__(key, value)
        inherited = vars(self).get(checking.INHERITED, set())
        self.__dict__[checking.INHERITED] = inherited - {key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # ConfigDict's own would drop `_section` from a copy.


def _load(name: str) -> Options:
    source, _, recipe = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not source.endswith(".py"):
        known = {f"{p}:{r}": make for p, recipes in papers().items() for r, make in recipes.items()}
        if name not in known:
            raise UserError(
                f'There is no config "{name}". {suggest(name, known)} A config is PAPER:RECIPE '
                "or a .py file."
            )
        options = checking.check(known[name]())
        return dataclasses.replace(options, inherited=frozenset(options.flat))

    path = files.any_path(source)
    if not path.is_file():
        raise UserError(f"The config file {source} does not exist. Check the path.")
    try:
        content = runpy.run_path(str(cache.local_copy(path)))
        make = content.get("RECIPES", {}).get(recipe) if recipe else content.get("get_config")
        config = make and make()
    except Exception as error:
        raise UserError(f"The config file {source} failed: {error}. Correct it.") from error
    if make is not None:
        return checking.check(config)
    if "RECIPES" in content:
        raise UserError(f"Name a recipe, as {source}:RECIPE, from: {listing(content['RECIPES'])}.")
    raise UserError(f"{source} must define get_config(), or RECIPES if a recipe is named.")
