"""Each per-example loss goes through the same edge cases and transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from hyperspace_jax import losses
from hyperspace_jax.distributed import meshes
from tests.helpers import (
    assert_close,
    assert_finite,
    assert_highest_precision,
    needs_eight_devices,
)

LOSSES = {
    "cross_entropy": losses.cross_entropy,
    "virtual_softmax": losses.virtual_softmax,
    "arcface": losses.arcface,
    "sphereface": losses.sphereface,
    "sphereface2": losses.sphereface2,
    "noisy_softmax": functools.partial(losses.noisy_softmax, key=jax.random.key(0), noise=0.0),
    "distarc_paper": losses.distarc,
    "distarc_softmax": functools.partial(losses.distarc, form="softmax"),
}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("loss", [*map(jax.jit, LOSSES.values())], ids=LOSSES),
]

RANDOM = np.random.default_rng(0)
X = (5 * RANDOM.normal(size=(16, 6))).astype(np.float32)
W = RANDOM.normal(size=(4, 6)).astype(np.float32)
Y = np.arange(16) % 4


def mean_and_gradients(loss):
    return jax.jit(jax.value_and_grad(lambda x, w, y: loss(x, w, y).mean(), (0, 1)))


def test_singular_points_give_finite_values_and_gradients(loss):
    proxies = np.asarray(losses.distarc_proxies(W))
    function = mean_and_gradients(loss)
    for x in (W, -W, proxies, -proxies, 0 * W, 1e-20 * W, 1e4 * W):
        assert_finite(function(x, W, np.arange(4)))
    assert_finite(function(W, 0 * W, np.arange(4)))
    assert_finite(function(X, W[:1], 0 * Y))


def test_forward_and_second_derivatives_match_differences(loss):
    with jax.enable_x64():
        total = jax.jit(lambda x, w: loss(x, w, Y[:3]).sum())
        arguments = X[:3].astype(float), W.astype(float)
        check_grads(jax.jit(jax.grad(total, (0, 1))), arguments, 1, ["fwd"], eps=1e-6)
        check_grads(total, arguments, 1, eps=1e-6)


def test_a_label_out_of_range_gives_nan_in_its_example_alone(loss):
    values = loss(X[:3], W, np.array([4, -1, 3]))
    assert np.isnan(values).tolist() == [True, True, False]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_inputs_are_computed_in_float32(loss, dtype):
    x, w = jnp.asarray(X, dtype), jnp.asarray(W, dtype)
    values = loss(x, w, Y)
    assert values.dtype == jnp.float32
    np.testing.assert_array_equal(values, loss(x.astype(jnp.float32), w.astype(jnp.float32), Y))


def test_narrow_labels_name_the_same_classes_among_more_than_they_can_count(loss):
    weights, labels = RANDOM.normal(size=(300, 6)), 8 * np.arange(16)
    assert_close(loss(X, weights, labels.astype(np.int8)), loss(X, weights, labels))


def test_shapes_that_would_broadcast_are_refused(loss):
    for arguments in ((X, W, Y[:, None]), (X, W, Y[:1]), (X, W, Y * 1.0), (X, W.T, Y)):
        with pytest.raises(ValueError, match="must be"):
            loss(*arguments)


def test_vmap_over_examples_gives_the_batched_values(loss):
    assert_close(jax.vmap(loss, (0, None, 0))(X, W, Y), loss(X, W, Y))


def test_renumbering_examples_and_rotating_space_change_nothing(loss):
    rotation, order = np.linalg.qr(RANDOM.normal(size=(6, 6)))[0], RANDOM.permutation(16)
    assert_close(loss(X[order] @ rotation, W @ rotation, Y[order]), loss(X, W, Y)[order])


def test_products_ask_for_the_highest_precision(loss):
    assert_highest_precision(mean_and_gradients(loss), X, W, Y)


@needs_eight_devices
def test_eight_devices_give_one_devices_loss_and_gradients(loss):
    x, y = jax.device_put((X, Y), meshes.by_example(meshes.make_mesh(8)))
    sharded = mean_and_gradients(loss)(x, W, y)
    jax.tree.map(assert_close, sharded, mean_and_gradients(loss)(X, W, Y))


@needs_eight_devices
def test_it_runs_inside_a_users_pmap(loss):
    @functools.partial(jax.pmap, axis_name="devices", in_axes=(0, None, 0))
    def step(x, w, y):
        value, (by_x, by_w) = mean_and_gradients(loss)(x, w, y)
        return jax.lax.pmean(value, "devices"), by_x / 8, jax.lax.pmean(by_w, "devices")

    value, by_x, by_w = map(np.asarray, step(X.reshape(8, 2, 6), W, Y.reshape(8, 2)))
    expected = mean_and_gradients(loss)(X, W, Y)
    jax.tree.map(assert_close, (value[0], (by_x.reshape(16, 6), by_w[0])), expected)
