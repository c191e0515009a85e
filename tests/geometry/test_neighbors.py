import functools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hyperspace_jax as hx
from hyperspace_jax.geometry import neighbors
from tests.geometry.exact import ball_distances
from tests.helpers import assert_close, on_a_small_device

pytestmark = [pytest.mark.slow, pytest.mark.backend]
BY_PRODUCT = ["euclidean", "cosine", "inner_product"]
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("metric", BY_PRODUCT)
@pytest.mark.parametrize(("queries", "stored", "k"), [(13, 9, 9), (70, 30_001, 5), (9000, 50, 1)])
def test_neighbours_match_a_full_sort_of_scipys_distances(metric, queries, stored, k):
    x, y = RANDOM.normal(size=(queries, 6)), RANDOM.normal(size=(stored, 6))
    full = -x @ y.T if metric == "inner_product" else cdist(x, y, metric)
    found = neighbors.nearest(x, y, k=k, metric=metric)
    assert_close(found.distances, np.sort(full)[:, :k])
    assert_close(np.take_along_axis(full, found.indices, axis=1), found.distances)
    assert all(len(set(row)) == k for row in found.indices)


@pytest.mark.parametrize("metric", BY_PRODUCT)
def test_a_traced_search_in_many_blocks_finds_the_same_neighbours(metric):
    x, y = RANDOM.normal(size=(2101, 6)), jax.numpy.asarray(RANDOM.normal(size=(101, 6)))
    expected = neighbors.nearest(x, y, k=4, metric=metric)
    x[-1, 0] = np.nan
    with on_a_small_device():
        found = jax.jit(lambda x: neighbors.nearest(x, y, k=4, metric=metric))(x)
    assert isinstance(found.indices, jax.Array) and np.isnan(found.distances[-1]).all()
    np.testing.assert_array_equal(found.indices[:-1], expected.indices[:-1])
    assert_close(found.distances[:-1], expected.distances[:-1])


@pytest.mark.parametrize("metric", ["euclidean", "poincare"])
def test_a_traced_search_never_holds_a_value_per_query_and_stored_point(metric):
    points = jax.ShapeDtypeStruct((200_000, 64), "float32")
    search = jax.jit(lambda points: neighbors.nearest(points, k=10, metric=metric))
    compiled = search.lower(points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.05 * 4 * 200_000**2


def test_a_large_common_offset_does_not_blur_close_points():
    points = np.float32(1000 + 0.01 * RANDOM.normal(size=(300, 8)))
    expected = np.sort(cdist(points, points))[:, 1:4]
    assert_close(neighbors.nearest(points, k=3).distances, expected)


def test_a_point_passes_over_its_own_index_and_not_its_duplicate():
    found = neighbors.nearest([[1, 0], [1, 0], [0, 1], [0, 1]], k=1)
    assert found.indices.ravel().tolist() == [1, 0, 3, 2]
    assert not found.distances.any()


def test_no_queries_give_no_neighbours():
    assert neighbors.nearest(np.zeros((0, 2)), np.eye(2), k=2).indices.shape == (0, 2)


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        (np.ones((1, 3)), 6, "k is 6.* 3 points"),
        (np.ones((1, 2)), 1, "2 columns and the stored points 3"),
        ([[0, 0, 0], [0, np.nan, 0]], 1, "row 1"),
        (jax.numpy.array([[0, 0, 0], [0, np.inf, 0]]), 1, "row 1"),
        (np.ones(3), 1, r"shape \(3,\)"),
    ],
)
def test_bad_searches_are_refused(queries, k, message):
    with pytest.raises(hx.UserError, match=message):
        neighbors.nearest(queries, np.eye(3), k=k)


def hard_tangents(kind):
    random = np.random.default_rng(1)
    rows = random.normal(size=(400, 8)) / 8**0.5
    centres = np.repeat(rows[:4], 100, axis=0)  # Each has far more copies than there are spares.
    return np.float32(
        {
            "small": 1e-3 * rows,
            "large": 80 * rows,
            "mixed": rows * np.r_[0, 0, 10 ** random.uniform(-3, 2, 398)][:, None],
            "near duplicates": centres + 1e-6 * rows,
            "far near duplicates": 30 * (centres + 1e-6 * rows),
            "tight classes": 5 * (centres + 1e-4 * rows),
            "duplicates": 30 * centres,
        }[kind]
    )


@jax.jit
def in_the_ball(queries, points, c):
    with on_a_small_device(2**21):
        return neighbors.nearest(queries, points, k=5, metric="poincare", c=c)


@pytest.mark.parametrize(
    "kind",
    [
        "small",
        "large",
        "mixed",
        "near duplicates",
        "far near duplicates",
        "tight classes",
        "duplicates",
    ],
)
def test_poincare_neighbours_match_a_brute_force_in_long_doubles(kind):
    points = hard_tangents(kind)
    whole = ball_distances(points, points, 0.7)
    others = whole + np.diag(np.full(len(points), np.inf))
    for found, full in (
        (neighbors.nearest(points, k=5, metric="poincare", c=0.7), others),
        (in_the_ball(points, points, 0.7), whole),
    ):
        indices = np.asarray(found.indices)
        np.testing.assert_allclose(found.distances, np.sort(full)[:, :5], rtol=3e-5)
        np.testing.assert_allclose(np.take_along_axis(full, indices, 1), found.distances, rtol=3e-5)
        assert all(len(set(row)) == 5 for row in indices)


def test_a_traced_poincare_query_that_is_not_finite_spoils_only_its_own_row():
    points = hard_tangents("far near duplicates")
    queries = np.where(np.arange(len(points))[:, None] == 3, np.nan, points)
    found, expected = (in_the_ball(each, points, 0.7).distances for each in (queries, points))
    assert np.isnan(found[3]).all()
    np.testing.assert_array_equal(np.delete(found, 3, 0), np.delete(expected, 3, 0))


def test_the_knn_probe_votes_by_the_poincare_distance():
    train, test = 2 * RANDOM.normal(size=(2, 60, 3))
    labels = RANDOM.integers(0, 3, 60)
    truth = labels[ball_distances(test, train, 2.0).argmin(axis=1)]
    accuracy = functools.partial(hx.metrics.knn_accuracy, train, labels, test, truth, k=1)
    assert accuracy(metric="poincare", c=2) == 1 > accuracy(metric="poincare", c=1e-3)
    assert accuracy(metric="sphere") == accuracy(metric="cosine") < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"c": 1.0}, 'c has no effect with the metric "euclidean"'),
        ({"metric": "poincare", "c": -1}, "c is -1, but must be one number above 0"),
        ({"metric": "poincare", "c": np.nan}, "c is nan"),
        ({"metric": "poincare", "c": [1, 2]}, "one number"),
        ({"metric": "hyperbolic"}, "metric is 'hyperbolic'.*poincare"),
    ],
)
def test_a_bad_metric_or_curvature_is_refused(options, message):
    with pytest.raises(hx.UserError, match=message):
        neighbors.nearest(np.eye(3), k=1, **options)
