"""Each batch-level loss goes through the same references, edge cases and transformations."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy.spatial.distance import pdist

import hyperspace_jax as hx
from hyperspace_jax import losses
from hyperspace_jax.distributed import meshes
from hyperspace_jax.losses import correlation
from tests.helpers import (
    assert_close,
    assert_finite,
    assert_highest_precision,
    needs_eight_devices,
    reference,
)

pytestmark = pytest.mark.slow

REFERENCE = reference("hierarchy")
X, Y = REFERENCE["embeddings"].astype(np.float32), REFERENCE["labels"]
TREE = hx.LabelTree.from_edges(REFERENCE["edges"], REFERENCE["class_names"])
CPCC = {
    "hyp_cpcc": functools.partial(losses.hyp_cpcc, tree=TREE),
    "hyp_cpcc_leaves": functools.partial(losses.hyp_cpcc, tree=TREE, leaves_only=True),
    "hyp_cpcc_mean_then_map": functools.partial(losses.hyp_cpcc, tree=TREE, prototype="mean"),
    "l2_cpcc": functools.partial(losses.l2_cpcc, tree=TREE),
}
TREE_LOSSES = CPCC | {"hyp_center": lambda x, _, **options: losses.hyp_center(x, **options)}
LOSSES = TREE_LOSSES | {"supcon": losses.supcon, "projection": losses.orthogonal_projection}


@functools.cache
def with_gradient(name):
    return jax.jit(jax.value_and_grad(LOSSES[name]))


@pytest.mark.parametrize("name", TREE_LOSSES)
def test_values_and_gradients_match_the_authors_code(name):
    value, gradient = with_gradient(name)(X, Y)
    assert_close(value, REFERENCE[name])
    assert_close(gradient, REFERENCE[f"{name}_grad"])


@pytest.mark.parametrize("name", LOSSES)
def test_extreme_norms_and_degenerate_batches_stay_finite(name):
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    mixed = unit * np.float32([0, 1e-20, 1, 1000] * 12)[:, None]
    for x, y in itertools.product((0 * X, 1e-10 * X, 1000 * unit, mixed, 0 * X + X[0]), (Y, 0 * Y)):
        assert_finite(with_gradient(name)(x, y))


@pytest.mark.parametrize("name", CPCC)
def test_an_undefined_correlation_gives_loss_one_and_no_gradient(name):
    for x, y in ((X, 0 * Y), (1000 * X, 0 * Y), (0 * X, Y), (0 * X + X[0], Y)):
        value, gradient = with_gradient(name)(x, y)
        assert value == 1 and not gradient.any()


@pytest.mark.parametrize("name", CPCC)
def test_a_label_out_of_range_gives_nan(name):
    for bad in (-1, 10):
        assert np.isnan(with_gradient(name)(X, np.append(Y[1:], bad))[0])


@pytest.mark.parametrize("name", LOSSES)
def test_masked_examples_count_for_nothing_whatever_they_hold(name):
    padded = np.concatenate([np.full((4, 8), np.nan, "f"), X])
    labels, mask = np.append([-1, 99, 9, 9], Y), np.arange(52) >= 4
    value, gradient = with_gradient(name)(padded, labels, where=mask)
    jax.tree.map(assert_close, (value, gradient[4:]), with_gradient(name)(X, Y))
    assert not gradient[:4].any()
    assert_finite(with_gradient(name)(padded, labels, where=np.zeros(52, bool)))


@needs_eight_devices
@pytest.mark.parametrize("name", ["hyp_cpcc", "l2_cpcc", "hyp_center", "supcon", "projection"])
def test_eight_devices_give_one_devices_value_and_gradient(name):
    x, y = X[:16], np.tile(np.arange(8), 2)  # Each example's positive is on another device.
    expected, devices = with_gradient(name)(x, y), meshes.make_mesh(8)
    sharded = with_gradient(name)(*jax.device_put((x, y), meshes.by_example(devices)))
    jax.tree.map(assert_close, sharded, expected)

    loss = functools.partial(LOSSES[name], axis_name="data")
    values, gradients = jax.pmap(jax.value_and_grad(loss), "data")(
        x.reshape(8, 2, 8), y.reshape(8, 2)
    )
    assert_close(values, np.full(8, expected[0]))
    assert_close(np.reshape(gradients, (16, 8)) / 8, expected[1])  # As a `pmean` would divide.

    specs = {"in_specs": PartitionSpec("data"), "out_specs": PartitionSpec()}
    mapped = jax.jit(jax.value_and_grad(jax.shard_map(loss, mesh=devices, **specs)))
    jax.tree.map(assert_close, mapped(x, y), expected)


@pytest.mark.parametrize("name", LOSSES)
def test_vmap_and_half_precision_work(name):
    batches = jnp.stack([X, 2 * X]).astype(jnp.bfloat16)
    values = jax.jit(jax.vmap(LOSSES[name], (0, None)))(batches, Y)
    assert values.dtype == jnp.float32
    assert_close(values, [with_gradient(name)(x.astype("float32"), Y)[0] for x in batches])


@pytest.mark.parametrize("name", ["hyp_cpcc", "l2_cpcc", "supcon"])
def test_products_ask_for_the_highest_precision(name):
    assert_highest_precision(with_gradient(name), X, Y)


def test_curvature_is_a_change_of_scale_and_max_norm_clips_the_tangents():
    loss = jax.jit(CPCC["hyp_cpcc"])
    assert_close(loss(X / 3, Y, c=9.0), REFERENCE["hyp_cpcc"])
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_close(loss(100 * X, Y, max_norm=3.106), loss(3.106 * unit, Y))


@pytest.mark.parametrize("pairs_per_block", [2**19, 100])
def test_an_uneven_weighted_tree_with_inner_labels_matches_a_plain_loop(
    monkeypatch, pairs_per_block
):
    monkeypatch.setattr(correlation, "_PAIRS_PER_BLOCK", pairs_per_block)
    random = np.random.default_rng(0)
    parent = {node: int(random.integers(node)) for node in range(1, 200)}
    weight = {node: random.uniform(0.5, 2) for node in parent}
    tree = hx.LabelTree.from_edges([(parent[n], n, weight[n]) for n in parent], range(200))
    x, y = X[:12], random.integers(200, size=12)

    def above(node):
        return {node} | (above(parent[node]) if node else set())

    nodes = sorted(set().union(*map(above, y)))
    means = [x[[node in above(label) for label in y]].mean(axis=0) for node in nodes]
    paths = [above(a) ^ above(b) for a, b in itertools.combinations(nodes, 2)]
    expected = np.corrcoef([sum(map(weight.get, path)) for path in paths], pdist(means))[0, 1]
    value, gradient = jax.jit(jax.value_and_grad(lambda x: losses.l2_cpcc(x, y, tree)))(x)
    assert_close(value, 1 - expected)
    assert_finite(gradient)


def test_a_tree_of_20000_classes_needs_little_memory_at_batch_512():
    paths = ["/".join([*f"{label:015b}"[:-1], str(label)]) for label in range(2, 20_002)]
    tree = hx.LabelTree.from_paths(paths, range(2, 20_002))
    shapes = jax.ShapeDtypeStruct((512, 512), "float32"), jax.ShapeDtypeStruct((512,), "int32")
    compiled = jax.jit(jax.grad(losses.hyp_cpcc)).lower(*shapes, tree).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**29


def test_supcon_averages_over_the_anchors_that_have_a_positive():
    unit = X[:4] / np.linalg.norm(X[:4], axis=1, keepdims=True)
    odds = np.exp(unit @ unit.T / 0.1) * (1 - np.eye(4))
    expected = -np.log([odds[1, 2] / odds[1].sum(), odds[2, 1] / odds[2].sum()]).mean()
    assert_close(losses.supcon(X[:4], np.array([0, 1, 1, 2])), expected)
    for size in (1, 4):
        value, gradient = with_gradient("supcon")(X[:size], np.arange(size))
        assert value == 0 and not gradient.any()
