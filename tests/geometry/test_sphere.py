import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hyperspace_jax.geometry import sphere
from tests.helpers import assert_close, assert_finite, assert_highest_precision


@pytest.mark.parametrize("radians", [1e-4, 0.01, 1.0, np.pi - 0.01, np.pi - 1e-4])
def test_angle_is_accurate_near_zero_and_pi(radians):
    turned = 7 * np.array([np.cos(radians), np.sin(radians), 0], np.float32)
    assert abs(jax.jit(sphere.angle)(jnp.array([1.0, 0, 0]), turned) - radians) < 1e-6


@pytest.mark.parametrize(("factor", "expected"), [(1, 0), (-1, np.pi), (0, np.pi / 2)])
def test_angle_has_a_finite_gradient_where_arccos_has_none(factor, expected):
    x = jnp.array([1.0, 2.0, 3.0])
    value, gradients = jax.value_and_grad(sphere.angle, (0, 1))(x, factor * x)
    assert value == pytest.approx(expected, abs=1e-6)
    assert_finite(gradients)


@pytest.mark.parametrize("size", [0, 1e-30, 1e-19, 1e-12, 1e-6])
def test_vanishing_vectors_give_finite_values_and_gradients(size):
    x = jnp.full(3, size, jnp.float32)
    assert_finite(jax.value_and_grad(lambda x: sphere.normalize(x)[0] + sphere.angle(x, x))(x))


def test_pairwise_cosine_matches_scipy_at_the_highest_precision():
    x, y = np.random.default_rng(0).normal(size=(2, 9, 5)).astype(np.float32)
    assert_close(sphere.pairwise_cosine(x, y), 1 - cdist(x, y, "cosine"))
    assert_highest_precision(sphere.pairwise_cosine, x, y)


def test_triangle_of_sides_3_4_5():
    theta, phi, resultant = sphere.triangle(jnp.array([0.0, 3.0]), jnp.array([4.0, 0.0]))
    assert_close([theta, phi, resultant], [np.pi / 2, np.arctan2(3, 4), 5])


@pytest.mark.parametrize("dim", [2, 3, 64])
def test_the_triangle_law_gives_the_resultant(dim):
    random = np.random.default_rng(dim)
    x, proxy = random.normal(size=(2, 200, dim)) * random.uniform(0.1, 100, (2, 200, 1))
    theta, phi, resultant = jax.vmap(sphere.triangle)(x, proxy)
    length, radius = np.linalg.norm([x, proxy], axis=-1)
    assert_close(radius * np.cos(phi) + length * np.cos(np.pi - theta - phi), resultant)
    assert_close(resultant, np.linalg.norm(x - proxy, axis=1))
