"""What an objective can do to the step: forward, extras, logged terms and values per class."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hyperspace_jax as hx
from tests import own_parts
from tests.helpers import assert_close, blobs, first_step, needs_eight_devices, prepared

DATA = blobs()


class Base(hx.Objective):
    def __init__(self, task, rngs):
        self.weights = task.class_weights(rngs)

    def scores(self, embeddings):
        return embeddings @ self.weights[...].T

    def loss(self, batch):
        return hx.losses.cross_entropy(batch.embeddings, self.weights[...], batch.labels)


def job_of(objective, overrides=None, data=DATA):
    hx.register_loss("mine", objective)
    return prepared(own_parts.config({"loss.name": "mine"} | (overrides or {})), data)


def test_the_loss_and_the_regularisers_see_what_forward_returns():
    class Twice(Base):
        def forward(self, encoder, batch):
            difference = encoder(batch.inputs) - encoder(batch.inputs)
            return dataclasses.replace(batch, embeddings=difference)

    hx.register_regularizer("size", lambda embeddings, labels: jnp.abs(embeddings).mean())
    _, plain = first_step(job_of(Twice, {"regularizers": ["size"]}))
    assert plain["loss/size"] == 0 and plain["loss"] == pytest.approx(np.log(3))
    _, dropped = first_step(job_of(Twice, {"regularizers": ["size"], "model.dropout": 0.5}))
    assert dropped["loss/size"] > 0.01  # Each call draws its own dropout.


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"data.on_device": False, "microbatches": 2},
        {"sampler.per_class": 8, "data.ood_classes": ["2"]},
        {"data.validation_fraction": 0.4, "num_devices": None},
    ],
)
def test_extras_line_up_with_their_examples(overrides):
    class Compares(Base):
        views = 2

        def loss(self, batch):
            gap = jnp.abs(batch.extras["copy"] - batch.inputs).max()
            wrong = batch.extras["label"] != batch.labels
            return super().loss(batch), {"gap": gap, "wrong": wrong, "two": 2}

    data = DATA | {"extra_copy": DATA["x_train"], "extra_label": DATA["y_train"]}
    _, logged = first_step(job_of(Compares, overrides, data))
    assert [logged[f"loss/{name}"] for name in ("gap", "wrong", "two")] == [0, 0, 2]


def test_class_counts_are_those_of_the_examples_that_train():
    data = np.arange(600.0).reshape(100, 6), np.repeat([0, 1, 2], [50, 30, 20])
    assert job_of(Base, data=data).plan.task.class_counts.tolist() == [45, 27, 18]


class Numbered(Base):
    allows_sampling = True

    def __init__(self, task, rngs):
        super().__init__(task, rngs)
        self.number = task.per_class(np.arange(task.num_classes))

    def loss(self, batch):
        own = self.number[...][batch.labels]
        return super().loss(batch) + own, {"gap": jnp.abs(own - batch.extras["label"])}


@needs_eight_devices
@pytest.mark.parametrize(("shards", "fraction"), [(1, 1), (4, 1), (1, 0.5), (4, 0.5)])
def test_a_value_per_class_stays_with_its_class_when_those_are_sharded_and_sampled(
    shards, fraction
):
    data = blobs(range(203), train_rows=609)
    chosen = {"num_devices": 8, "head.shards": shards, "head.sample_fraction": fraction}
    chosen |= {"optimizer.name": "sgd", "data.on_device": False, "optimizer.clip_norm": None}
    job = job_of(Numbered, chosen, data | {"extra_label": data["y_train"]})
    labels = np.asarray(job.stages[0].feed(0)(1)["labels"])
    state, logged = first_step(job)
    gradient = state.optimizer["momentum"].trace["objective"]["number"]
    assert logged["loss/gap"] == 0 and len(gradient.addressable_shards[0].data) == -(-203 // shards)
    assert_close(gradient[:203], np.bincount(labels, minlength=203) / 16)


def objective_with(**methods):
    return type("Faulty", (Base,), methods)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (objective_with(forward=lambda self, f, batch: f(batch.inputs)), "forward of the loss"),
        (objective_with(forward=lambda self, f, batch: batch), "forward of the loss"),
        (objective_with(loss=lambda self, batch: batch.extras["soft"]), "Add extra_soft"),
        (objective_with(loss=lambda self, b: (b.embeddings[:, 0], {"a": "b"})), 'as "a"'),
        (objective_with(__init__=lambda self, task, rngs: task.per_class([1, 2])), "3 classes"),
    ],
)
def test_a_fault_is_refused_by_name(objective, message):
    with pytest.raises(hx.UserError, match=message):
        job_of(objective)


def test_any_margin_gives_the_known_losses_and_a_finite_gradient_at_the_poles():
    e, w = np.random.default_rng(0).normal(size=(2, 8, 5)).astype("f")
    y, margins = np.arange(8), np.linspace(0, 0.4, 8, dtype="f")
    logits = np.array(hx.geometry.sphere.pairwise_cosine(e, w), float) - np.diag(margins)
    expected = np.log(np.exp(8 * logits).sum(axis=1)) - 8 * np.diag(logits)
    assert_close(hx.losses.margin_softmax(e, w, y, target=lambda c: c - margins, scale=8), expected)

    def by_angle(e):
        return hx.losses.margin_softmax(e, w, y, target=lambda c: jnp.cos(jnp.arccos(c) + 0.3))

    assert_close(by_angle(w + e / 2), hx.losses.arcface(w + e / 2, w, y, margin=0.3), 1e-3)
    for pole in (w, -w):
        assert np.isfinite(jax.grad(lambda e: by_angle(e).sum())(pole)).all()
