import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hyperspace_jax import UserError
from hyperspace_jax.models import layers
from hyperspace_jax.models.batch_norm import Norm
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.freezing import freeze
from hyperspace_jax.models.iresnet import IResNet50
from tests import helpers
from tests.helpers import assert_close

pytestmark = pytest.mark.slow


def encoder(name, shape, **options):
    return Encoder(helpers.model(name, shape, 5, **options), shape, 1.0)


def test_pooling_equals_flaxs_on_odd_sizes():
    maps = jax.random.normal(jax.random.key(0), (2, 7, 9, 3))
    np.testing.assert_array_equal(layers.max_pool(maps), nnx.max_pool(maps, (2, 2), (2, 2)))


@pytest.mark.parametrize("shape", [(2, 7, 9, 3), (1, 2, 6, 16), (1, 4, 4, 17)])
def test_a_pooled_convolution_and_its_gradients_equal_flaxs_two_steps(shape):
    maps = jax.random.normal(jax.random.key(0), shape)
    conv = nnx.Conv(shape[-1], 5, (3, 3), use_bias=False, dtype=jnp.float32, rngs=nnx.Rngs(0))

    def outputs(apply):
        def total(conv, maps):
            pooled = apply(conv, maps)
            return jnp.sum(pooled**2), pooled

        return jax.tree.leaves(jax.jit(jax.grad(total, (0, 1), has_aux=True))(conv, maps))

    plain = outputs(lambda conv, maps: nnx.max_pool(conv(maps), (2, 2), (2, 2)))
    for found, expected in zip(outputs(layers.pooled_conv), plain, strict=True):
        assert_close(found, expected)


def test_poolings_gradient_equals_flaxs_when_it_is_compiled_with_batch_norm(monkeypatch):
    images = jax.random.normal(jax.random.key(0), (4, 28, 28, 1))
    structure, state = nnx.split(encoder("vgg", (28, 28, 1), channels=(32, 32, 32), depth=1))

    def gradient():
        def loss(x):
            return jnp.sum(nnx.merge(structure, state, copy=True)(x, jax.random.key(0)) ** 2)

        return jax.jit(jax.grad(loss))(images)

    ours = gradient()
    monkeypatch.setattr(layers, "max_pool", lambda maps: nnx.max_pool(maps, (2, 2), (2, 2)))
    assert_close(ours, gradient(), 1e-4)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("is_summed", [False, True])
@pytest.mark.backend
def test_batch_norm_its_gradients_and_its_statistics_equal_flaxs(relu, is_summed):
    maps, plus, weights = 1 + 3 * jax.random.normal(jax.random.key(0), (3, 5, 4, 4, 6))
    norm = Norm(6, jnp.float32, nnx.Rngs(0))
    norm.scale[...], norm.bias[...] = jax.random.normal(jax.random.key(1), (2, 6))

    def ours(norm, maps, plus):
        return norm.apply(maps, True, plus=plus if is_summed else None, relu=relu)

    def flaxs(norm, maps, plus):
        values = norm(maps, use_running_average=False) + plus * is_summed
        return nnx.relu(values) if relu else values

    def outputs(apply):
        copy = nnx.clone(norm)
        total = nnx.value_and_grad(lambda *a: jnp.sum(apply(*a) * weights), argnums=(0, 1, 2))
        return jax.tree.leaves((nnx.jit(total)(copy, maps, plus), nnx.state(copy)))

    for found, expected in zip(outputs(ours), outputs(flaxs), strict=True):
        assert_close(found, expected)


def test_a_fixed_feature_scale_leaves_the_bias_and_statistics_training_until_frozen(monkeypatch):
    monkeypatch.setattr(IResNet50, "depths", (1, 1, 1, 1))
    model = helpers.model("iresnet50", (8, 8, 3), 512, projection=False, fixed_feature_scale=True)
    images, norm = jax.random.normal(jax.random.key(0), (4, 8, 8, 3)), model.features
    gradient = nnx.jit(nnx.grad(lambda model: model(images, jax.random.key(0)).sum()))(model)
    assert list(gradient["features"]) == ["bias"]
    assert_close(gradient["features"]["bias"][...], np.full(512, 4))
    variance = norm.var[...]
    assert (norm.scale[...] == 1).all() and (variance != 1).all()
    freeze(model, ["features"])
    norm.apply(jnp.ones((4, 512)), True)
    np.testing.assert_array_equal(norm.var[...], variance)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", ["cnn", "resnet18"])
def test_an_accelerator_gets_plain_convolutions_where_a_cpu_gets_matmuls(name, platform):
    structure, state = nnx.split(nnx.eval_shape(lambda: encoder(name, (8, 8, 3))))

    def products(platform):
        traced = jax.jit(lambda state, x: nnx.merge(structure, state)(x)).trace(state, images)
        return traced.lower(lowering_platforms=(platform,)).as_text().count("dot_general %")

    images, dense_layers = np.zeros((2, 8, 8, 3), "f"), 2 if name == "cnn" else 1
    assert products(platform) == dense_layers < products("cpu")


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_only_training_is_random_or_looks_at_other_rows(name):
    model = encoder(name, (9, 8), dropout=0.5)
    x = np.random.default_rng(0).normal(size=(4, 9, 8))
    assert_close(model(x[:1]), model(x)[:1])
    assert not np.allclose(model(x, jax.random.key(0)), model(x, jax.random.key(1)))


def test_standardizing_is_per_feature_or_channel_and_spares_constant_ones():
    x = np.random.default_rng(0).normal([5, -100, 0.1], [1, 30, 0], (50, 4, 4, 3)).astype("f4")
    for rows in (x, x.reshape(-1, 3)):
        model = encoder("mlp", rows.shape[1:])
        model.standardize_to(rows, "feature")
        assert_close(model.mean[...], x.mean((0, 1, 2), dtype=float))
        assert_close(model.std[...], [x[..., 0].std(), x[..., 1].std(), 1])
    model.standardize_to(rows, "global")
    assert_close(model.std[...], np.full(3, x.std()))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((64,), "needs images"), ((3, 32, 32), "channels last"), ((2, 2, 1), "too small")],
)
def test_the_cnn_refuses_what_is_not_an_image(shape, message):
    with pytest.raises(UserError, match=message):
        encoder("cnn", shape)
