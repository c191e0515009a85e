import functools

import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

from hyperspace_jax import losses
from tests.helpers import assert_close, numeric_gradient, reference
from tests.losses import formulas

REFERENCE = reference("classification")
X, W, Y, RADII = (REFERENCE[name] for name in ("embeddings", "weights", "labels", "radii"))
CASES = {
    "distarc_paper": (losses.distarc, formulas.distarc, {"radii": RADII, "form": "paper"}),
    "distarc_softmax": (losses.distarc, formulas.distarc, {"radii": RADII, "form": "softmax"}),
    "virtual_softmax": (losses.virtual_softmax, formulas.virtual_softmax, {}),
}


@pytest.mark.backend
def test_distarc_matches_the_authors_code():
    def mean(x):
        return losses.distarc(x, W, Y, radii=RADII, scale=2.0, resultant_weight=0.0).mean()

    value, gradient = jax.jit(jax.value_and_grad(mean))(X)
    assert value.dtype == np.float32
    assert_close(value, REFERENCE["distarc_authors_mean"])
    assert_close(gradient, REFERENCE["distarc_authors_grad"])


@pytest.mark.parametrize("name", CASES)
def test_values_match_the_reference(name):
    loss, _, options = CASES[name]
    assert_close(loss(X, W, Y, **options), REFERENCE[name])
    with jax.enable_x64():
        assert_close(loss(X, W, Y, **options), REFERENCE[name], 1e-12)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences_of_the_formula(name):
    loss, formula, options = CASES[name]
    by_x, by_w = jax.grad(lambda x, w: loss(x, w, Y, **options).mean(), (0, 1))(X, W)

    def mean(x, w):
        return formulas.over_batch(formula, x, w, Y, **options).mean()

    assert_close(by_x, numeric_gradient(lambda x: mean(x, W), X))
    assert_close(by_w, numeric_gradient(lambda w: mean(X, w), W))


def test_cross_entropy_matches_optax():
    bias = np.linspace(-1, 1, len(W))
    ours = jax.value_and_grad(lambda x: losses.cross_entropy(x, W, Y, bias=bias).mean())(X)
    theirs = jax.value_and_grad(
        lambda x: optax.softmax_cross_entropy_with_integer_labels(x @ W.T + bias, Y).mean()
    )(X)
    jax.tree.map(assert_close, ours, theirs)


@pytest.mark.parametrize("radii", [(5.0,), (1.0, 2.0, 4.0), tuple(range(1, 15))])
def test_class_j_takes_sphere_j_mod_the_number_of_spheres(radii):
    expected = formulas.over_batch(formulas.distarc, X, W, Y, radii=radii, form="paper")
    assert_close(losses.distarc(X, W, Y, radii=radii), expected)
    lengths = np.linalg.norm(losses.distarc_proxies(W, radii=radii), axis=1)
    assert_close(lengths, [radii[j % len(radii)] for j in range(len(W))])


def test_distarc_predicts_the_nearest_proxy_and_scores_by_both_terms():
    x = 20 * np.random.default_rng(0).normal(size=(200, W.shape[1]))
    proxies = RADII[:, None] * W / np.linalg.norm(W, axis=1, keepdims=True)
    np.testing.assert_array_equal(losses.distarc_predict(x, W), cdist(x, proxies).argmin(axis=1))
    expected = 1 - cdist(x, W, "cosine") - 0.005 * cdist(x, proxies) ** 2
    assert_close(losses.distarc_logits(x, W), expected)


def test_virtual_softmax_never_falls_below_log_2():
    aligned = losses.virtual_softmax(1000 * np.eye(3), np.eye(3), np.arange(3))
    assert_close(aligned, np.full(3, np.log(2)))
    assert losses.virtual_softmax(X, W, Y).min() > np.log(2)


def test_cos_phi_passes_smoothly_through_the_proxy():
    line = np.stack([np.linspace(9.7, 10.3, 601), np.zeros(601)], axis=1)
    values = losses.distarc(line, np.eye(2), np.zeros(601, int))
    assert np.abs(np.diff(values)).max() < 0.02
    assert values[-1] - values[0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("options", [{"form": "papers"}, {"radii": []}, {"radii": [[1.0]]}])
def test_bad_distarc_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        losses.distarc(X, W, Y, **options)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        *(
            (name, functools.partial(getattr(losses, name), weights=W, labels=Y))
            for name in ("normface", "cosface", "arcface", "sphereface", "large_margin_softmax")
        ),
        ("supcon", lambda x: losses.supcon(x, Y)),
    ],
)
def test_values_and_gradients_match_pytorch_metric_learning(name, loss):
    assert_close(jax.jit(loss)(X), REFERENCE[name])
    assert_close(jax.jit(jax.grad(lambda x: loss(x).mean()))(X), REFERENCE[f"{name}_grad"])
