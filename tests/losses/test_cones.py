"""Entailment cones, the hyperbolic layer and the Lorentz metric, against their closed forms."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.distributed import meshes
from hyperspace_jax.geometry import lorentz, poincare
from tests.helpers import ROOT, assert_finite, blobs, tiny_config

GEOOPT = np.load(ROOT / "tests/reference/hyperbolic.npz")


@mp.workdps(400)
def published(u, v, c):
    """MERU's arccos form, on points of the hyperboloid."""
    root, (u, v) = mp.sqrt(c), (mp.matrix(each.tolist()) for each in (u, v))
    x, y = (mp.sinh(root * mp.norm(w)) / (root * mp.norm(w)) * w for w in (u, v))
    time_x, time_y = (mp.sqrt(1 / mp.mpf(c) + mp.norm(w) ** 2) for w in (x, y))
    product = c * ((x.T * y)[0] - time_x * time_y)
    exterior = mp.acos((time_y + time_x * product) / (mp.norm(x) * mp.sqrt(product**2 - 1)))
    return float(max(0, exterior - mp.asin(min(1, 0.2 / (root * mp.norm(x))))))


@pytest.mark.parametrize("scale", [0.03, 0.5, 3, 60])
def test_entailment_is_the_published_one(scale):
    u, v = scale * np.random.default_rng(0).standard_normal((2, 24, 3), np.float32)
    v[:12] = 1.5 * u[:12] + 0.1 * v[:12]
    expected = [published(*pair, 0.7) for pair in zip(u, v, strict=True)]
    np.testing.assert_allclose(hx.losses.entailment(u, v, c=0.7), expected, atol=2e-5)
    in_ball = hx.losses.entailment(u / 2, v / 2, c=0.7, metric="poincare")
    np.testing.assert_allclose(in_ball, expected, atol=2e-5)


@pytest.mark.parametrize("length", [0, 1e-6, 0.1987, 1, 30, 1e4])
def test_entailment_is_finite_on_a_ray_and_at_the_origin(length):
    u = length * jnp.tile(jnp.array([0.6, 0.8]), (5, 1))
    v = u * jnp.array([1, 2, 0.5, 0, -1])[:, None]
    gradients = jax.grad(lambda *both: hx.losses.entailment(*both[:2], c=both[2]).sum(), (0, 1, 2))
    assert_finite(gradients(u, v, 1.0))
    outside = np.pi - float(mp.asin(min(1, 0.2 / mp.sinh(length)))) if length else 0
    np.testing.assert_allclose(hx.losses.entailment(u, v), [0, 0, *[outside] * 3], atol=2e-3)


def test_entailments_gradient_is_its_slope_on_any_devices():
    u, v = jax.random.normal(jax.random.key(0), (2, 8, 3))
    gradient = jax.jit(jax.grad(lambda u: hx.losses.entailment(u, v).sum()))
    ahead, behind = (hx.losses.entailment(u + step * v, v) for step in (1e-3, -1e-3))
    np.testing.assert_allclose((gradient(u) * v).sum(1), (ahead - behind) / 2e-3, atol=2e-3)
    spread = jax.device_put(u, meshes.by_example(meshes.make_mesh()))
    np.testing.assert_allclose(gradient(spread), gradient(u), atol=1e-6)


def test_the_linear_layer_is_the_papers_on_geoopts_logits():
    c = float(GEOOPT["curvature"])
    layer = hx.HyperbolicLinear(8, 5, c=c, rngs=nnx.Rngs(0))
    layer.normals[...], layer.offsets[...] = GEOOPT["normals"], GEOOPT["offsets"]
    w = np.sinh(np.sqrt(c) * GEOOPT["logits"]) / np.sqrt(c)
    lengths = np.sqrt(c) * np.linalg.norm(w, axis=1, keepdims=True)
    np.testing.assert_allclose(layer(GEOOPT["u"]), w * np.arcsinh(lengths) / lengths / 2, atol=1e-3)
    inputs = jnp.ones(8) * jnp.array([0, 1e-6, 1e3])[:, None]
    assert_finite(nnx.value_and_grad(lambda layer: layer(inputs).sum())(layer))


def test_lorentz_is_taken_wherever_poincare_is():
    x, labels = np.random.default_rng(0).standard_normal((40, 3), np.float32), np.arange(40) % 4
    tree = hx.LabelTree.from_paths(["a/0", "a/1", "b/2", "b/3"], range(4))
    distances = lorentz.pairwise_distance(*[lorentz.expmap0(x, 0.7)] * 2, 0.7)
    near = hx.geometry.neighbors.nearest(x, k=3, metric="lorentz", c=0.7)
    np.testing.assert_allclose(near.distances, np.sort(distances)[:, 1:4], rtol=1e-4)
    np.testing.assert_allclose(
        poincare.pairwise_distance_from_tangents(x / 2, x / 2, 0.7), distances, atol=1e-4
    )
    for measure in (
        lambda x, **space: hx.losses.contrastive(x, labels, **space).mean(),
        lambda x, **space: hx.losses.triplet(x, labels, **space).mean(),
        lambda x, **space: hx.metrics.retrieval(x, labels, **space)["map@r"],
        lambda x, **space: hx.metrics.knn_accuracy(
            x[:20], labels[:20], x[20:], labels[20:], k=3, **space
        ),
        lambda x, **space: hx.metrics.cpcc(x, labels, tree, **space),
        lambda x, **space: hx.metrics.delta_rel(x, **space)[0],
    ):
        in_ball = measure(x / 2, metric="poincare", c=0.7)
        assert float(measure(x, metric="lorentz", c=0.7)) == pytest.approx(float(in_ball), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "c"), [("lorentz", 2.0), ("poincare", 0.5)])
def test_a_run_is_evaluated_in_the_geometry_of_its_lorentz_loss(metric, c, tmp_path):
    chosen = {"loss.name": "contrastive", "loss.metric": "lorentz", "loss.curvature": 2.0}
    config = tiny_config(chosen | {"evaluation.metric": metric, "epochs": 2})
    results = hx.train(config, tmp_path, data=blobs()).results
    assert [value for name, value in results.items() if "curvature" in name].count(c) > 0
