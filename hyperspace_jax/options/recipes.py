"""Finds a paper's recipe or a user's config file, and hands it over as an editable config."""

from __future__ import annotations

import importlib
import pkgutil
import runpy
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax import aliases
from hyperspace_jax.data import cache
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io import files
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import DEFAULTS, PARTS, SECTIONS, Settings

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
    settings = checking.override(
        checking.resolve(_load(str(name))), checking.flatten(overrides or {})
    )
    return as_config(settings)


def as_config(settings: Settings) -> ConfigDict:
    """Locked, and with each part's own options following its `name`."""
    config = editable(settings)
    for section in PARTS:
        vars(config[section])["_follows_name"] = True
    for section in SECTIONS.keys() - {"checkpoint"}:
        vars(config[section])["_checkpoint"] = config.checkpoint
    return config.lock()


def editable(settings: Settings) -> ConfigDict:
    # `checking.resolve` checks types, with better messages and for None defaults too.
    config = _Config(checking.nest(settings), type_safe=False)
    for name in SECTIONS:
        config[name] = _Section(config[name].to_dict(), type_safe=False)
        vars(config[name])["_section"] = name
    return config


def papers() -> dict[str, Recipes]:
    configs = importlib.import_module("hyperspace_jax.configs")  # Which imports this module.
    names = [module.name for module in pkgutil.iter_modules(configs.__path__)]
    return {
        name: importlib.import_module(f"{configs.__name__}.{name}").RECIPES
        for name in names
        if name != "base"
    }


class _Config(ConfigDict):
    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        if self.is_locked:
            _claim(key, self.checkpoint)


def _claim(name: str, checkpoint: ConfigDict) -> None:
    """An option that is assigned is the user's own value, as an override is."""
    checkpoint.changed_defaults = checking.still_defaults(checkpoint.changed_defaults, [name])


class _Section(ConfigDict):
    """It answers to its options' released names too."""

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(self._current(key))

    def __contains__(self, key: str) -> bool:
        return super().__contains__(self._current(key))

    def __setitem__(self, key: str, value: Any) -> None:
        section, key = vars(self).get("_section", ""), self._current(key)
        if vars(self).get("_follows_name") and key == "name" and value != self.name:
            fresh = checking.own_options(section, value)
            with self.unlocked():
                for field in self.keys():
                    if f"{section}.{field}" not in DEFAULTS:
                        del self[field]
                self.update({field: option.default for field, option in fresh.items()})
        super().__setitem__(key, value)
        if self.is_locked and "_checkpoint" in vars(self):
            _claim(f"{section}.{key}", vars(self)["_checkpoint"])

    def _current(self, key: str) -> str:
        name = aliases.OPTIONS.get(f"{vars(self).get('_section')}.{key}")
        return name.partition(".")[2] if name else key

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # ConfigDict's own would drop `_section` from a copy.


def _load(name: str) -> ConfigDict:
    source, _, recipe = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not source.endswith(".py"):
        known = {f"{p}:{r}": make for p, recipes in papers().items() for r, make in recipes.items()}
        if name not in known:
            raise UserError(
                f'There is no config "{name}". {suggest(name, known)} A config is PAPER:RECIPE '
                "or a .py file."
            )
        return known[name]()

    path = files.any_path(source)
    if not path.is_file():
        raise UserError(f"The config file {source} does not exist. Check the path.")
    try:
        content = runpy.run_path(str(cache.local_copy(path)))
        make = content.get("RECIPES", {}).get(recipe) if recipe else content.get("get_config")
        if make is not None:
            return make()
    except Exception as error:
        raise UserError(f"The config file {source} failed: {error}. Correct it.") from error
    if "RECIPES" in content:
        raise UserError(f"Name a recipe, as {source}:RECIPE, from: {listing(content['RECIPES'])}.")
    raise UserError(f"{source} must define get_config(), or RECIPES if a recipe is named.")
