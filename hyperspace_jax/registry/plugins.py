"""Users' own code, named by them as `module:attribute`."""

import importlib
from collections.abc import Iterable
from typing import Any

from hyperspace_jax.errors import UserError, suggest


def import_named(kind: str, name: str, known: Iterable[str]) -> Any:
    """Imports a loss or a detector. Pass only names that a user typed, never ones from a file."""
    module_name, _, attribute = name.partition(":")
    if not attribute.isidentifier() or not all(map(str.isidentifier, module_name.split("."))):
        raise UserError(
            f'There is no {kind} "{name}". {suggest(name, known)} For your own, call '
            f"register_{kind} first, or name it as module:attribute."
        )
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UserError(
            f'Cannot import the {kind} "{name}": {error}. Put the module on PYTHONPATH, or install '
            "what is missing."
        ) from error
    if not hasattr(module, attribute):
        public = [entry for entry in vars(module) if not entry.startswith("_")]
        raise UserError(f'{module_name} has no "{attribute}". {suggest(attribute, public)}')
    return getattr(module, attribute)
