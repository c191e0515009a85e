"""The losses and miners of metric learning go through the same references and edge cases."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from hyperspace_jax import losses, miners
from hyperspace_jax.distributed import meshes
from tests.helpers import (
    assert_close,
    assert_finite,
    assert_highest_precision,
    in_small_blocks,
    needs_eight_devices,
    reference,
)

pytestmark = [pytest.mark.slow, pytest.mark.backend]

REFERENCE = reference("pairs")
X, Y, CENTERS = REFERENCE["embeddings"], REFERENCE["labels"], REFERENCE["subcenters"]
W, MEMORY = REFERENCE["weights"], (REFERENCE["memory"], REFERENCE["memory_labels"])
BALL = {"metric": "poincare", "c": 0.05}


def mined(loss, miner, **shared):
    def function(x, y, **batch):
        return loss(x, y, pairs=miner(x, y, **shared, **batch), **shared, **batch)

    return function


def averaged(loss, weights, **options):
    def function(x, y, axis_name=None, **precision):
        mean = loss(x, weights, y, **options, **precision).mean()
        return mean if axis_name is None else jax.lax.pmean(mean, axis_name)

    return function


def with_weights(loss, **options):
    return lambda x, y, **batch: loss(x, W, y, **options, **batch)


PLAIN = {n: getattr(losses, n) for n in ("contrastive", "triplet", "multi_similarity", "circle")}
PLAIN |= {"ntxent": losses.ntxent, "proxy_anchor": with_weights(losses.proxy_anchor)}
OF_BATCHES = PLAIN | {
    "contrastive_memory": functools.partial(losses.contrastive, references=MEMORY),
    "triplet_semihard": functools.partial(losses.triplet, semihard=True),
    "triplet_batch_hard": mined(losses.triplet, miners.batch_hard),
    "multi_similarity_mined": mined(losses.multi_similarity, miners.multi_similarity),
    "triplet_drawn": mined(
        losses.triplet, functools.partial(miners.distance_weighted, key=jax.random.key(0))
    ),
    "flat_contrastive": functools.partial(losses.contrastive, metric="euclidean"),
    "curved_triplet": mined(losses.triplet, miners.batch_hard, **BALL),
    "cider": with_weights(losses.cider),
}
OF_EXAMPLES = {
    "proxy_nca": averaged(losses.proxy_nca, W),
    "soft_triple": averaged(losses.soft_triple, CENTERS),
    "subcenter_arcface": averaged(losses.subcenter_arcface, CENTERS),
    "logit_norm": averaged(losses.logit_norm, W, bias=W[:, 0]),
    "hyperbolic_softmax": averaged(losses.hyperbolic_softmax, W, offsets=W[:, 0] / 4, c=0.05),
    "curved_proxy_nca": averaged(losses.proxy_nca, W, **BALL),
}
LOSSES = OF_BATCHES | OF_EXAMPLES
ON_THE_SPHERE = [*PLAIN, "cider", *OF_EXAMPLES][:-1]


@functools.cache
def with_gradient(name):
    return jax.jit(jax.value_and_grad(LOSSES[name]))


def assert_same(found, expected):
    jax.tree.map(functools.partial(assert_close, tolerance=3e-5), found, expected)


@pytest.mark.parametrize("name", [name for name in LOSSES if name in REFERENCE])
def test_values_and_gradients_match_pytorch_metric_learning(name):
    assert_same(with_gradient(name)(X, Y), (REFERENCE[name], REFERENCE[f"{name}_grad"]))


@pytest.mark.parametrize("name", LOSSES)
def test_singular_batches_give_finite_values_and_gradients(name):
    mixed = X * np.float32([0, 1e-20, 1, 1000] * 8)[:, None]
    points = (0 * X, mixed, 0 * X + X[0], X[np.arange(32) // 2], W[Y], -W[Y], CENTERS[Y, 0])
    no_positive = Y if name in ("proxy_anchor", "cider", *OF_EXAMPLES) else np.arange(32)
    for x, y in itertools.product(points, (Y, 0 * Y, no_positive)):
        assert_finite(with_gradient(name)(x, y))


@pytest.mark.parametrize("name", LOSSES)
def test_an_embedding_that_is_not_a_number_shows_in_the_loss(name):
    assert np.isnan(with_gradient(name)(np.where(np.eye(32, 16), np.nan, X), Y)[0])


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "triplet_drawn"])
def test_the_order_of_examples_changes_nothing_even_among_duplicates(name):
    order, twice = np.random.default_rng(0).permutation(32), np.arange(32) // 2
    for x, y in ((X, Y), (X[twice], Y[twice])):
        assert_close(with_gradient(name)(x[order], y[order])[0], with_gradient(name)(x, y)[0])


@needs_eight_devices
@pytest.mark.parametrize("name", LOSSES)
def test_eight_devices_give_one_devices_value_and_gradient(name):
    y = np.arange(32) % 7  # Each example's positives are all on other devices.
    expected, mesh = with_gradient(name)(X, y), meshes.make_mesh(8)
    assert_same(with_gradient(name)(*jax.device_put((X, y), meshes.by_example(mesh))), expected)

    loss = functools.partial(LOSSES[name], axis_name="data")
    values, gradients = jax.pmap(jax.value_and_grad(loss), "data")(
        X.reshape(8, 4, 16), y.reshape(8, 4)
    )
    assert_close(values, np.full(8, expected[0]))
    assert_same(np.reshape(gradients, X.shape) / 8, expected[1])  # As a `pmean` would divide.


@needs_eight_devices
@pytest.mark.parametrize("name", ["triplet_batch_hard", "ntxent", "cider", "soft_triple"])
def test_blocks_work_in_a_users_shard_map_and_on_explicit_axes(name):
    expected, rows = with_gradient(name)(X, Y), PartitionSpec("d")
    auto, explicit = (jax.make_mesh((8,), ("d",), (a,)) for a in (AxisType.Auto, AxisType.Explicit))
    loss = functools.partial(LOSSES[name], axis_name="d")
    mapped = jax.shard_map(loss, mesh=auto, in_specs=rows, out_specs=PartitionSpec())
    with in_small_blocks():
        assert_same(jax.jit(jax.value_and_grad(mapped))(X, Y), expected)
        with jax.set_mesh(explicit):
            placed = jax.device_put((X, Y), NamedSharding(explicit, rows))
            found = with_gradient.__wrapped__(name)(*placed)
    assert_same(found, expected)


@pytest.mark.parametrize("name", [*ON_THE_SPHERE, "multi_similarity_mined"])
def test_blocks_give_the_value_and_gradient_of_the_whole(name):
    x, y = X[:29], Y[:29]  # A prime, so the last block overlaps.
    with in_small_blocks(fewest=4):
        blocked = with_gradient.__wrapped__(name)
        assert "while" in blocked.lower(x, y).as_text()
        found = blocked(x, y)
    assert_same(found, with_gradient(name)(x, y))


@pytest.mark.parametrize("name", [*PLAIN, "cider", "multi_similarity_mined", "curved_triplet"])
def test_masked_examples_count_for_nothing_whatever_they_hold(name):
    padded, mask = np.concatenate([np.full((3, 16), np.nan, "f"), X[:29]]), np.arange(32) >= 3
    value, gradient = with_gradient(name)(padded, np.r_[-1, 99, 0, Y[:29]], where=mask)
    assert_same((value, gradient[3:]), with_gradient(name)(X[:29], Y[:29]))
    assert not gradient[:3].any()
    assert_finite(with_gradient(name)(padded, Y, where=np.zeros(32, bool)))


@pytest.mark.parametrize("name", ON_THE_SPHERE)
def test_vmap_and_every_precision_work(name):
    batches = jnp.stack([X, X[::-1]]).astype(jnp.bfloat16)
    values = jax.jit(jax.vmap(LOSSES[name], (0, None)))(batches, Y)
    assert values.dtype == jnp.float32
    assert_close(values, [with_gradient(name)(x.astype("float32"), Y)[0] for x in batches])
    assert_highest_precision(with_gradient(name), X, Y)
    narrow = jax.jit(jax.value_and_grad(functools.partial(LOSSES[name], precision="bfloat16")))
    for ours, exact in zip(narrow(X, Y), with_gradient(name)(X, Y), strict=True):
        assert_close(ours, exact, 0.1)
        assert not np.array_equal(ours, exact)
    with jax.enable_x64():
        assert jax.eval_shape(LOSSES[name], X.astype(float), Y).dtype == jnp.float64


@pytest.mark.parametrize("name", ["proxy_anchor", "cider", *OF_EXAMPLES])
def test_a_label_out_of_range_gives_nan(name):
    for bad in (-1, 7):
        assert np.isnan(with_gradient(name)(X, np.append(Y[1:], bad))[0])


@pytest.mark.parametrize("name", ["triplet", "multi_similarity"])
def test_all_pairs_of_8192_examples_take_little_memory(name):
    shapes = jax.ShapeDtypeStruct((8192, 128), "float32"), jax.ShapeDtypeStruct((8192,), "int32")
    assert with_gradient(name).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 1e9
