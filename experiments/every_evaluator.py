"""Every loss, with and without the tree terms, under every evaluator. Its runs take 15 GB."""

# ruff: noqa: E501 (a table's row cannot be wrapped)

import statistics

import losses
from kept_runs import QUIET, SEEDS
from reporting import ROOT, data_file, report
from trials import OWN

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary
from hyperspace_jax.io import files
from hyperspace_jax.workflows.sweeps import sweep_tables

METHOD = """
Test metrics, as mean ± standard deviation over 3 seeds. Every run trains the MLP of
[losses.md](losses.md) to 128 dimensions, for 8 epochs on `cifar100_features` and 16 on `clinc150`.
Each loss keeps the trial that it chose there on CIFAR-100's validation examples; nothing is tuned
for CLINC150, or for the tree terms. "Tree" adds HypStructure's terms at α = 3, on the shipped tree,
in the nearly flat ball of the default `tree.typical_norm`.

`ece/scaled` is after temperature scaling. The clusters are k-means' on the directions of the test
embeddings, given K. AUROC is in %, as the mean over the OOD sets. The embeddings are signed,
which ReAct, ASH and SCALE are not made for.
"""
ADVICE = """
## What to pick

This is our reading of the tables above: two data sets, both of frozen features, and one small
network. Take it as a first choice, and check it on your own validation examples.

| Job | Pick | Why |
|---|---|---|
| One embedding for everything | `cosface` or `arcface`, with the tree terms | At or near the top in accuracy, clustering and detection on both sets. Scale its temperature |
| Accuracy, with no tree | `large_margin_softmax` or `cosface` | Each leads on one set, by about a point over cross-entropy |
| Probabilities | `cross_entropy` or `center`, with temperature scaling | Among the lowest ECE on both. Unscaled, the margin losses and `virtual_softmax` can be far off |
| Distances that follow a tree | The tree terms, at a large batch | They raise the CPCC of every loss, and more at [batch 1,024](hypstructure.md). They cost `sphereface2` and `virtual_softmax` accuracy |
| Clustering by k-means | `cosface` or `arcface` | They lead on both. `orthogonal_projection` with no tree is far behind |
| Flagging OOD inputs | `energy`, `react` or `gen`, with the tree terms | The tree terms help these most on the softmax losses. With no tree, train with `arcface` or `virtual_softmax` |
| The same, with no classifier head | `knn` | The steadiest across losses. `hac` is faster; [ood.md](ood.md) compares the two |

Avoid `ash` and `residual` on such embeddings: they are often no better than chance.
"""
DETECTORS = (  # ood.py has the others.
    *("msp", "max_logit", "energy", "react", "ash", "scale", "gen", "gradnorm", "kl_matching"),
    *("she", "mahalanobis", "ssd", "residual", "vim", "knn", "nnguide"),
)
DATA = {"cifar100_features": ("cifar100", 8), "clinc150": ("clinc150", 16)}
EVALUATORS = {"ood.detectors": DETECTORS, "evaluation.kmeans": True}
TERMS = {"no": {}, "yes": {"tree_loss.name": "hypstructure", "tree_loss.cpcc_weight": 3.0}}
FIGURES = (
    *("accuracy", "ece", "ece/scaled", "coarse_accuracy", "cpcc/poincare", "cpcc/euclidean"),
    *("delta_rel/poincare", "cluster_accuracy", "nmi"),
)
CASES = [(loss, terms) for loss in OWN for terms in TERMS]


def results_on(name: str) -> list[list[dict[str, float]]]:
    """By case and seed."""
    (tree, epochs), workdir = DATA[name], ROOT / "runs" / "every_evaluator" / name
    options = QUIET | losses.NETWORK | EVALUATORS | {"epochs": epochs}
    config = hx.get_config("virtual_softmax:vectors", options)
    cases = {f"{loss}, {terms}": losses.chosen(loss) | TERMS[terms] for loss, terms in CASES}
    hx.sweep(config, workdir, cases=cases, seeds=SEEDS, data=data_file(name), tree=tree)
    runs = sweep_tables.stored(workdir)["runs"]
    found = [files.read_json(workdir / run / "results.json") for run in runs]
    return [found[at : at + len(SEEDS)] for at in range(0, len(found), len(SEEDS))]


def auroc(runs: list[dict[str, float]], detector: str) -> str:
    names = [n for n in runs[0] if n.startswith(f"ood/{detector}/") and n.endswith("/auroc")]
    means = [100 * statistics.fmean(run[name] for name in names) for run in runs]
    return f"{statistics.fmean(means):.1f} ± {statistics.stdev(means):.1f}"


def tables(name: str) -> list:
    results = results_on(name)

    def table(columns, shown) -> list[dict[str, str]]:
        return [
            {"loss": loss, "tree": terms} | {column: shown(runs, column) for column in columns}
            for (loss, terms), runs in zip(CASES, results, strict=True)
        ]

    figures = table(FIGURES, lambda runs, column: summary.show(column, [r[column] for r in runs]))
    parts = [table(part, auroc) for part in (DETECTORS[:6], DETECTORS[6:])]
    return [f"## {name}", figures, f"### AUROC on {name}", *parts]


if __name__ == "__main__":
    parts = [part for name in DATA for part in tables(name)]
    report("Every loss under every evaluator", METHOD, *parts, ADVICE)
