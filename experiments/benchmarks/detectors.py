"""Detectors on `cifar100_features`, beside pytorch-ood and faiss."""

import sys
from functools import cache, partial

import numpy as np
from benchmarks.timing import Benchmark, Work, torch_beside_jax
from benchmarks.training import their_linear
from reporting import ROOT

import hyperspace_jax as hx
from hyperspace_jax.data import named
from hyperspace_jax.ood.hypercones import OUTSIDE

sys.path.append(str(ROOT))
from tests.ood.definition import hypercone_scores, unit

SIZES, UNIT = (5000, 50_000), "stored points"
BASELINES = (  # Those that the published timing covers.
    *("msp", "max_logit", "energy", "react", "ash", "scale", "gen", "gradnorm", "kl_matching"),
    *("she", "mahalanobis", "ssd", "residual", "vim", "knn", "nnguide"),
)
ONLY_OURS = ("ssd", "residual")


@cache
def features(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with np.load(named.path_of("cifar100_features")) as data:
        x, y, queries = data["x_train"][:rows].copy(), data["y_train"][:rows], data["x_test"]
    # The file's values are rounded to 8 bits, and ASH may break the ties among them either way.
    return x, y, queries * np.random.default_rng(0).uniform(0.99, 1.01, queries.shape).astype("f")


def head_for(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Picks the nearest class mean. It needs no solver, so every process gets the same one."""
    means = np.stack([x[y == label].mean(axis=0) for label in np.unique(y)])
    # Gentle enough that no probability falls below 1e-7, where the peer's GEN clips.
    scale = 1 / np.mean(np.sum((means - means.mean(axis=0)) ** 2, axis=1))
    return scale * means, -scale * np.sum(means**2, axis=1) / 2


def our_baselines(rows: int) -> Work:
    x, y, queries = features(rows)
    head = head_for(x, y)

    def work():
        scores = {name: hx.ood.fit(name, x, y, head=head).score(queries) for name in BASELINES}
        return {name: found for name, found in scores.items() if name not in ONLY_OURS}

    return work


def their_baselines(rows: int) -> Work:
    torch = torch_beside_jax()
    from pytorch_ood import detector as their

    x, y, queries = map(torch.tensor, features(rows))
    y, head = y.long(), their_linear(*head_for(*features(rows)[:2]))
    classes, (maps, query_maps) = head.out_features, (a[..., None, None] for a in (x, queries))

    def on_maps(kind, **options):
        return kind(None, lambda maps: head(maps.flatten(1)), **options)

    def on_features(detector):
        return detector.fit_features(x, y).predict_features(queries)

    @torch.no_grad()
    def work():
        react = on_maps(their.ReAct).fit_feature_maps(maps, y)
        ash = on_maps(their.ASH, variant="ash-b", percentile=0.9)
        templates = their.KLMatching(None).fit_logits(head(x))
        # Three differ from ours by a constant factor, which is taken out.
        return {
            "msp": their.MaxSoftmax(head).predict(queries),
            "max_logit": their.MaxLogit(head).predict(queries),
            "energy": their.EnergyBased(head).predict(queries),
            "react": react.predict_feature_maps(query_maps),
            "ash": ash.predict_feature_maps(query_maps),
            "scale": on_maps(their.SCALE, percentile=0.85).predict_feature_maps(query_maps),
            "gen": their.GEN(head).predict(queries) * classes,
            "gradnorm": their.GradNorm(head, lambda n: n == "weight").predict(queries) * classes,
            "kl_matching": templates.predict_logits(head(queries)),
            "she": on_features(their.SHE(None, head)),
            "mahalanobis": on_features(their.Mahalanobis(None)) * 2 * rows,
            "vim": on_features(their.ViM(None, x.shape[1] // 2, head.weight, head.bias)),
            "knn": on_features(their.KNN(None, k=50)),
            "nnguide": on_features(their.NNGuide(None, head, k=100)),
        }

    return work


def scoring(name: str, rows: int, most_queries: int | None = None) -> Work:
    x, y, queries = features(rows)
    return partial(hx.ood.fit(name, x, y).score, queries[:most_queries])


def fitting(rows: int) -> Work:
    x, y, _ = features(rows)
    return lambda: hx.ood.fit("hac(k=60)", x, y).dim


def with_faiss(rows: int, most_queries: int | None = None) -> Work:
    import faiss

    x, _, queries = features(rows)
    index, queries = faiss.IndexFlatL2(x.shape[1]), unit(queries[:most_queries])
    index.add(unit(x))
    return lambda: np.sqrt(index.search(queries, 50)[0][:, -1])


def faiss_as_yardstick(rows: int) -> Work:
    search = with_faiss(rows)

    def work() -> None:  # It has no output that could be compared.
        search()

    return work


def by_definition(name: str, rows: int) -> np.ndarray:
    x, y, queries = features(rows)
    scorer = hx.ood.fit(name, x, y)._scorer
    x, queries = (unit(x), unit(queries)) if scorer.normalize else (x, queries)
    by_class = zip(np.unique(y), scorer.ks, strict=True)
    each = [hypercone_scores(x[y == j], y[y == j], queries, k)[0] for j, k in by_class]
    return np.minimum(np.min(each, axis=0), OUTSIDE)


def hypercones(name: str, sizes: tuple[int, ...], targets: dict[int, float]) -> Benchmark:
    return Benchmark(
        title=f"Scoring with {name}",
        method="faiss does kNN's search. The error is from the plain definition, which tries "
        "every cone in float64.",
        ours=partial(scoring, name),
        peers={"faiss": faiss_as_yardstick},
        unit=UNIT,
        sizes=sizes,
        targets=targets,
        tolerance=1e-4,
        exact=partial(by_definition, name),
    )


BENCHMARKS = {
    "baselines": Benchmark(
        title="The 16 OOD baselines",
        method="Each is fitted to `cifar100_features` (512 columns), and scores its 10,000 test "
        "examples. pytorch-ood lacks `ssd` and `residual`, which still count in our time. The "
        "other 14 scores are compared.",
        ours=our_baselines,
        peers={"pytorch-ood": their_baselines},
        unit=UNIT,
        sizes=SIZES,
        targets={50_000: 2},
        tolerance=1e-2,
    ),
    "knn": Benchmark(
        title="Scoring with knn",
        method="The same examples. faiss's `IndexFlatL2` finds the 50 nearest unit vectors too.",
        ours=partial(scoring, "knn"),
        peers={"faiss": with_faiss},
        unit=UNIT,
        sizes=SIZES,
        targets={50_000: 0.85},
        tolerance=1e-4,
    ),
    "knn_plain": Benchmark(
        title="Scoring with knn, as users run it",
        method="The same with 3,000 queries, and with no allocator settings on either side.",
        ours=partial(scoring, "knn", most_queries=3000),
        peers={"faiss": partial(with_faiss, most_queries=3000)},
        unit=UNIT,
        sizes=SIZES[1:],
        targets={50_000: 1},
        tolerance=1e-4,
        keeps_freed_memory=False,
    ),
    "hac_fit": Benchmark(
        title="Fitting hac(k=60)",
        method="The yardstick is faiss's search for `knn`.",
        ours=fitting,
        peers={"faiss": with_faiss},
        unit=UNIT,
        sizes=SIZES,
        targets={50_000: 1},
        tolerance=None,
    ),
    "hac_60": hypercones("hac(k=60)", SIZES, {50_000: 10}),
    "hac_20": hypercones("hac(k=20)", SIZES[1:], {}),
    "hac_5": hypercones("hac(k=5)", SIZES[1:], {}),
    "hac": hypercones("hac", SIZES[1:], {}),
}
