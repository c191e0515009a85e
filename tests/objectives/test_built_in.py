import math

import jax
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.objectives import registry
from tests.helpers import assert_close, blobs, prepared, tiny_config

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(8, 4)).astype(np.float32), np.arange(8) % 3
KEY = jax.random.key(0)


def built(name, classes=3, **options):
    task = hx.Task(class_names=tuple(map(str, range(classes))), embedding_dim=4, input_shape=(4,))
    return registry.BUILT_IN[name](task, nnx.Rngs(0), **options)


def mean_loss(objective, x=X, step=0):
    batch = hx.Batch(embeddings=x, labels=Y, inputs=x, key=KEY, step=np.int32(step))
    return objective.loss(batch).mean()


@pytest.mark.parametrize(
    ("name", "options", "more"),
    [
        ("arcface", {"margin": 0.2, "scale": 5.0}, {}),
        ("cosface", {"margin": 0.2, "scale": 5.0}, {}),
        ("sphereface", {"margin": 3, "blend": 0.5}, {}),
        ("large_margin_softmax", {"margin": 3, "blend": 0.5}, {}),
        ("noisy_softmax", {"noise": 0.7}, {"key": KEY}),
    ],
)
def test_an_objective_hands_its_options_to_its_function(name, options, more):
    objective = built(name, **options)
    expected = getattr(hx.losses, name)(X, objective.weights[...], Y, **options, **more).mean()
    assert_close(mean_loss(objective, step=5000), expected)


def test_the_margin_of_l_softmax_is_brought_in_evenly():
    objective = built("large_margin_softmax", blend=0.8, anneal_steps=40)
    expected = hx.losses.large_margin_softmax(X, objective.weights[...], Y, blend=0.2).mean()
    assert_close(mean_loss(objective, step=9), expected)


def test_center_and_projection_terms_add_to_cross_entropy():
    base = mean_loss(built("cross_entropy"))
    assert_close(mean_loss(built("center", center_weight=2.0)) - base, (X**2).sum(1).mean())
    term = hx.losses.orthogonal_projection(X, Y, gamma=2.0)
    objective = built("orthogonal_projection", projection_weight=3.0, gamma=2.0)
    assert_close(mean_loss(objective) - base, 3 * term)


@pytest.mark.parametrize("classes", [3, 1000])
def test_sphereface2s_bias_starts_at_rest(classes):
    objective = built("sphereface2", classes, scale=10.0)
    slope = nnx.jit(nnx.grad(mean_loss))(objective, 0 * X)["bias"][...]
    assert abs(slope) < 1e-6


def test_sphereface2_explains_a_failure_in_too_few_dimensions():
    task = hx.Task(class_names=tuple("abcdefghij"), embedding_dim=2, input_shape=(4,))
    objective = registry.BUILT_IN["sphereface2"](task, nnx.Rngs(0))
    assert "model.embedding_dim" in objective.advice({"accuracy": 0.2})
    assert objective.advice({"accuracy": 0.95}) is None


def test_distarc_learns_radii_and_a_margin_that_only_a_reward_holds_up():
    fixed = built("distarc", radii=(1.0, 2.0))
    slopes = {}
    for reward in (0.0, 2.0):
        objective = built("distarc", radii=(1.0, 2.0), learn_radii=True, margin_reward=reward)
        x = 3 * objective.proxies()[Y] + 0.01 * X  # Beyond the spheres.
        assert_close(mean_loss(objective, x), mean_loss(fixed, x) - reward * 0.5)
        slopes[reward] = nnx.jit(nnx.grad(mean_loss))(objective, x)
    assert slopes[0]["margin_logit"][...] > 0 > slopes[2]["margin_logit"][...]
    assert (slopes[0]["log_radii"][...] < 0).all()
    objective.log_radii[...] += math.log(3)
    assert_close(np.linalg.norm(objective.proxies(), axis=1), [3, 6, 3])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("arcface", {"margin": 28.6}),
        ("sphereface", {"blend": 2.0}),
        ("sphereface2", {"positive_weight": 1.0}),
        ("center", {"center_weight": -1.0}),
        ("distarc", {"margin": 0.0, "margin_reward": 1.0}),
    ],
)
def test_an_option_out_of_range_is_named(name, options):
    with pytest.raises(hx.UserError, match=f"loss.{next(iter(options))} is"):
        prepared(tiny_config({"loss": {"name": name, **options}}), blobs())


def test_distarc_with_a_radius_per_class_parts_classes_that_began_on_one_sphere():
    objective = built("distarc", radii=(1.0, 2.0), radius_per_class=True)
    assert_close(mean_loss(objective, X), mean_loss(built("distarc", radii=(1.0, 2.0)), X))
    x = (objective.proxies() * np.array([[3], [1], [0.3]]))[Y]
    slopes = nnx.jit(nnx.grad(mean_loss))(objective, x)["log_radii"][...]
    assert slopes[0] < slopes[2]
    objective.log_radii[...] += np.log([3, 1, 1])
    assert_close(np.linalg.norm(objective.proxies(), axis=1), [3, 2, 1])
