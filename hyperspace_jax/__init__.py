"""Learn and evaluate embeddings with geometry.

Every name loads on first use, so importing the package starts no device, and a program that
wants only the losses never loads Flax, Orbax, TFDS or Matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hyperspace_jax import clustering, geometry, losses, metrics, ood, plots
    from hyperspace_jax.errors import DivergenceError, UserError
    from hyperspace_jax.objectives import (
        Batch,
        Decoder,
        Objective,
        PairObjective,
        Task,
        register_loss,
    )
    from hyperspace_jax.training import Backbone, Run, get_config, load_backbone, load_run, train
    from hyperspace_jax.trees import LabelTree
    from hyperspace_jax.workflows import (
        SpherePairClustering,
        compare_detectors,
        evaluate,
        report,
        sweep,
    )

__version__ = "0.1.0"

__all__ = [
    "Backbone",
    "Batch",
    "Decoder",
    "DivergenceError",
    "LabelTree",
    "Objective",
    "PairObjective",
    "Run",
    "SpherePairClustering",
    "Task",
    "UserError",
    "clustering",
    "compare_detectors",
    "evaluate",
    "geometry",
    "get_config",
    "load_backbone",
    "load_run",
    "losses",
    "metrics",
    "ood",
    "plots",
    "register_loss",
    "report",
    "sweep",
    "train",
]

# The module that defines each name. The other names in `__all__` are subpackages.
_HOMES = {
    "Backbone": "training",
    "Batch": "objectives",
    "Decoder": "objectives",
    "DivergenceError": "errors",
    "LabelTree": "trees",
    "Objective": "objectives",
    "PairObjective": "objectives",
    "Run": "training",
    "SpherePairClustering": "workflows",
    "Task": "objectives",
    "UserError": "errors",
    "compare_detectors": "workflows",
    "evaluate": "workflows",
    "get_config": "training",
    "load_backbone": "training",
    "load_run": "training",
    "register_loss": "objectives",
    "report": "workflows",
    "sweep": "workflows",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
