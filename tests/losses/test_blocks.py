"""Losses in blocks, in bfloat16 and on meshes give what one exact product on one device gives."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax.test_util import check_grads
from scipy.spatial import distance

from hyperspace_jax import losses
from tests.helpers import assert_close, assert_finite, in_small_blocks, needs_eight_devices

pytestmark = [pytest.mark.slow, pytest.mark.backend]


def cross_entropy(embeddings, weights, labels, **options):
    bias = jnp.sin(jnp.arange(len(weights)))
    return losses.cross_entropy(embeddings, weights, labels, bias=bias, **options)


def supcon(embeddings, weights, labels, **options):
    return losses.supcon(embeddings, labels % 5, **options)


LOSSES = {
    "cross_entropy": cross_entropy,
    "noisy_softmax": functools.partial(losses.noisy_softmax, key=jax.random.key(0)),
    "supcon": supcon,
}
LOSSES |= {
    name: getattr(losses, name)
    for name in (
        *("virtual_softmax", "normface", "cosface", "arcface", "large_margin_softmax"),
        *("sphereface", "sphereface2", "distarc"),
    )
}
KINDS = ["cross_entropy", "arcface", "distarc", "sphereface2", "supcon"]


def batch(classes, examples=24, dim=16):
    random = np.random.default_rng(0)
    labels = np.r_[0, classes - 1, random.integers(classes, size=examples - 2)]
    weights = random.normal(size=(classes, dim)).astype("f") / dim**0.5
    return 3 * weights[labels] + random.normal(size=(examples, dim)).astype("f"), weights, labels


def with_gradients(name, **options):
    loss = functools.partial(LOSSES[name], **options)
    return jax.jit(jax.value_and_grad(lambda x, w, y: loss(x, w, y).mean(), (0, 1)))


def assert_same(found, expected):
    jax.tree.map(functools.partial(assert_close, tolerance=2e-5), found, expected)


@pytest.mark.parametrize("name", LOSSES)
def test_blocks_give_the_value_and_gradients_of_one_product(name):
    arguments = batch(37, examples=23)  # Primes, so the last block overlaps.
    with in_small_blocks():
        assert "while" in with_gradients(name).lower(*arguments).as_text()
        found = with_gradients(name)(*arguments)
    assert_same(found, with_gradients(name)(*arguments))


def test_blocked_cross_entropy_is_optaxs_with_ruled_out_classes_and_masked_padding():
    x, w, y = batch(37)
    y, bias = np.r_[-1, y[1:] % 20], np.where(np.arange(37) < 20, 0.5, -np.inf).astype("f")

    def ours(x, w):
        return losses.cross_entropy(x, w, y, bias=bias).sum(where=y >= 0)

    def theirs(x, w):
        logits = jnp.einsum("bd,cd->bc", x[1:], w, precision="highest") + bias
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[1:]).sum()

    with in_small_blocks():
        assert_same(*(jax.jit(jax.value_and_grad(f, (0, 1)))(x, w) for f in (ours, theirs)))


@pytest.mark.parametrize("name", KINDS)
def test_blocks_keep_forward_and_second_derivatives_and_singular_points(name):
    x, w, y = batch(11, examples=9, dim=3)
    with in_small_blocks():
        assert_finite(with_gradients(name)(0 * x, w * (np.arange(11) % 2)[:, None], y))
        with jax.enable_x64():
            total = jax.jit(lambda x, w: LOSSES[name](x, w, y).sum())
            arguments = x.astype(float), w.astype(float)
            check_grads(jax.jit(jax.grad(total, (0, 1))), arguments, 1, ["fwd"], eps=1e-6)
            check_grads(total, arguments, 1, ["fwd"], eps=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_a_million_classes_take_little_memory_and_no_float32_product(name):
    batch, dim, classes = (65_536, 128, 1) if name == "supcon" else (4096, 512, 10**6)
    shapes = (batch, dim), (classes, dim)
    arguments = *(jax.ShapeDtypeStruct(s, "float32") for s in shapes), jnp.zeros(batch, int)
    lowered = with_gradients(name, precision="bfloat16").lower(*arguments)
    factors = re.findall(r"dot_general .* : \((.*)\) ->", lowered.as_text())
    assert factors and not any("f32" in pair for pair in factors)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1.5e9


@pytest.mark.parametrize("name", LOSSES)
def test_bfloat16_keeps_the_direction_of_each_gradient(name):
    arguments = batch(301, examples=64, dim=128)
    exact, gradients = with_gradients(name)(*arguments)
    with in_small_blocks():
        value, narrow = with_gradients(name, precision="bfloat16")(*arguments)
    assert value.dtype == "float32" and float(value) == pytest.approx(float(exact), rel=2e-3)
    for ours, theirs in zip(narrow[: 2 - (name == "supcon")], gradients, strict=False):
        assert distance.cosine(np.ravel(ours), np.ravel(theirs)) < 0.001
        assert not np.array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["virtual_softmax", "arcface", "distarc", "sphereface2"])
def test_bfloat16_leaves_the_true_class_exact(name):
    x, w, _ = batch(2)
    arguments = x, w * np.float32([[1], [0]]), np.zeros(len(x), int)  # Exact negative logits.
    (value, (by_x, by_w)), expected = (
        with_gradients(name, precision=precision)(*arguments)
        for precision in ("bfloat16", "float32")
    )
    assert_same((value, by_x, by_w[0]), (expected[0], expected[1][0], expected[1][1][0]))


def test_large_weights_in_bfloat16_are_widened_where_they_are_used(monkeypatch):
    x, w, y = batch(37)
    narrow = jnp.asarray(w, jnp.bfloat16)
    expected = [loss(x, narrow.astype("float32"), y) for loss in LOSSES.values()]
    monkeypatch.setattr("hyperspace_jax.losses.classes._MAX_WIDENED", 0)
    with in_small_blocks():
        assert_same([loss(x, narrow, y) for loss in LOSSES.values()], expected)
        assert with_gradients("distarc")(x, narrow, y)[1][1].dtype == jnp.bfloat16


def test_an_unknown_precision_is_refused():
    for loss in LOSSES.values():
        with pytest.raises(ValueError, match=r"precision must be .*'highest'"):
            loss(*batch(3), precision="highest")


@needs_eight_devices
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("name", KINDS)
def test_blocks_work_on_a_users_mesh_and_gather_no_weights(name, kind):
    x, w, y = batch(1004, examples=72, dim=32)
    mesh = jax.make_mesh((2, 4), ("batch", "model"), (kind, kind))
    places = [NamedSharding(mesh, PartitionSpec(axis)) for axis in ("batch", "model", "batch")]
    with in_small_blocks(), jax.set_mesh(mesh):
        placed = jax.device_put([x, w, y], places)
        compiled = with_gradients(name).lower(*placed).compile()
    assert_same(compiled(*placed), with_gradients(name)(x, w, y))
    shapes = re.findall(r"\[(\d[\d,]*)\]", compiled.as_text())
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    assert largest <= w.size / 4 or name == "supcon"  # Its weights are unused.


@needs_eight_devices
@pytest.mark.parametrize("name", KINDS[:-1])
def test_blocks_work_in_a_users_pmap_and_shard_map(name):
    x, w, y = batch(37)
    expected, mesh = with_gradients(name)(x, w, y), jax.make_mesh((8,), ("d",), (AxisType.Auto,))

    def mean(x, w, y):
        return jax.lax.pmean(LOSSES[name](x, w, y).mean(), "d")

    rows, whole = PartitionSpec("d"), PartitionSpec()
    mapped = jax.shard_map(mean, mesh=mesh, in_specs=(rows, whole, rows), out_specs=whole)
    each = jax.pmap(jax.value_and_grad(mean, 1), "d", in_axes=(0, None, 0))
    with in_small_blocks():
        assert_same(jax.jit(jax.value_and_grad(mapped, (0, 1)))(x, w, y), expected)
        values, by_w = map(np.asarray, each(x.reshape(8, 3, -1), w, y.reshape(8, 3)))
    assert_same((values[0], by_w.mean(axis=0)), (expected[0], expected[1][1]))
