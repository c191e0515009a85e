"""SpherePair's accuracy, its inference of K, wrong pairs, and uneven clusters."""

import functools

import numpy as np
from kept_runs import SEEDS, figure, trained
from reporting import data_file, report
from sklearn.cluster import KMeans

import hyperspace_jax as hx
from hyperspace_jax.config import options
from hyperspace_jax.data import sources
from hyperspace_jax.evaluation import summary
from hyperspace_jax.jobs import loading
from hyperspace_jax.trees import layout

METHOD = """
Results are on the test examples, as mean ± standard deviation over seeds 0 to 2. A seed draws the
pairs and the weights. The recipes and the rule for K were chosen on validation examples. Nothing
stops a run early. The last column is k-means on the raw inputs, given K.
"""
COUNTS = """
K as inferred with seeds 0 to 4, at three values of ρ. The rule, and the default of 0.05, were fixed
beforehand, on separate runs. A dash is a curve with no clear knee. `found` is the run's own
answer, where a star marks a K that the pairs chose.
"""
UNEVEN = """
The training and test examples of CLINC150's 10 domains are thinned, so that each domain keeps from
100% down to 10% of its examples in equal ratios. The run gets the examples and 3,000 pairs, 300 of
which it holds out. It gets no labels and no K.
"""
FIGURES = ("cluster_accuracy", "nmi", "ari")
COUNT_SEEDS = range(5)
SHARES = (0.03, 0.05, 0.1)


@functools.lru_cache(maxsize=1)
def load(name: str) -> dict[str, np.ndarray]:
    if name.startswith("digits"):
        data, classes = sources.read_source("digits"), int(name.removeprefix("digits") or 10)
        return {key: rows[data[f"y{key[1:]}"] < classes] for key, rows in data.items()}
    stored = np.load(data_file(name))
    data = {key: stored[key] for key in ("x_train", "y_train", "x_test", "y_test")}
    if tree := {"cifar100_features": "cifar100", "clinc150": "clinc150"}.get(name):
        groups = layout.groups_at(hx.LabelTree.load(tree, stored["class_names"].tolist()), 1)
        group_of = np.unique(groups, return_inverse=True)[1]
        data |= {key: group_of[data[key]] for key in ("y_train", "y_test")}
    return data


def runs_of(
    name: str, recipe: str, pairs: int, seeds: range | tuple, **more: object
) -> list[hx.Run]:
    chosen = {"pairs.count": pairs, **more}
    return [
        trained(f"sphere_pair:{recipe}", name, load(name), {**chosen, "seed": seed})
        for seed in seeds
    ]


def evaluated(clusterings: list[np.ndarray], labels: np.ndarray) -> dict[str, str]:
    return {
        name: summary.show(
            name, [getattr(hx.metrics, name)(found, labels) for found in clusterings]
        )
        for name in FIGURES
    }


def plain_kmeans(data: dict[str, np.ndarray]) -> list[np.ndarray]:
    train, test = (
        data[key].reshape(len(data[key]), -1).astype("float32") for key in ("x_train", "x_test")
    )
    count = len(np.unique(data["y_train"]))
    return [KMeans(count, n_init=3, random_state=seed).fit(train).predict(test) for seed in SEEDS]


def accuracy_row(name: str, recipe: str, pairs: int, count: int | None, **more: object) -> dict:
    runs = runs_of(
        name, recipe, pairs, SEEDS, **more, **({"clusters.count": count} if count else {})
    )
    wrong = f", {more['pairs.flip_fraction']:.0%} wrong" if more else ""
    return {
        "data": name,
        "recipe": recipe,
        "pairs": f"{pairs:,}{wrong}",
        "K": f"{count}, given" if count else counts(runs),
        **{name: figure(runs, name) for name in FIGURES},
        "k-means": baseline(name),
    }


@functools.cache
def baseline(name: str) -> str:
    return evaluated(plain_kmeans(load(name)), load(name)["y_test"])["cluster_accuracy"]


def counts(runs: list[hx.Run]) -> str:
    return ", ".join(
        f"{r.results['num_clusters']}{'*' * (not r.results['clear_knee'])}" for r in runs
    )


def count_row(name: str, recipe: str, pairs: int) -> dict:
    runs, knees = runs_of(name, recipe, pairs, COUNT_SEEDS), {share: [] for share in SHARES}
    for run in runs:
        _, dataset = loading.load(options.checked(run.config), load(name))
        embeddings, used = run.embed(dataset.train.inputs), dataset.pairs.train
        for share in SHARES:
            estimate = hx.clustering.infer_count(
                embeddings, used.rows[~used.linked], tail_fraction=share
            )
            knees[share].append(str(estimate.count or "–"))
    return {
        "data": name,
        "pairs": f"{pairs:,}",
        "true K": len(np.unique(load(name)["y_train"])),
        "found": counts(runs),
        **{f"ρ = {share}": ", ".join(found) for share, found in knees.items()},
    }


def uneven_rows() -> list[dict]:
    whole, random, data = load("clinc150"), np.random.RandomState(0), {}
    shares = random.permutation(np.geomspace(1, 0.1, 10))
    for split in ("train", "test"):
        kept = random.uniform(size=len(whole[f"y_{split}"])) < shares[whole[f"y_{split}"]]
        data |= {f"{part}_{split}": whole[f"{part}_{split}"][kept] for part in "xy"}
    runs = [
        trained(
            "sphere_pair:vectors",
            "clinc150_uneven",
            {"x_train": data["x_train"]},
            {"seed": seed},
            pairs=hx.clustering.sample_pairs(data["y_train"], 3000, seed=seed),
        )
        for seed in SEEDS
    ]
    ours = evaluated([run.predict(data["x_test"]) for run in runs], data["y_test"])
    return [
        {"method": "SpherePair", "K": counts(runs), **ours},
        {"method": "k-means", "K": "10, given", **evaluated(plain_kmeans(data), data["y_test"])},
    ]


def timing() -> str:
    (run,) = runs_of("fashion_mnist", "images", 10_000, (0,), **{"clusters.count": 10})
    start, end = ((run.workdir / name).stat().st_mtime for name in ("run.json", "results.json"))
    return f"The first `images` run took {(end - start) / 60:.1f} minutes, compiling included."


ACCURACY = [
    lambda: accuracy_row("digits", "digits", 5000, None),
    lambda: accuracy_row("digits", "digits", 5000, None, **{"pairs.flip_fraction": 0.05}),
    lambda: accuracy_row("mnist", "vectors", 10_000, None),
    lambda: accuracy_row("fashion_mnist", "vectors", 10_000, None),
    lambda: accuracy_row("fashion_mnist", "images", 10_000, 10),
    lambda: accuracy_row("cifar100_features", "vectors", 10_000, 20),
]
COUNTED = [
    *((name, "digits", 5000) for name in ("digits", "digits4", "digits7")),
    *((name, "vectors", 10_000) for name in ("mnist", "fashion_mnist")),
]

if __name__ == "__main__":
    report(
        "SpherePair",
        *("## Accuracy", METHOD, [row() for row in ACCURACY], timing()),
        *("## The number of clusters", COUNTS, [count_row(*case) for case in COUNTED]),
        *("## Uneven clusters, with K unknown", UNEVEN, uneven_rows()),
    )
