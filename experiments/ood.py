"""Every detector on two sets of ready-made embeddings, and on features trained with each loss."""

import functools
import shutil

import numpy as np
from reporting import ROOT, data_file, report, seconds

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary

READY_MADE = """
`hyperspace ood` on each file, with every detector at its defaults and a fitted linear head. AUROC
and FPR95 are means over the OOD sets; "accepted" is the fraction of test examples under a threshold
calibrated at 95%. The time is that of one warm call on all test examples. These embeddings were not
trained for their classes, unlike the paper's.
"""
TRAINED = """
AUROC in %, as the mean over the OOD sets, for one seed. Each column is an MLP trained on the file's
examples by the recipe below, with `--config.ood.detectors=all`. Only `hac_ood:vectors` ends in a
ReLU; the others give signed features, which ReAct, ASH and SCALE are not made for.
"""
TREES = {"clinc150": "clinc150", "cifar100_features": "cifar100"}
RECIPES = {
    "cross_entropy": ("hac_ood:vectors", {}),
    "virtual_softmax": ("virtual_softmax:vectors", {}),
    "distarc": ("distarc:vectors", {}),
    "normface": ("virtual_softmax:vectors", {"loss.name": "normface"}),
    "supcon": ("virtual_softmax:vectors", {"loss.name": "supcon"}),
    "hypstructure": ("hypstructure:vectors", {"evaluation.probes": False}),
}
WORKDIR = ROOT / "runs" / "ood"


def on_ready_made(data: str) -> list[dict[str, str]]:
    out, queries = WORKDIR / data / "ready_made", np.load(data_file(data))["x_test"]
    results = hx.compare_detectors(data_file(data), out, detectors=["all", "hac(k=50)"])
    rows = summary.of_detectors(results)
    for row in rows:
        detector = hx.ood.load(out / "detectors" / f"{row['detector']}.npz")
        _, warm = (seconds(functools.partial(detector.score, queries)) for _ in range(2))
        row["µs per example"] = f"{1e6 * warm / len(queries):.1f}"
    shutil.rmtree(out / "detectors")  # Several of them hold every training example.
    return rows


def on_trained(data: str) -> list[dict[str, str]]:
    rows = {name: {"detector": name} for name in ["(accuracy)", *hx.ood.names()]}
    for loss, (recipe, overrides) in RECIPES.items():
        config = hx.get_config(recipe, overrides | {"ood.detectors": "all"})
        tree = TREES[data] if loss == "hypstructure" else None
        results = hx.train(config, WORKDIR / data / loss, data=data_file(data), tree=tree).results
        rows["(accuracy)"][loss] = f"{100 * results['accuracy']:.2f}"
        for row in summary.of_detectors(results):
            rows[row["detector"]][loss] = row["AUROC"].removesuffix("%")
    return list(rows.values())


if __name__ == "__main__":
    recipes = [
        {"column": loss, "recipe": recipe, "loss.name": hx.get_config(recipe, changes).loss.name}
        for loss, (recipe, changes) in RECIPES.items()
    ]
    report(
        "Every detector, side by side",
        "## On ready-made embeddings",
        READY_MADE,
        *(part for data in TREES for part in (f"### {data}", on_ready_made(data))),
        "## On features trained with each loss",
        TRAINED,
        recipes,
        *(part for data in TREES for part in (f"### {data}", on_trained(data))),
    )
