"""Evaluates a run or a backbone on faces: `hyperspace verify` and `hyperspace identify`."""

from collections.abc import Mapping
from typing import Any, cast

from hyperspace_jax.build import faces as benchmarks
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.io import files
from hyperspace_jax.models.backbone import Backbone
from hyperspace_jax.options import checking, effects
from hyperspace_jax.plots import canvas
from hyperspace_jax.runs.run import Run


def evaluate_faces(
    model: Run | Backbone, chosen: Mapping[str, Any], out: files.PathLike | None
) -> dict[str, float]:
    """`chosen` has the options of a config's `faces` section. `out` gets the metrics and a plot."""
    folder = None if out is None else files.any_path(out)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    context = EvalContext(cast(Any, None), model._network)  # The benchmarks bring their own data.
    trained_on = model.class_names if isinstance(model, Run) else ()
    options = effects.for_faces(checking.check({"faces": chosen}))
    faces = benchmarks.evaluator(options, model._network.reader, trained_on)
    assert faces is not None
    results = faces.metrics(context)
    if folder:
        files.make_folder(folder)
        canvas.save_all(faces.plots(context, results), folder)
        files.write_json(folder / "results.json", results)
    return results
