"""Flat, ℓ2-CPCC and HypStructure on two data sets, and the tree terms on other base losses."""

import itertools

from kept_runs import SEEDS, figure
from reporting import ROOT, data_file, report

import hyperspace_jax as hx

METHOD = """
The `hypstructure:vectors` recipe with each data set's shipped tree. Results are on the test
examples, as mean ± standard deviation over 3 seeds. Every run, the flat ones too, is evaluated in a
ball whose curvature follows its norms by the same rule. `leaves` counts the classes alone, with no
inner node. ℓ2-CPCC gets the same weight as HypCPCC.
"""
OTHERS = """
The same recipe with `--config.loss.name`, which gives each loss its own defaults. For DistArc those
are the paper's radii of 10 to 100, which cost this small network much accuracy.
"""
TREES = {"clinc150": "clinc150", "cifar100_features": "cifar100"}
FIGURES = (
    "accuracy",
    "coarse_accuracy",
    "cpcc/poincare",
    "cpcc/poincare/leaves",
    "cpcc/euclidean",
    "delta_rel/poincare",
    "delta_rel/euclidean",
    "spectrum_gap/depth_1",
)


def row(data: str, loss: str, terms: str) -> dict[str, str]:
    config = hx.get_config("hypstructure:vectors", {"loss.name": loss, "evaluation.probes": False})
    weight = config.tree_loss.cpcc_weight
    config.tree_loss.name = terms
    if terms != "none":
        config.tree_loss.cpcc_weight = weight
    workdir = ROOT / "runs" / "hypstructure" / data / f"{loss}+{terms}"
    hx.sweep(config, workdir, seeds=SEEDS, data=data_file(data), tree=TREES[data])
    runs = [hx.load_run(workdir / "base" / f"seed={seed}") for seed in SEEDS]
    figures = {name: figure(runs, name) for name in FIGURES}
    return {"loss": loss, "tree_loss": terms, **figures}


if __name__ == "__main__":
    parts: list = []
    for data in TREES:
        terms = ("none", "l2_cpcc", "hypstructure")
        parts += [f"## {data}", [row(data, "normface", name) for name in terms]]
    others = itertools.product(("cross_entropy", "distarc"), ("none", "hypstructure"))
    parts += ["## Other base losses on clinc150", OTHERS, [row("clinc150", *o) for o in others]]
    report("HypStructure beside its baselines", METHOD, *parts)
