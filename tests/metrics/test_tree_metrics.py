import itertools

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

import hyperspace_jax as hx
from hyperspace_jax import metrics
from tests.helpers import assert_close, blobs, reference

RANDOM = np.random.default_rng(0)


def test_coarse_accuracy_at_every_depth_of_an_uneven_tree():
    paths = ["animal/bird/jay", "animal/bird/owl", "animal/cat", "stone", "water"]
    tree = hx.LabelTree.from_paths(paths, ["jay", "owl", "cat", "stone", "water"])
    truth, predicted = [0, 0, 0, 3, 3], [0, 1, 2, 3, 4]
    scores = [metrics.coarse_accuracy(predicted, truth, tree, depth=d) for d in (0, 1, 2, 3, 9)]
    assert scores == [1, 0.8, 0.6, 0.4, 0.4]
    assert metrics.coarse_accuracy(predicted, truth, tree) == 0.6
    with pytest.raises(hx.UserError, match="labels, row 1: -1"):
        metrics.coarse_accuracy([0, 0], [0, -1], tree)


def test_numbers_that_could_be_names_or_indices_are_refused():
    tree = hx.LabelTree.from_paths(["a/1", "a/2", "b/3"], [1, 2, 3])
    assert metrics.coarse_accuracy(["1"], ["2"], tree) == 1
    with pytest.raises(hx.UserError, match="names or indices"):
        metrics.coarse_accuracy([1], [2], tree)
    with pytest.raises(hx.UserError, match="text and the other numbers"):
        metrics.knn_accuracy(np.eye(2), [0, 1], np.eye(2), ["0", "1"], k=1)


def test_cpcc_matches_the_authors_code_and_takes_class_names():
    data = reference("hierarchy")
    tree = hx.LabelTree.from_edges(data["edges"], data["class_names"])
    names = data["class_names"][data["labels"]]
    for metric, loss in (("poincare", "hyp_cpcc"), ("euclidean", "l2_cpcc")):
        found = metrics.cpcc(data["embeddings"], names, tree, metric=metric, c=1.0)
        assert_close(found, 1 - data[loss])


def test_delta_rel_is_zero_on_a_tree_and_one_on_a_square():
    graph = np.zeros((60, 60))
    for node in range(1, 60):
        graph[node, RANDOM.integers(node)] = RANDOM.uniform(1, 3)
    on_tree = metrics.delta_rel(shortest_path(graph, directed=False), metric="precomputed")
    assert on_tree == pytest.approx((0, 0), abs=1e-6)
    square = [[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]]
    assert metrics.delta_rel(square, metric="precomputed") == (1, 0)
    assert metrics.delta_rel(np.ones((5, 2)), metric="euclidean") == (0, 0)


def test_delta_rel_matches_the_four_point_condition():
    points = RANDOM.normal(size=(9, 3))
    d, base = cdist(points, points), np.random.RandomState(0).permutation(9)[0]
    sums = [
        sorted([d[base, i] + d[j, k], d[base, j] + d[i, k], d[base, k] + d[i, j]])
        for i, j, k in itertools.combinations(range(9), 3)
    ]
    expected = max(top - second for _, second, top in sums) / d.max()
    assert_close(metrics.delta_rel(points, metric="euclidean", samples=1)[0], expected)
    nearly_flat = metrics.delta_rel(points, metric="poincare", c=1e-8, samples=1)[0]
    assert_close(nearly_flat, expected, 1e-4)


def test_the_spectrum_of_a_block_matrix_has_the_theorems_eigenvalues():
    # 3 groups of 2 classes of 4 examples, whose inner products are 0.8, 0.5 and 0.1.
    ones = [np.kron(np.eye(24 // size), np.ones((size, size))) for size in (1, 4, 8, 24)]
    z = np.linalg.cholesky(np.tensordot([0.2, 0.3, 0.4, 0.1], ones, 1))
    eigenvalues = metrics.spectrum(z)
    assert_close(eigenvalues, np.repeat([7.0, 4.6, 1.4, 0.2], [1, 2, 3, 18]))
    tree = hx.LabelTree.from_edges([(f"group {j // 2}", j) for j in range(6)], range(6))
    gaps = metrics.spectrum_gaps(eigenvalues, tree)
    assert gaps == {1: (3, pytest.approx(4.6 / 1.4, 1e-5)), 2: (6, pytest.approx(7, 1e-5))}


def test_the_knn_probe_matches_scikit_learn():
    x, y = RANDOM.normal(size=(300, 4)), RANDOM.choice(["a", "b"], 300)
    expected = (
        KNeighborsClassifier(5, metric="cosine").fit(x[:200], y[:200]).score(x[200:], y[200:])
    )
    assert metrics.knn_accuracy(x[:200], y[:200], x[200:], y[200:], k=5) == expected


def test_duplicates_with_other_labels_give_a_knn_accuracy_of_zero():
    assert metrics.knn_accuracy([[1, 0], [1, 0], [0, 1], [0, 1]], list("abab"), k=1) == 0


@pytest.mark.parametrize("labels", [("cat", "dog"), (1, 5, 9)])
@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_the_linear_probe_separates_blobs_of_any_scale_and_offset(labels, scale):
    data = blobs(labels)
    x, test = (scale * (data[name] + 50) for name in ("x_train", "x_test"))
    assert metrics.linear_probe_accuracy(x, data["y_train"], test, data["y_test"]) == 1
