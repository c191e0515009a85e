"""What each command calls. Each returns the text to print."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from hyperspace_jax import training
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import formatting
from hyperspace_jax.training.values import split_list
from hyperspace_jax.workflows import catalog, summary, sweeps
from hyperspace_jax.workflows.demo import run_demo


def demo(flags: Namespace) -> str:
    return run_demo(flags.workdir)


def train(flags: Namespace) -> str:
    run = training.train(_config(flags), flags.workdir, data=flags.data, tree=flags.tree)
    return f"{_figures(run.results)}\n\nThe run is in {run.workdir}, with its plots in plots/."


def evaluate(flags: Namespace) -> str:
    _allow_local_modules()
    run = training.load_run(flags.run, loss=flags.loss)
    return f"At step {run.step}:\n\n{_figures(run.evaluate(flags.data, tree=flags.tree))}"


def sweep(flags: Namespace) -> str:
    grid = {}
    for axis in flags.grid:
        name, equals, values = axis.removeprefix("config.").partition("=")
        if not equals or name in grid or name in flags.overrides:
            raise UserError(f"--grid {axis}: give each option once, as NAME=A,B.")
        grid[name] = split_list(values)
    seeds = flags.seeds and split_list(",".join(flags.seeds))
    groups = sweeps.run_sweep(_config(flags), flags.workdir, grid, seeds, flags.data, flags.tree)
    table = formatting.as_text(summary.for_reading(groups))
    return f"{table}\n\nSaved as summary.md and summary.csv in {flags.workdir}."


def list_things(flags: Namespace) -> str:
    if flags.folder:
        return catalog.describe_runs(flags.folder)
    if flags.config:
        return catalog.describe_config(_config(flags))
    return catalog.describe_library()


COMMANDS: dict[str, Callable[[Namespace], str]] = {
    "demo": demo,
    "train": train,
    "evaluate": evaluate,
    "sweep": sweep,
    "list": list_things,
}


def _config(flags: Namespace) -> ConfigDict:
    _allow_local_modules()
    return training.get_config(flags.config, flags.overrides)


def _allow_local_modules() -> None:
    """Lets `module:attribute` name a file here. It goes last, so it shadows no package."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _figures(results: Mapping[str, float]) -> str:
    if not results:
        return "The data has neither validation nor test rows, so there are no figures."
    table = formatting.as_text(summary.of_run(results))
    if "accuracy" in results:
        return table
    return f"{table}\n\nThe data has no test rows; these figures are from validation rows."
