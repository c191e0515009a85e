import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import hyperspace_jax as hx
from tests.geometry.exact import ball_distances
from tests.helpers import on_a_small_device, reference

retrieval = hx.metrics.retrieval


@pytest.fixture(params=["cpu", "gpu"])
def either_sort(request, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: request.param)  # It chooses who sorts.
    with on_a_small_device(2**19):
        yield


def by_definition(distances, same):
    """A query at a time, from its row of distances and of whether each example is a match."""
    each = []
    for row, is_match in zip(distances, same, strict=True):
        if count := is_match.sum():
            hits = is_match[np.argsort(row)]
            precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
            each.append(
                {f"recall@{k}": hits[:k].any() for k in (1, 5, 10)}
                | {"map@r": (precisions * hits)[:count].mean(), "r_precision": hits[:count].mean()}
                | {"map": average_precision_score(is_match, -row), "mrr": 1 / (hits.argmax() + 1)}
            )
    means = {name: np.mean([query[name] for query in each]) for name in each[0]}
    return means | {"queries_without_match": len(same) - len(each)}


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "poincare"])
@pytest.mark.backend
def test_retrieval_matches_its_definition_and_scikit_learn(metric, either_sort):
    random = np.random.default_rng(0)
    labels = np.r_[9, random.integers(0, 4, 49)]  # The first row is alone, and so no query.
    rows = np.float32(random.normal(size=(50, 3)) + labels[:, None] % 2)
    options = {"metric": metric} | ({"c": 30.0} if metric == "poincare" else {})
    full = ball_distances(rows, rows, 30.0) if metric == "poincare" else cdist(rows, rows, metric)
    same, others = labels[:, None] == labels, ~np.eye(50, dtype=bool)

    expected = by_definition(full[others].reshape(50, 49), same[others].reshape(50, 49))
    assert retrieval(rows, labels, **options) == pytest.approx(expected)
    found = retrieval(rows[:20], labels[:20], gallery=(rows[20:], labels[20:]), **options)
    assert found == pytest.approx(by_definition(full[:20, 20:], same[:20, 20:]))
    assert found["queries_without_match"] == 1


def test_a_gallery_gives_pytorch_metric_learnings_values():
    given = reference("pairs")
    gallery = given["memory"], given["memory_labels"]
    found = retrieval(given["embeddings"], given["labels"], gallery=gallery, metric="sphere")
    for name in ("recall@1", "r_precision", "map", "map@r", "mrr"):
        assert found[name] == pytest.approx(given[f"retrieval_{name}"])


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "poincare"])
def test_ties_give_the_same_metrics_in_any_row_order(metric):
    random = np.random.default_rng(0)
    rows, labels = random.integers(-1, 2, (50, 3)), random.integers(0, 3, 50)
    order = random.permutation(50)
    expected = pytest.approx(retrieval(rows, labels, metric=metric), rel=1e-12)
    assert retrieval(rows[order], labels[order], metric=metric) == expected


def test_a_collapsed_embedding_finds_its_matches_last(either_sort):
    found = retrieval(np.ones((6, 2)), list("aaabbb"), ks=[1])
    assert (found["recall@1"], found["map"]) == (0, pytest.approx((1 / 4 + 2 / 5) / 2))


@pytest.mark.parametrize(
    ("labels", "gallery_labels"),
    [
        (["b", "c", "z"], pd.Series(["a", "b", "c"])),
        (["b", "c", "z"], [b"a", b"b", b"c"]),
        ([1.0, 2.0, 2.5], [0, 1, 2]),
        (np.array([1, 2, 3]) + 2**60, np.arange(3, dtype=np.uint64) + 2**60),
    ],
)
def test_labels_are_matched_by_value(labels, gallery_labels):
    found = retrieval(2 * np.eye(3)[[1, 2, 0]], labels, gallery=(np.eye(3), gallery_labels))
    assert (found["map"], found["queries_without_match"]) == (1, 1)


def test_a_sample_of_queries_still_counts_all_that_have_no_match():
    found = retrieval(np.eye(3), [0, 7, 8], gallery=(np.eye(3), [1, 0, 2]), most_queries=1)
    assert (found["mrr"], found["queries_without_match"]) == (1 / 3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gallery": np.eye(3)}, r"gallery=\(embeddings, labels\)"),
        ({"gallery": (np.eye(3), [0, 1])}, "gallery has 3 examples"),
        ({"gallery": (np.eye(2), [0, 1])}, "3 columns and gallery 2"),
        ({"gallery": (np.eye(3), list("001"))}, "one is text and the other numbers"),
        ({"gallery": (np.eye(3), [0, np.nan, 1])}, "gallery's labels, row 1.*missing"),
        ({"gallery": (np.eye(3), [0, 1, pd.NA])}, "gallery's labels, row 2.*missing"),
        ({"gallery": (np.eye(3), [5, 6, 7])}, "no example of any query's class"),
        ({"c": 1.0}, 'c has no effect with the metric "cosine"'),
        ({"metric": "inner_product"}, "cosine, euclidean, poincare"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(hx.UserError, match=message):
        retrieval(np.eye(3), [0, 0, 1], **options)
