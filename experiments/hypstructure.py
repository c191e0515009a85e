"""Flat, ℓ2-CPCC and HypStructure on two data sets, and the tree terms on other base losses."""

import itertools

import numpy as np
from kept_runs import QUIET, SEEDS, auroc, figure
from reporting import ROOT, data_file, report

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary

METHOD = """
The `hypstructure:vectors` recipe with each data set's shipped tree. Its curvature and weight were
chosen on CIFAR-100's validation examples, by `experiments/sweeps/hypstructure_tuning.toml`. Results
are on the test examples, as mean ± standard deviation over 3 seeds. ℓ2-CPCC gets the same weight as
HypCPCC. `leaves` counts the classes alone, with no inner node. `knn` and `ssd` are AUROCs in %, as
means over the OOD sets.

δ_rel falls as points move out in the ball, so every run, the flat ones too, is measured at the same
two radii. For `delta_rel/poincare`, √c |v| has the root mean square 2.5, as in training. For "at
the authors' radius" it is 3.106, and longer embeddings are clipped to that.
"""
OTHERS = """
The same recipe with `--config.loss.name`, which gives each loss its own defaults. CIDER gets two
views, by `augment.noise=0.3`.
"""
TREES = {"clinc150": "clinc150", "cifar100_features": "cifar100"}
FIGURES = (
    "accuracy",
    "coarse_accuracy",
    "cpcc/poincare",
    "cpcc/poincare/leaves",
    "cpcc/euclidean",
    "spectrum_gap/depth_1",
    "delta_rel/euclidean",
    "delta_rel/poincare",
)
DETECTORS = ("knn", "ssd")
AUTHORS_RADIUS = 3.106


def at_the_authors_radius(embeddings: np.ndarray) -> float:
    c = float(hx.geometry.poincare.curvature_for(embeddings, AUTHORS_RADIUS))
    longest = AUTHORS_RADIUS / c**0.5
    return hx.metrics.delta_rel(embeddings, metric="poincare", c=c, max_norm=longest)[0]


def row(data: str, loss: str, terms: str) -> dict[str, str]:
    options = {"loss.name": loss, "evaluation.probes": False, "ood.detectors": DETECTORS}
    options |= {"augment.noise": 0.3} if loss == "cider" else {}
    config = hx.get_config("hypstructure:vectors", QUIET | options)
    weight = config.tree_loss.cpcc_weight
    config.tree_loss.name = terms
    if terms != "none":
        config.tree_loss.cpcc_weight = weight
    workdir = ROOT / "runs" / "hypstructure" / data / f"{loss}+{terms}"
    hx.sweep(config, workdir, seeds=SEEDS, data=data_file(data), tree=TREES[data])
    runs = [hx.load_run(workdir / "base" / f"seed={seed}") for seed in SEEDS]
    test = np.load(data_file(data))["x_test"]
    deltas = [at_the_authors_radius(run.embed(test)) for run in runs]
    print(data, loss, terms, flush=True)
    return {
        "loss": loss,
        "tree_loss": terms,
        **{name: figure(runs, name) for name in FIGURES},
        "at the authors' radius": summary.show("delta_rel", deltas),
        **{name: auroc(runs, name) for name in DETECTORS},
    }


if __name__ == "__main__":
    parts: list = []
    for data in TREES:
        terms = ("none", "l2_cpcc", "hypstructure")
        parts += [f"## {data}", [row(data, "normface", name) for name in terms]]
    others = itertools.product(("cross_entropy", "cider"), ("none", "hypstructure"))
    parts += ["## Other base losses on clinc150", OTHERS, [row("clinc150", *o) for o in others]]
    report("HypStructure beside its baselines", METHOD, *parts)
