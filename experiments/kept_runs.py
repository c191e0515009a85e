"""Runs that are kept in `runs/`, so that an experiment can be stopped and repeated."""

import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reporting import ROOT

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary
from hyperspace_jax.workflows.sweeps.sweep_plan import folder_name

QUIET = {"logging.plots": False, "logging.progress": False, "logging.validate_every_epochs": 1000}
SEEDS = (0, 1, 2)


def trained(
    recipe: str, data_name: str, data: Any, options: Mapping[str, Any], **given: Any
) -> hx.Run:
    config = hx.get_config(recipe, {**QUIET, **options})
    workdir = ROOT.joinpath("runs", *recipe.split(":"), data_name, folder_name(options))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The tables show them.
        run = hx.train(config, workdir, data=data, **given)
    print(data_name, recipe, options, flush=True)
    return run


def tuned(train: Callable[[dict], hx.Run], trials: Sequence[dict]) -> tuple[dict, list[hx.Run]]:
    """The trial that is best on validation examples at the first seed, and its run at each seed."""

    def merit(trial: dict) -> float:
        try:
            return train(trial | {"seed": SEEDS[0]}).results["val/accuracy"]
        except hx.DivergenceError:
            return 0.0

    best = max(trials, key=merit)
    return best, [train(best | {"seed": seed}) for seed in SEEDS]


def figure(runs: Sequence[hx.Run], name: str) -> str:
    return summary.show(name, [run.results[name] for run in runs])


def auroc(runs: Sequence[hx.Run], detector: str) -> str:
    """In %, as the mean over the OOD sets."""
    names = [n for n in runs[0].results if n.startswith(f"ood/{detector}/") and "/auroc" in n]
    means = [statistics.fmean(run.results[name] for name in names) for run in runs]
    return summary.show("ood/auroc", means).removesuffix("%")
