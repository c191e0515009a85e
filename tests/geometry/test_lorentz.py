import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.geometry import lorentz, poincare
from tests.geometry.exact import Hyperboloid
from tests.helpers import (
    assert_close,
    assert_finite,
    assert_highest_precision,
    numeric_gradient,
    reference,
)

C = 0.7
SPACE = Hyperboloid(C)
expmap0, logmap0, expmap, logmap, transport, distance, pairwise = (
    jax.jit(functools.partial(getattr(lorentz, name), c=C))
    for name in [
        "expmap0",
        "logmap0",
        "expmap",
        "logmap",
        "transport",
        "distance",
        "pairwise_distance",
    ]
)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(120):
        yield


def vectors(seed, radius=1.0):
    """Tangent vectors at the origin, all with √c |v| = radius."""
    rows = np.random.default_rng(seed).normal(size=(12, 8))
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True) * radius / C**0.5)


def two_points(radius, kind):
    u, other = vectors(0, radius), vectors(1, radius)
    ends = {
        "far": (u, other),
        "close": (u, u + 1e-5 * other),
        "near": (u, u + 2e-3 * other),
        "on a ray": (u, 0.999 * u),
        "inwards": (u, vectors(1, 0.1)),
        "outwards": (vectors(1, 0.1), u),
    }
    return [np.asarray(expmap0(each)) for each in ends[kind]]


def exactly(function, x, *others):
    """A row at a time. Each of `others` is points, or a pair of "tangent" and vectors at x."""
    results = []
    for row, start in enumerate(map(SPACE.point, x)):
        rest = [
            SPACE.tangent(start, each[1][row])
            if isinstance(each, tuple)
            else SPACE.point(each[row])
            for each in others
        ]
        results.append(function(start, *rest))
    return results


def tangents_at(x, length=1.0):
    origin, moved = SPACE.point(np.zeros(9)), np.pad(vectors(2, length), [(0, 0), (1, 0)])
    rows = zip(map(SPACE.point, x), map(SPACE.exact, moved), strict=True)
    return np.float32([SPACE.transport(origin, *row) for row in rows])


def assert_same_tangents(x, found, expected):
    """To four digits in the hyperboloid's metric, which is stricter than in coordinates."""
    for point, vector, exact in zip(map(SPACE.point, x), np.asarray(found), expected, strict=True):
        assert SPACE.length(SPACE.tangent(point, vector) - exact) <= 1e-4 * SPACE.length(exact)
    assert_close(found, expected, 1e-4)


@pytest.mark.backend
def test_the_map_and_distances_match_geoopt():
    given = reference("hyperbolic")
    u, v = given["u"], given["v"]
    assert given["curvature"] == C
    assert_close(expmap0(u), given["lorentz_expmap0_u"])
    for distances in (
        distance(expmap0(u), expmap0(v)),
        pairwise(expmap0(u), expmap0(v)).diagonal(),
        jax.jit(lorentz.distance_from_tangents)(u, v, C),
    ):
        assert_close(distances, given["lorentz_distance"])


@pytest.mark.parametrize("radius", [1e-6, 0.02, 1, 10, 39.9])
def test_the_maps_at_the_origin_keep_five_digits(radius):
    v = vectors(0, radius)
    expected = np.float64([SPACE.expmap0(row) for row in v])
    np.testing.assert_allclose(expmap0(v), expected, rtol=1e-5)
    np.testing.assert_allclose(logmap0(np.float32(expected)), v, rtol=1e-5)


@pytest.mark.parametrize("radius", [1e-3, 0.88, 3, 10, 20, 39])  # The formula changes at 0.88.
@pytest.mark.backend
def test_distances_of_near_and_far_points_match_mpmath(radius):
    for kind in ["far", "near", "inwards", "outwards"] + ["close", "on a ray"] * (radius <= 10):
        x, y = two_points(radius, kind)
        expected = np.float64(exactly(SPACE.distance, x, y))
        np.testing.assert_allclose(distance(x, y), expected, rtol=1e-4, err_msg=kind)
        if kind not in ("close", "on a ray"):
            np.testing.assert_allclose(pairwise(x, y).diagonal(), expected, rtol=1e-4, err_msg=kind)
        assert not distance(x, x).any() and not pairwise(x, x).diagonal().any()


@pytest.mark.parametrize("radius", [1e-3, 0.88, 3, 6.9])
@pytest.mark.parametrize("kind", ["far", "close", "on a ray", "inwards", "outwards"])
def test_the_logarithm_and_transport_match_mpmath(radius, kind):
    x, y = two_points(radius, kind)
    v = tangents_at(x)
    assert_same_tangents(x, logmap(x, y), exactly(SPACE.logmap, x, y))
    assert_same_tangents(y, transport(x, y, v), exactly(SPACE.transport, x, y, ("tangent", v)))


@pytest.mark.parametrize(("radius", "length"), [(0.01, 7.9), (1, 1e-3), (4, 4), (7, 1)])
def test_the_exponential_matches_mpmath(radius, length):
    x = np.asarray(expmap0(vectors(0, radius)))
    homewards = np.asarray(logmap(x, expmap0(0 * vectors(0)))) * (length / radius)
    for v in (tangents_at(x, length), homewards):
        expected = exactly(SPACE.expmap, x, ("tangent", v))
        found = map(SPACE.point, np.asarray(expmap(x, v)))
        assert max(map(SPACE.distance, found, expected)) < 1e-3 / C**0.5


def test_the_maps_undo_each_other_and_transport_is_an_isometry():
    x, y, z = (expmap0(vectors(seed, 1.2)) for seed in range(3))
    inner = jax.jit(lorentz.inner)
    v, w = logmap(x, y), logmap(x, z)
    assert_close(inner(x, x), np.full(12, -1 / C))
    assert_close(expmap(x, v), y)
    assert_close(np.sqrt(inner(v, v)), distance(x, y))
    assert_close(transport(x, y, v), -logmap(y, x))
    assert_close(transport(y, x, transport(x, y, w)), w)
    assert_close(inner(transport(x, y, v), transport(x, y, w)), inner(v, w))
    assert np.abs(inner(y, transport(x, y, w))).max() < 1e-5
    assert_close(lorentz.project(x.at[:, 0].set(9), C), x)


def test_the_ball_and_the_hyperboloid_agree():
    @jax.jit
    def both(u, v):
        x, y = expmap0(u), expmap0(v)
        p, q = lorentz.to_poincare(x, C), lorentz.to_poincare(y, C)
        return [
            (p, poincare.expmap0(u / 2, C)),
            (lorentz.from_poincare(p, C), x),
            (poincare.distance(p, q, C), distance(x, y)),
        ]

    for found, expected in both(vectors(0, 3), vectors(1, 0.5)):
        assert_close(found, expected)


def test_the_midpoint_is_the_weighted_sum_scaled_onto_the_hyperboloid():
    x, weights = np.asarray(expmap0(vectors(0, 12) + vectors(1, 0.1)[0])), np.arange(12)
    total = sum(SPACE.point(row) * int(weight) for row, weight in zip(x, weights, strict=True))
    expected = total / (SPACE.root * SPACE.length(total))
    assert_close(jax.jit(lorentz.midpoint)(x, weights, C), expected, 1e-4)


def everything(u, v, c):
    x, y = lorentz.expmap0(jnp.stack([u, v]), c)
    step = lorentz.logmap(x, y, c)
    parts = [lorentz.distance(x, y, c), lorentz.transport(y, x, jnp.ones_like(y), c)]
    parts += [lorentz.logmap0(lorentz.expmap(x, step / 2, c), c)]
    parts += [lorentz.from_poincare(lorentz.to_poincare(x, c), c)]
    return sum(jnp.sum(part) for part in parts)


value_and_gradients = jax.jit(jax.value_and_grad(everything, (0, 1, 2)))


def test_gradients_match_finite_differences_in_float64():
    u, v = vectors(0)[:4, :2] * np.float32([[0], [1], [5], [5]]), 3 * vectors(1)[:4, :2]
    v[3] = 1.5 * u[3]
    with jax.enable_x64():
        value, given = jax.jit(everything), (np.float64(u), np.float64(v), np.array(C))
        assert value(*given).dtype == np.float64
        expected = [
            numeric_gradient(lambda x, at=at: value(*given[:at], x, *given[at + 1 :]), given[at])
            for at in range(3)
        ]
    for found, exact in zip(value_and_gradients(u, v, C)[1], expected, strict=True):
        assert_close(found, exact, 1e-4)


def test_zero_vectors_equal_points_and_long_vectors_give_finite_gradients():
    for size, sign, c in itertools.product(
        (0, 1e-20, 1e-10, 1, 15, 30, 1e3), (1, 0, -1), (0.01, 2)
    ):
        u = np.float32([[size, 0], [0, 0], [size, size], [0, -size]])
        assert_finite(value_and_gradients(u, sign * u, float(c)))


def test_vmap_and_pmap_give_the_same_distances():
    x, y = two_points(3, "far")
    count = min(jax.local_device_count(), 4)  # It divides the 12 points.
    mapped = jax.pmap(jax.vmap(distance))(*(each.reshape(count, -1, 9) for each in (x, y)))
    assert_close(mapped.ravel(), distance(x, y))


def test_products_ask_for_the_highest_precision():
    assert_highest_precision(lorentz.pairwise_distance, *two_points(1, "far"))


def test_a_vector_without_its_time_is_refused():
    with pytest.raises(hx.UserError, match=r"v has shape \(2,\).*time first"):
        lorentz.expmap(np.ones(3), np.ones(2))
