import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from hyperspace_jax.geometry import poincare, sphere
from tests.geometry.exact import Hyperboloid
from tests.helpers import (
    assert_close,
    assert_finite,
    assert_highest_precision,
    numeric_gradient,
    reference,
)

pytestmark = pytest.mark.slow

REFERENCE = reference("poincare")
CURVATURES = [0.1, 1.0, 2.0]
paired = jax.jit(poincare.distance_from_tangents)
pairwise = jax.jit(poincare.pairwise_distance_from_tangents)
transport = jax.jit(poincare.transport)
midpoint = jax.jit(poincare.midpoint_from_tangents)


def tangents(seed, count=40, dim=5, norm=1.0):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype("f") * (norm / dim**0.5)


def lifted(v):
    """The point of the hyperboloid, in as many digits as mpmath is set to."""
    v = mpmath.matrix(v.tolist())
    return mpmath.cosh(2 * mpmath.norm(v)), mpmath.sinh(2 * mpmath.norm(v)) * v / mpmath.norm(v)


@mpmath.workdps(400)
def exact_distance(u, v):
    (s, x), (t, y) = lifted(u), lifted(v)
    return float(mpmath.acosh(s * t - mpmath.fdot(x, y)))


@mpmath.workdps(400)
def exact_midpoint(rows, weights):
    points = [(w * t, w * x) for (t, x), w in zip(map(lifted, rows), weights.tolist(), strict=True)]
    klein = sum((x for _, x in points[1:]), points[0][1]) / sum(t for t, _ in points)
    length = mpmath.norm(klein)
    return np.array([float(k * mpmath.atanh(length) / length / 2) for k in klein])


@pytest.mark.parametrize("at", range(3))
@pytest.mark.backend
def test_maps_addition_and_distances_match_geoopt(at):
    u, v, c = REFERENCE["u"], REFERENCE["v"], float(REFERENCE["curvatures"][at])
    x, y = REFERENCE["expmap0_u"][at], REFERENCE["expmap0_v"][at]
    assert_close(poincare.expmap0(u, c), x)
    assert_close(poincare.logmap0(y, c), v)
    assert_close(poincare.mobius_add(x, y, c), REFERENCE["mobius_add"][at])
    for distances in (
        poincare.distance(x, y, c),
        poincare.pairwise_distance(x, y, c).diagonal(),
        paired(u, v, c),
        pairwise(u, v, c).diagonal(),
    ):
        assert_close(distances, REFERENCE["distance"][at])


@pytest.mark.backend
def test_each_far_distance_is_right_to_four_digits_in_float32():
    u, v, expected = REFERENCE["far_u"], REFERENCE["far_v"], REFERENCE["far_distance"]
    np.testing.assert_allclose(paired(u, v), expected, rtol=1e-5)
    np.testing.assert_allclose(pairwise(u, v).diagonal(), expected, rtol=1e-4)


@pytest.mark.parametrize("dim", [2, 16, 1024])
@pytest.mark.parametrize("norm", [0.01, 1, 3, 10, 100])
def test_directions_a_thousandth_of_a_radian_apart_keep_four_digits(dim, norm):
    planes = np.linalg.qr(np.random.default_rng(dim).normal(size=(8, dim, 2)))[0]
    u, v = (np.float32(norm * planes @ [np.cos(t), np.sin(t)]) for t in (0, 1e-3))
    expected = [exact_distance(*pair) for pair in zip(u, v, strict=True)]
    np.testing.assert_allclose(paired(u, v), expected, rtol=1e-5)
    np.testing.assert_allclose(pairwise(u, v).diagonal(), expected, rtol=1e-4)


@pytest.mark.parametrize("angle", [0.005, 0.03, 1])  # Only the first needs the finer grid.
@pytest.mark.backend
def test_all_pairs_keep_five_digits_between_any_two_lengths(angle):
    lengths = np.array([1e-9, 1e-4, 0.3, 4, 10, 11, 60, 300])[:, None]
    plane = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 2)))[0]
    u, v = (np.float32(lengths * (plane @ [np.cos(t), np.sin(t)])) for t in (0, angle))
    expected = [[exact_distance(a, b) for b in v] for a in u]
    np.testing.assert_allclose(pairwise(u, v), expected, rtol=3e-5)


@pytest.mark.parametrize("norm", [1, 10, 20, 300])
def test_small_gradients_of_all_pairs_do_not_underflow(norm):
    u, v = tangents(0, norm=norm), tangents(1, norm=norm)
    expected = jax.grad(lambda u: paired(u[:, None], v).sum())(u)
    assert_close(1e12 * jax.grad(lambda u: 1e-12 * pairwise(u, v).sum())(u), expected, 1e-4)


@pytest.mark.parametrize("norm", [0, 1e-3, 3, 1000])
def test_a_point_is_exactly_zero_from_itself_and_a_ray_is_straight(norm):
    u = tangents(0, dim=64, norm=norm)
    assert not pairwise(u, u).diagonal().any() and not paired(u, u).any()
    assert not pairwise(u[:3], u).diagonal().any()
    along = 2 * 0.7 * np.linalg.norm(u, axis=1)
    assert_close(paired(u, 0.3 * u), along)
    assert_close(pairwise(u, 0.3 * u).diagonal(), along)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("norm", [0.1, 2, 50])
def test_the_metric_axioms_hold(c, norm):
    u = tangents(1, norm=norm)
    d = np.asarray(pairwise(u, u, c))
    assert (d + np.eye(len(u)) > 0).all()
    assert_close(d, d.T)
    assert_close(d, paired(u[:, None], u, c))
    assert (d[:, None, :] <= (d[:, :, None] + d[None]) * (1 + 1e-5)).all()


@pytest.mark.parametrize("c", CURVATURES)
def test_the_maps_undo_each_other_and_translation_keeps_distances(c):
    u, v, w = (tangents(seed, norm=0.6 / c**0.5) for seed in range(3))
    x, y, z = (poincare.expmap0(t, c) for t in (u, v, w))
    assert_close(poincare.logmap0(x, c), u)
    assert_close(poincare.from_klein(poincare.to_klein(x, c), c), x)
    assert_close(poincare.expmap(x, poincare.logmap(x, y, c), c), y, 1e-4)
    assert_close(poincare.mobius_add(-x, poincare.mobius_add(x, y, c), c), y, 1e-4)
    moved = (poincare.mobius_add(z, point, c) for point in (x, y))
    assert_close(poincare.distance(*moved, c), poincare.distance(x, y, c), 1e-4)
    speed = 2 / (1 - c * np.sum(x**2, axis=1)) * np.linalg.norm(poincare.logmap(x, y, c), axis=1)
    assert_close(speed, poincare.distance(x, y, c), 1e-4)


@pytest.mark.parametrize("c", CURVATURES)
def test_the_midpoint_is_the_lorentz_weighted_mean_in_klein_coordinates(c):
    x, weights = poincare.expmap0(tangents(2), c), np.linspace(0, 2, 40)
    klein = np.asarray(poincare.to_klein(x, c), float)
    gamma = weights / np.sqrt(1 - c * np.sum(klein**2, axis=1))
    expected = poincare.from_klein(gamma @ klein / gamma.sum(), c)
    assert_close(poincare.einstein_midpoint(x, weights, c), expected, 1e-4)


@pytest.mark.parametrize("norm", [0.01, 1, 8, 30, 100])
@pytest.mark.parametrize("scatter", [1, 1e-3])
@pytest.mark.parametrize("count", [1, 2, 20])
def test_midpoints_of_single_close_and_scattered_points_match_mpmath(norm, scatter, count):
    v = tangents(3, 1, norm=norm) + tangents(4, count, norm=norm * scatter)
    weights = np.linspace(1, 3, count, dtype="f")
    assert_close(midpoint(v, weights), exact_midpoint(v, weights), 1e-4)


@pytest.mark.parametrize("norm", [1, 10, 1000])
def test_the_midpoint_of_many_copies_is_that_point(norm):
    v = tangents(5, 1, norm=norm)
    assert_close(midpoint(np.repeat(v, 500, axis=0)), v[0])


@pytest.mark.parametrize("norm", [0.5, 30])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, v: paired(u, v, 0.7),
        lambda u, v: pairwise(u, v, 0.7),
        lambda u, v: midpoint(u, v[:, 0] ** 2, 0.7),
        lambda u, v: midpoint(u[:1]),
    ],
)
def test_gradients_match_finite_differences(function, norm):
    u, v = tangents(6, 4, 3, norm), tangents(7, 4, 3, norm)
    with jax.enable_x64():
        assert function(u.astype(float), v).dtype == np.float64
        expected = numeric_gradient(lambda x: function(x, v).sum(), u.astype(float))
    assert_close(jax.grad(lambda x: function(x, v).sum())(u), expected, 1e-4)


def test_the_origin_and_the_far_edge_give_finite_values_and_gradients():
    def everything(v, c):
        x = poincare.expmap0(v, c)
        parts = [poincare.logmap0(x, c), poincare.einstein_midpoint(x, c=c), midpoint(v, None, c)]
        parts += [poincare.from_klein(poincare.to_klein(x, c), c), poincare.project(v, c)]
        for f in (poincare.distance, poincare.pairwise_distance, poincare.mobius_add):
            parts += [f(x, x, c), f(x, 0 * x, c), f(x, -x, c)]
        parts += [f(v, other, c) for f in (paired, pairwise) for other in (v, 0 * v, -v)]
        return sum(part.sum() for part in parts)

    value_and_gradient = jax.jit(jax.value_and_grad(everything))
    for size, c in itertools.product((0.0, 1e-20, 1e-10, 1000.0), CURVATURES):
        v = jnp.array([[size, 0], [0, 0], [size, 0], [0, -size]])
        assert_finite(value_and_gradient(v, c))
        assert (c * np.sum(np.asarray(poincare.expmap0(v, c), float) ** 2, axis=1) < 1).all()


def test_the_map_at_the_origin_has_the_identity_for_its_jacobian():
    assert_close(jax.jacobian(poincare.expmap0)(jnp.zeros(3)), np.eye(3))


def test_projection_moves_only_points_past_the_margin():
    projected = poincare.project(np.array([[3.0, 4.0], [0.1, 0.0]]), 4.0, margin=0.004)
    assert_close(projected, [[0.6 * 0.498, 0.8 * 0.498], [0.1, 0]])


def test_a_negative_curvature_argument_is_refused():
    with pytest.raises(ValueError, match="above 0"):
        poincare.expmap0(np.ones(2), -1.0)


def test_products_ask_for_the_highest_precision():
    for function in (poincare.pairwise_distance, poincare.pairwise_distance_from_tangents):
        assert_highest_precision(function, tangents(0), tangents(1))


def test_the_chosen_curvature_gives_the_typical_norm():
    v = tangents(0, norm=30)
    c = float(poincare.curvature_for(v, typical_norm=1.5))
    assert np.sqrt(np.mean(c * np.sum(v**2, axis=1))) == pytest.approx(1.5)
    assert_finite(jax.value_and_grad(poincare.curvature_for)(0 * v))
    with pytest.raises(ValueError, match="typical_norm is -1"):
        poincare.curvature_for(v, -1)


@pytest.mark.backend
def test_transport_matches_geoopt():
    given = reference("hyperbolic")
    u, v, c = given["u"], given["v"], float(given["curvature"])
    x, y = poincare.expmap0(u, c), poincare.expmap0(v, c)
    assert_close(transport(x, y, v, c), given["transport"])


@pytest.mark.parametrize("norm", [0.01, 1, 3.5])
@pytest.mark.parametrize("apart", [1e-5, 1e-2, 10])
def test_transport_keeps_four_digits_and_lengths(norm, apart):
    c, u, v = 0.7, tangents(0, 12, 8), tangents(2, 12, 8)
    ends = np.stack([u, u + apart * tangents(1, 12, 8)])
    x, y = np.asarray(poincare.expmap0(sphere.normalize(ends) * norm / c**0.5, c))
    with mpmath.workdps(60):
        expected = [Hyperboloid(c).ball_transport(*each) for each in zip(x, y, v, strict=True)]
    moved = transport(x, y, v, c)
    assert_close(moved, expected, 1e-4)
    assert_close(transport(y, x, moved, c), v, 1e-4)
    lengths = [
        np.linalg.norm(w, axis=1) / (1 - c * np.sum(p**2, 1)) for p, w in ((x, v), (y, moved))
    ]
    assert_close(*lengths, 2e-4)


def test_transport_has_finite_gradients_at_the_origin_the_edge_and_equal_points():
    x = np.float32([[0, 0], [0.5, 0], [1, 0]])
    gradients = jax.jit(jax.grad(lambda *given: transport(*given).sum(), (0, 1, 2, 3)))
    for y in (x, -x, 0 * x):
        assert_finite(gradients(x, y, np.ones_like(x), 1.0))


@jax.jit
def slopes_in_c(u, v, c):
    return jax.jacrev(lambda c: jnp.stack([paired(u, v, c), pairwise(u, v, c).diagonal()]))(c)


@pytest.mark.parametrize("norm", [0.05, 1, 12, 100])
@pytest.mark.parametrize("c", [1e-4, 0.7])
def test_gradients_with_respect_to_the_curvature_match_mpmath(norm, c):
    u, other = (tangents(seed, 4, norm=norm / c**0.5) for seed in (0, 1))
    v = np.stack([other[0], u[1] + 3e-3 * other[1], u[2] / 2, u[3]])  # Far, close, a ray, equal.

    def exact(c):
        space = Hyperboloid(c)
        ends = [map(space.expmap0, 2 * each) for each in (u, v)]
        return np.array([space.distance(x, y) for x, y in zip(*ends, strict=True)])

    with mpmath.workdps(500):
        step = mpmath.mpf("1e-30")
        slopes = np.float64((exact(c + step) - exact(c - step)) / (2 * step))
        distances = np.float64(exact(c))
    assert (c * np.abs(slopes_in_c(u, v, c) - slopes) <= 3e-5 * distances + 1e-9).all()


@pytest.mark.parametrize("norm", [0, 1e-20, 1e-10, 1, 1000])
def test_gradients_with_respect_to_the_curvature_are_finite_at_singular_points(norm):
    u = tangents(0, 4, norm=norm)
    assert_finite(slopes_in_c(u, u * np.float32([[1], [0], [-1], [2]]), 0.7))
