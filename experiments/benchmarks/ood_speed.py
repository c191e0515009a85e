"""Hypercones and kNN beside faiss's exact search. Needs the `benchmarks` extra."""

import argparse
import sys

import faiss
import numpy as np
from timing import ROOT, data_file, report, seconds, spread

import hyperspace_jax as hx
from hyperspace_jax.ood.hypercones import OUTSIDE

sys.path.append(str(ROOT))
from tests.ood.definition import hypercone_scores, unit

METHOD = """
`cifar100_features`: 50,000 stored rows of 512 columns in 100 classes, and the 10,000 test rows as
queries. faiss {version} (`IndexFlatL2`) finds 50 neighbours among the unit rows, as `knn` does. All
take turns; figures are the median of {rounds} warm rounds, with their range. A first call includes
compilation; the later `hac` rows reuse the first one's.

The last column counts the queries whose score is within 1e-4 of the expected one: faiss's for
`knn`, and for `hac` the plain definition's, which tries every cone in float64. A query can differ
when it, or a training row, lies within float32's rounding of a cone's edge.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    data = np.load(data_file("cifar100_features"))
    x, y, queries = data["x_train"], data["y_train"], data["x_test"]
    index, unit_queries = faiss.IndexFlatL2(x.shape[1]), unit(queries)
    index.add(unit(x))

    names = ("hac(k=60)", "hac(k=20)", "hac(k=5)", "hac", "knn")
    times = {name: {"fit": [], "score": []} for name in names}
    theirs, fitted = [], {}
    for _ in range(rounds + 1):
        theirs.append(seconds(lambda: index.search(unit_queries, 50)))
        for name, taken in times.items():
            taken["fit"].append(seconds(lambda n=name: fitted.update({n: hx.ood.fit(n, x, y)})))
            taken["score"].append(seconds(lambda n=name: fitted[n].score(queries)))

    rows = [{"detector": "faiss", "fit, s": "", "score, s": spread(theirs[1:], ".2f")}]
    for name, taken in times.items():
        if name == "knn":
            expected = np.sqrt(index.search(unit_queries, 50)[0][:, -1])
        else:
            by_class = zip(np.unique(y), fitted[name]._scorer.ks, strict=True)
            each = [hypercone_scores(x[y == j], y[y == j], queries, k)[0] for j, k in by_class]
            expected = np.minimum(np.min(each, axis=0), OUTSIDE)
        agreeing = np.isclose(fitted[name].score(queries), expected, rtol=1e-4).sum()
        rows.append(
            {
                "detector": name,
                "fit, s": spread(taken["fit"][1:], ".2f"),
                "score, s": spread(taken["score"][1:], ".2f"),
                "speed over faiss": spread(np.divide(theirs, taken["score"])[1:], ".2f"),
                "first fit and score, s": f"{taken['fit'][0]:.2f}, {taken['score'][0]:.2f}",
                "same score": f"{agreeing:,}",
            }
        )
    method = METHOD.format(rounds=rounds, version=faiss.__version__)
    report("Detectors beside faiss", method, rows)


if __name__ == "__main__":
    main()
