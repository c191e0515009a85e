"""Every detector on three sets of ready-made embeddings, and the hypercones on trained ones."""

import shutil
import time

import numpy as np
from kept_runs import SEEDS, auroc, figure, trained
from reporting import ROOT, data_file, report

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary

READY_MADE = """
`hyperspace ood` on each file, with every detector at its defaults. AUROC and FPR95 are means over
the OOD sets; "accepted" is the fraction of test examples under a threshold calibrated at 95%. The
time is the CPU time of one warm call on 2,000 test examples. `cifar100_densenet` comes from a
network that was trained for its classes, as in the paper, and has that network's head. The other
two do not, and get a fitted linear head.
"""
TRAINED = """
An MLP on `cifar100_features`, by `hac_ood:vectors` with each loss. SupCon gets two views, by
`augment.noise=0.3`. The detectors' columns are AUROCs in %, as means over the OOD sets, with the
mean ± standard deviation over 3 seeds.
"""
FILES = ("cifar100_densenet", "clinc150", "cifar100_features")
LOSSES = {"cross_entropy": {}, "supcon": {"augment.noise": 0.3}}
DETECTORS = ("hac", "hac(normalize=false)", "class_spheres", "hac_fdbd", "knn", "ssd", "energy")


def on_ready_made(data: str) -> list[dict[str, str]]:
    out, queries = ROOT / "runs" / "ood" / data, np.load(data_file(data))["x_test"][:2000]
    results = hx.compare_detectors(data_file(data), out, detectors=["all", "hac(normalize=false)"])
    rows = summary.of_detectors(results)
    for row in rows:
        detector = hx.ood.load(out / "detectors" / f"{row['detector']}.npz")
        detector.score(queries)
        start = time.process_time()
        detector.score(queries)
        row["µs per example"] = f"{1e6 * (time.process_time() - start) / len(queries):.1f}"
    shutil.rmtree(out / "detectors")
    return rows


def on_trained(loss: str) -> dict[str, str]:
    options = {"loss.name": loss, "ood.detectors": DETECTORS, **LOSSES[loss]}
    data = "cifar100_features"
    runs = [
        trained("hac_ood:vectors", data, data_file(data), options | {"seed": seed})
        for seed in SEEDS
    ]
    aurocs = {name: auroc(runs, name) for name in DETECTORS}
    return {"loss": loss, "accuracy": figure(runs, "accuracy"), **aurocs}


if __name__ == "__main__":
    on_each_loss = [on_trained(loss) for loss in LOSSES]
    report(
        "Every detector, side by side",
        "## On ready-made embeddings",
        READY_MADE,
        *(part for data in FILES for part in (f"### {data}", on_ready_made(data))),
        "## On trained features",
        TRAINED,
        on_each_loss,
    )
