"""Evaluates a run or a backbone on faces: `hyperspace verify` and `hyperspace identify`."""

import functools
from collections.abc import Mapping
from typing import Any

from hyperspace_jax import plots
from hyperspace_jax.config import options
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.jobs import face_inputs
from hyperspace_jax.plots import canvas
from hyperspace_jax.runs.run import Run
from hyperspace_jax.workflows.backbone import Backbone


def judge_faces(
    model: Run | Backbone, chosen: Mapping[str, Any], out: files.PathLike | None
) -> dict[str, float]:
    """`chosen` has the options of a config's `faces` section. `out` gets the metrics and a plot."""
    folder = None if out is None else files.local_path(out)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    settings, network = options.resolve({"faces": chosen}), model._network
    trained_on = model.class_names if isinstance(model, Run) else ()
    plan = face_inputs.plan(settings, network.reader, trained_on)
    assert plan is not None
    figures, scored = plan.judge(functools.partial(network.embed, flip=settings["faces.flip"]))
    if folder:
        files.make_folder(folder)
        if scored:
            canvas.save_all([("verification", plots.verification_roc(scored))], folder)
        files.write_json(folder / "results.json", figures)
    return figures
