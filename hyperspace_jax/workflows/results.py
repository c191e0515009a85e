"""`load_results`: any folder of runs as a data frame."""

from __future__ import annotations

import pandas as pd

from hyperspace_jax.evaluation.detection import with_means
from hyperspace_jax.io import files
from hyperspace_jax.runs.folder import RunFolder, runs_by_name


def load_results(folder: files.PathLike) -> pd.DataFrame:
    """Reads the options and the results of every run in or below a folder.

    Args:
        folder: Such as a sweep's, which need not have finished.

    Returns:
        A row for each run, indexed by its path in the folder. The columns are "finished", each
        option by its dotted name, and each metric. A metric that a run lacks is NaN.

    Examples:
        >>> config = hx.get_config("virtual_softmax:digits", {"epochs": 2, "logging.plots": False})
        >>> run = hx.train(config, "runs/frame/short")
        >>> int(load_results("runs/frame").loc["short", "epochs"])
        2
    """
    rows = {}
    for name, path in runs_by_name(files.any_path(folder)).items():
        run = RunFolder(path)
        results = run.results()
        options = {"finished": results is not None} | run.manifest().settings
        rows[name] = options | with_means(results or {})
    return pd.DataFrame(rows.values(), pd.Index(rows, name="run"))
