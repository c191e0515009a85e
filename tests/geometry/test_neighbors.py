import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hyperspace_jax as hx
from hyperspace_jax.geometry import neighbors
from tests.helpers import assert_close, on_a_small_device

pytestmark = pytest.mark.backend
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("metric", neighbors.METRICS)
@pytest.mark.parametrize(("queries", "stored", "k"), [(13, 9, 9), (70, 30_001, 5), (9000, 50, 1)])
def test_neighbours_match_a_full_sort_of_scipys_distances(metric, queries, stored, k):
    x, y = RANDOM.normal(size=(queries, 6)), RANDOM.normal(size=(stored, 6))
    full = -x @ y.T if metric == "inner_product" else cdist(x, y, metric)
    found = neighbors.nearest(x, y, k=k, metric=metric)
    assert_close(found.distances, np.sort(full)[:, :k])
    assert_close(np.take_along_axis(full, found.indices, axis=1), found.distances)
    assert all(len(set(row)) == k for row in found.indices)


@pytest.mark.parametrize("metric", neighbors.METRICS)
def test_a_traced_search_in_many_blocks_finds_the_same_neighbours(metric):
    x, y = RANDOM.normal(size=(2101, 6)), jax.numpy.asarray(RANDOM.normal(size=(101, 6)))
    expected = neighbors.nearest(x, y, k=4, metric=metric)
    x[-1, 0] = np.nan
    with on_a_small_device():
        found = jax.jit(lambda x: neighbors.nearest(x, y, k=4, metric=metric))(x)
    assert isinstance(found.indices, jax.Array) and np.isnan(found.distances[-1]).all()
    np.testing.assert_array_equal(found.indices[:-1], expected.indices[:-1])
    assert_close(found.distances[:-1], expected.distances[:-1])


def test_a_traced_search_never_holds_a_value_per_query_and_stored_point():
    points = jax.ShapeDtypeStruct((200_000, 64), "float32")
    compiled = jax.jit(lambda points: neighbors.nearest(points, k=10)).lower(points).compile()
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
