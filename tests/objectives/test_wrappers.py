"""Smoothing, weighting and mixing, against Optax and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import hyperspace_jax as hx
from hyperspace_jax.objectives import outcomes, registry, wrappers
from tests import own_parts
from tests.helpers import assert_close, blobs, first_step, prepared

LABELS = np.array([0, 0, 0, 0, 1, 1, 2, 3])
ONE_HOT = np.eye(4)[LABELS]
TASK = hx.Task(class_names=tuple("abcd"), embedding_dim=8, input_shape=(8,))
OBJECTIVE = registry.build(registry.LOSSES.take("cross_entropy"), TASK, nnx.Rngs(0))
CHECKED = wrappers.Checked(OBJECTIVE, "cross_entropy", 4)
# Image i is 1 in channel i, so a mixed image's mean over its pixels says what it is made of.
IMAGES = np.broadcast_to(np.eye(8, dtype="f")[:, None, None], (8, 12, 10, 8))


def step(wrapper, seed=0):
    rest = {"labels": jnp.array(LABELS), "key": jax.random.key(seed), "step": 0}
    batch = hx.Batch(embeddings=None, inputs=jnp.array(IMAGES), **rest)
    seen = wrapper.forward(lambda images: images.mean(axis=(1, 2)), batch)
    return wrapper.loss(seen)[0], seen.embeddings, seen.inputs


def test_smoothing_is_cross_entropy_with_smoothed_labels():
    losses, embeddings, _ = step(wrappers.LabelSmoothing(CHECKED, 0.2, 4))
    targets = optax.smooth_labels(ONE_HOT, 0.2)
    assert_close(losses, optax.softmax_cross_entropy(OBJECTIVE.logits(embeddings), targets))


def test_weights_are_scikit_learns():
    losses = step(wrappers.ClassWeighting(CHECKED, np.bincount(LABELS)))[0]
    assert_close(losses, compute_sample_weight("balanced", LABELS) * step(CHECKED)[0])


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.4, 0), (0, 1.0), (0.4, 1.0)])
def test_labels_are_mixed_exactly_as_the_inputs_are(mixup, cutmix):
    mixing = wrappers.Mixing(wrappers.LabelSmoothing(CHECKED, 0.1, 4), mixup, cutmix)
    losses, shares, images = jax.jit(jax.vmap(lambda seed: step(mixing, seed)))(jnp.arange(400))
    targets = optax.smooth_labels(shares @ ONE_HOT, 0.1)
    logits = jax.vmap(OBJECTIVE.logits)(shares)
    assert_close(losses, optax.softmax_cross_entropy(logits, targets))

    own = np.asarray(images[:, 0, :, :, 0])
    is_cut = own.min(axis=(1, 2)) < own.max(axis=(1, 2))
    assert is_cut.mean() == pytest.approx(cutmix / (cutmix + bool(mixup)), abs=0.08)
    for mask in own[is_cut]:  # A box, or all but a box.
        assert {*mask.flat} == {0, 1} and min(map(np.linalg.matrix_rank, (mask, 1 - mask))) == 1
    if not cutmix:
        draws = np.random.default_rng(0).beta(mixup, mixup, 10_000)
        assert own.mean() == pytest.approx(np.maximum(draws, 1 - draws).mean(), abs=0.03)


ALL = {"augment.mixup": 0.2, "label_smoothing": 0.1, "class_weighting": "balanced"}


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["distarc", "virtual_softmax", "arcface", "sphereface2"])
def test_together_they_train_each_kind_of_loss(tmp_path, loss):
    chosen = ALL | {"loss.name": loss, "augment.cutmix": 1.0, "model.output_scale": 10}
    run = hx.train(own_parts.config(chosen), tmp_path, data=blobs(shape=(4, 4)))
    assert min(run.results["balanced_accuracy"], run.results["macro_f1"]) > 0.9


@pytest.mark.parametrize("option", ALL)
def test_each_reaches_the_step_and_is_refused_for_a_loss_of_the_whole_batch(option):
    data = blobs(labels=(0, 0, 0, 1, 2))
    plain, changed = (
        first_step(prepared(own_parts.config(chosen), data))[1]["loss"]
        for chosen in ({}, {option: 5.0 if "mixup" in option else ALL[option]})
    )
    assert abs(plain - changed) > 1e-4
    with pytest.raises(hx.UserError, match=f"{option} needs a loss per example"):
        prepared(own_parts.config({option: ALL[option], "loss.name": "proxy_anchor"}), data)


def test_cutmix_needs_images():
    with pytest.raises(hx.UserError, match="cutmix"):
        prepared(own_parts.config({"augment.cutmix": 1.0}), blobs())


@pytest.mark.filterwarnings("ignore:y_pred contains")
@pytest.mark.parametrize("seed", range(5))
def test_the_means_over_classes_are_scikit_learns(seed):
    labels, predicted = np.random.default_rng(seed).integers(12, size=(2, 20))
    assert outcomes.by_class(predicted, labels) == pytest.approx(
        {
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        }
    )
