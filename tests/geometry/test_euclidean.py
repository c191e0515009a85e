import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hyperspace_jax.geometry import euclidean
from tests.helpers import assert_close, assert_finite, assert_highest_precision, numeric_gradient


def points(count, dim, seed=0):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype(np.float32)


def test_norm_has_value_and_gradient_zero_at_zero():
    value, gradient = jax.value_and_grad(euclidean.norm)(jnp.zeros(3))
    assert value == 0
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.uint8])
def test_narrow_types_are_computed_in_float32(dtype):
    length = euclidean.distance(jnp.zeros(2, dtype), jnp.array([192, 144], dtype))
    assert length.dtype == jnp.float32
    assert length == 240


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("dim", [1, 7, 512])
def test_pairwise_distance_matches_scipy(dim, scale):
    x, y = scale * points(20, dim), scale * points(30, dim, seed=1)
    assert_close(jax.jit(euclidean.pairwise_distance)(x, y), cdist(x, y), 1e-6)


def test_pairwise_distance_keeps_float64():
    x = points(5, 3).astype(float) + 1e-10
    with jax.enable_x64():
        assert_close(euclidean.pairwise_distance(x, x), cdist(x, x), 1e-14)


@pytest.mark.parametrize("dim", [3, 128, 1024])
@pytest.mark.backend
def test_close_points_far_from_the_origin_keep_their_distance(dim):
    x = 100 * points(50, dim)
    y = x + 0.1 * points(50, dim, seed=1)
    distances = jax.jit(euclidean.pairwise_distance)(x, y)
    np.testing.assert_allclose(distances, cdist(x, y), rtol=5e-4)


@pytest.mark.backend
def test_equal_points_are_exactly_zero_apart_with_a_finite_gradient():
    x = 37 * points(40, 300) + 5
    np.testing.assert_array_equal(np.diag(jax.jit(euclidean.pairwise_distance)(x, x)), 0)
    assert_finite(jax.grad(lambda x: euclidean.pairwise_distance(x, x).sum())(x))


def test_pairwise_gradient_matches_finite_differences():
    x, y, weights = points(4, 3), points(5, 3, seed=1), points(4, 5, seed=2)
    gradients = jax.grad(lambda *xy: (weights * euclidean.pairwise_distance(*xy)).sum(), (0, 1))
    by_x, by_y = gradients(x, y)
    assert_close(by_x, numeric_gradient(lambda x: (weights * cdist(x, y)).sum(), x.astype(float)))
    assert_close(by_y, numeric_gradient(lambda y: (weights * cdist(x, y)).sum(), y.astype(float)))


def test_a_nan_point_spoils_only_its_own_distances():
    x = points(4, 3)
    x[0, 0] = np.nan
    distances = euclidean.pairwise_distance(x, x[1:])
    assert np.isnan(distances[0]).all()
    assert_close(distances[1:], cdist(x[1:], x[1:]))


def test_pairwise_distance_works_under_vmap():
    x = points(12, 4).reshape(2, 6, 4)
    assert_close(jax.vmap(euclidean.pairwise_distance)(x, x), [cdist(part, part) for part in x])


def test_mismatched_widths_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 4\)"):
        euclidean.pairwise_distance(points(2, 3), points(2, 4))


def test_products_ask_for_the_highest_precision():
    total = jax.value_and_grad(lambda x: euclidean.pairwise_distance(x, x).sum())
    assert_highest_precision(total, points(4, 3))
