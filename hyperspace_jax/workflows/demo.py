"""The methods side by side on digits, which needs no download."""

import sys

from hyperspace_jax.evaluation import summary
from hyperspace_jax.io import files, formatting
from hyperspace_jax.options.recipes import get_config
from hyperspace_jax.workflows.trainer import train

# By folder name: the recipe and its overrides.
METHODS = {
    "cross_entropy": ("virtual_softmax:digits", {"loss.name": "cross_entropy"}),
    "virtual_softmax": ("virtual_softmax:digits", {}),
    "distarc": ("distarc:digits", {}),
    "hypstructure": ("hypstructure:digits", {}),
    "sphere_pair": ("sphere_pair:digits", {}),
    "hac_ood": ("hac_ood:digits", {}),
}
_METRICS = ("accuracy", "radius_error", "cpcc/poincare", "cluster_accuracy", "num_clusters")


def run_demo(workdir: files.PathLike) -> str:
    """Trains each method, and returns the report to print."""
    root = files.any_path(workdir)
    rows, detectors, plots = [], [], []
    for name, (recipe, overrides) in METHODS.items():
        print(f"Training {name} on digits", file=sys.stderr)
        run = train(get_config(recipe, overrides), root / name)
        shown = {f: summary.show(f, [run.results[f]]) for f in _METRICS if f in run.results}
        detectors += summary.of_detectors(run.results)
        rows.append({"method": name, "dimensions": run.config.model.embedding_dim, **shown})
        plots += sorted(run.workdir.glob("plots/*.png"))
    return "\n".join(
        [
            "\nOn the 359 test images:\n",
            formatting.as_text(rows),
            "\nDistArc predicts the nearest proxy. Its radius_error is the largest gap between a",
            "class's median norm and the radius of its sphere. HypStructure's cpcc/poincare is the",
            "correlation of its distances with those in a tree of the digits' shapes.",
            "SpherePair sees no labels, only whether 5,000 pairs of images show the same digit. It",
            "infers the number of clusters.",
            "\nhac_ood trains and is scored on 0 to 7. Its detectors then look for 8 and 9:\n",
            formatting.as_text(detectors),
            "\nPlots:",
            *(f"  {path}" for path in plots),
        ]
    )
