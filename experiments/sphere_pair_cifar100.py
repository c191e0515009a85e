"""SpherePair beside its baselines on CIFAR-100's 20 groups, and the simplex that it predicts."""

import numpy as np
import result_files
import sphere_pair_baselines as baselines
from kept_runs import SEEDS, figure, trained
from reporting import report

import hyperspace_jax as hx
from hyperspace_jax.data import sources
from hyperspace_jax.evaluation import summary

METHOD = """
`cifar100_features` in its 20 groups, with 10,000 pairs and K given. The network and the steps are
those of [sphere_pair_baselines.md](sphere_pair_baselines.md), and each method keeps the options
that it chose there on Fashion-MNIST. Test metrics, as mean ± standard deviation over 3 seeds.
"""
SIMPLEX = """
The `digits` recipe at the bound for 10 clusters: D = 9 and ω = π / arccos(−1/9). The angles are
between the mean test embeddings of two classes, in degrees, over 3 seeds.
"""
GROUPS = {"data.group_by": "cifar100", "clusters.count": 20}


def row(loss: str) -> dict[str, str]:
    heading = "Fashion-MNIST, 10,000 balanced pairs, one seed"
    named = result_files.cell("sphere_pair_baselines", heading, loss, "options")
    options = next(trial for trial in baselines.trials(loss) if baselines.described(trial) == named)
    runs = [baselines.run("cifar100_features", loss, 10_000, options | GROUPS, s) for s in SEEDS]
    figures = {name: figure(runs, name) for name in ("cluster_accuracy", "nmi", "ari")}
    return {"method": loss, **figures}


def simplex_row() -> dict[str, str]:
    data, omega, angles = sources.read_source("digits"), hx.clustering.omega_bound(10), []
    options = {"model.embedding_dim": 9, "loss.omega": omega, "clusters.count": 10}
    for seed in SEEDS:
        run = trained("sphere_pair:digits", "digits", None, options | {"seed": seed})
        embeddings = run.embed(data["x_test"])
        means = np.stack([embeddings[data["y_test"] == digit].mean(axis=0) for digit in range(10)])
        first, second = np.triu_indices(10, 1)
        angles.append(np.degrees(hx.geometry.sphere.angle(means[first], means[second])))
    found = {
        name: summary.show(name, pick(angles, axis=1).tolist())
        for name, pick in {"least": np.min, "mean": np.mean, "greatest": np.max}.items()
    }
    return {"data": "digits", "a simplex's": f"{180 / omega:.3f}", **found}


if __name__ == "__main__":
    table = [row(loss) for loss in baselines.OWN_OPTIONS]
    report("SpherePair on CIFAR-100", METHOD, table, "## The simplex", SIMPLEX, [simplex_row()])
