"""What `hyperspace list` shows."""

import inspect
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.data import sources
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import summary
from hyperspace_jax.evaluation.registry import EVALUATORS
from hyperspace_jax.io import files, formatting
from hyperspace_jax.objectives.pairwise import MINERS
from hyperspace_jax.objectives.regularizers import REGULARIZERS
from hyperspace_jax.ood.registry import DETECTORS
from hyperspace_jax.options import checking, recipes
from hyperspace_jax.options.table import PARTS
from hyperspace_jax.registry.values import Option, as_flag
from hyperspace_jax.runs.folder import runs_by_name
from hyperspace_jax.runs.stored_run import StoredRun
from hyperspace_jax.trees.reading import shipped_names

_LISTED = (
    "accuracy",
    "map@r",
    "coarse_accuracy",
    "cluster_accuracy",
    "num_clusters",
    "pair_correlation",
)
_BY_SPEC = {"loss.miner": MINERS, "regularizers": REGULARIZERS, "evaluation.extra": EVALUATORS}


def describe_library() -> str:
    """The recipes, and each part with its options."""
    tables = [
        [
            {"--config": f"{paper}:{name}", "what it is": _first_line(recipe)}
            for paper, named in recipes.papers().items()
            for name, recipe in named.items()
        ]
    ]
    for section, parts in PARTS.items():
        own = {name: _listed(parts.options(name)) for name in parts.names()}
        if len(own) == 1:  # Only a user's could be chosen.
            continue
        tables.append([{f"{section}.name": n, "its options": text} for n, text in own.items()])
    for option, parts in _BY_SPEC.items():
        tables.append(
            [{option: n, "its options": _listed(parts.options(n))} for n in parts.names()]
        )
    shared = ("shaping", "percentile")
    detectors = {name: DETECTORS.options(name) for name in DETECTORS.names()}
    tables.append(
        [
            {
                "--detector": name,
                "its options": _listed(
                    {k: v for k, v in own.items() if k not in shared or v.default}
                ),
            }
            for name, own in detectors.items()
        ]
    )
    data = f"--data is {sources.KINDS}."
    trees = f"--tree is a file, or one of: {', '.join(shipped_names())}."
    return "\n\n".join([*map(formatting.as_text, tables), f"{data}\n{trees}"])


def describe_config(config: ConfigDict) -> str:
    settings = checking.with_regularizers(checking.check(config))
    return "\n".join(f"--config.{name}={as_flag(value)}" for name, value in settings.items())


def describe_runs(folder: files.PathLike) -> str:
    rows = []
    for name, path in runs_by_name(files.any_path(folder)).items():
        row = {"run": name}
        try:
            run = StoredRun(path)
            state = "finished" if run.results else f"saved at step {run.step}"
            row |= {"loss": run._manifest.loss.name, "state": state}
            row |= {
                n: summary.show(n, [v])
                for n, v in run.results.items()
                if n.removeprefix("val/") in _LISTED
            }
        except UserError:
            row["state"] = "cannot be opened"
        rows.append(row)
    return formatting.as_text(rows)


def _listed(own: Mapping[str, Option]) -> str:
    return " ".join(f"{field}={as_flag(option.default)}" for field, option in own.items())


def _first_line(documented: Any) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]
