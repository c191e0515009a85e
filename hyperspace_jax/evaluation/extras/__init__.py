"""Evaluators that are asked for by name. Each file here is one, and defines `EVALUATOR`."""

import importlib
import pkgutil

from hyperspace_jax.registry import Registry

_NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
_BUILT_IN = {name: importlib.import_module(f"{__name__}.{name}").EVALUATOR for name in _NAMES}
EVALUATORS = Registry("evaluator", _BUILT_IN, 0, "built in")
