"""A run is known by what its parts compute, and is never evaluated with other code."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.runs.readings import Probe
from tests import own_parts
from tests.helpers import ROOT, assert_close, blobs, loaded, rewound, snapshot

pytestmark = pytest.mark.slow

DATA = blobs()
X = DATA["x_test"]
activation = nnx.relu


class Net(nnx.Module):
    def __init__(self, task, rngs):
        self.first, self.last = nnx.Linear(6, 16, rngs=rngs), nnx.Linear(16, 4, rngs=rngs)

    def __call__(self, x):
        return self.last(activation(self.first(x)))


class Rewritten(Net):
    def __call__(self, inputs):
        hidden = inputs @ self.first.kernel[...] + self.first.bias[...]
        return self.last(jnp.where(hidden > 0, hidden, 0))


def edit(monkeypatch, helper):
    monkeypatch.setitem(globals(), "activation", helper)


def test_an_edited_helper_is_refused_in_the_old_folder_and_used_in_a_new_one(tmp_path, monkeypatch):
    config = own_parts.config({"epochs": 4, "checkpoint.every_steps": 20}, Net)
    old = hx.train(config, tmp_path / "old", data=DATA)
    stopped, trained = rewound(old.workdir, tmp_path / "stopped", 20), old.embed(X)
    before = snapshot(tmp_path)

    edit(monkeypatch, jnp.cos)
    for folder in (old.workdir, stopped):
        with pytest.raises(hx.UserError, match='code of the model "own" differs'):
            hx.train(config, folder, data=DATA)
    for use in (lambda run: run.embed(X), lambda run: run.encoder):
        with pytest.raises(hx.UserError, match="computes something else"):
            use(hx.load_run(old.workdir))
    assert snapshot(tmp_path) == before and (old.embed(X) == trained).all()

    new = hx.train(config, tmp_path / "new", data=DATA)
    assert_close(new.embed(X), new.encoder(jnp.asarray(X)))
    assert new.results["accuracy"] == new.history[-1]["val/accuracy"] == 1

    hx.register_model("own", Rewritten)
    assert_close(hx.train(config, stopped, data=DATA).embed(X), trained, 1e-4)


@dataclasses.dataclass
class Noise:
    level: float

    def __call__(self, key, inputs):
        return inputs + self.level * jax.random.normal(key, inputs.shape)


def scaled_loss(factor):
    return lambda e, w, y: factor * hx.losses.cross_entropy(e, w, y)


def with_margin(margin):
    return lambda e, w, y: hx.losses.arcface(e, w, y, margin=margin)


def with_gradient(is_stopped):
    def loss(e, w, y):
        return hx.losses.normface(e, jax.lax.stop_gradient(w) if is_stopped else w, y)

    return loss


def annealed(steps):
    class Annealed(hx.Objective):
        predicts_classes = False

        def __init__(self, task, rngs):
            pass

        def loss(self, batch):
            return jnp.minimum(batch.step / steps, 1) * (batch.embeddings**2).sum(axis=1)

    return Annealed


@pytest.mark.parametrize(
    ("register", "option", "make", "values"),
    [
        (hx.register_augmentation, "augment.name", Noise, (0.1, 0.11)),
        (hx.register_loss, "loss.name", scaled_loss, (1.0, 1.01)),
        (hx.register_loss, "loss.name", with_margin, (0.5, 0.49)),
        (hx.register_loss, "loss.name", with_gradient, (False, True)),
        (hx.register_loss, "loss.name", annealed, (1000, 2000)),
        (hx.register_regularizer, "regularizers", lambda p: lambda e, y: abs(e[:, 0]) ** p, (2, 3)),
        (hx.register_schedule, "schedule.name", lambda p: lambda steps: lambda n: p**n, (0.9, 0.8)),
    ],
)
def test_a_changed_part_differs_and_the_same_one_made_again_does_not(
    register, option, make, values
):
    def request(value):
        register("mine", make(value))
        return loaded(own_parts.config({option: "mine"}), DATA)[0]

    stored = request(values[0]).manifest
    assert request(values[0]).differences(stored) == []
    assert '"mine" differs in what it computes' in request(values[1]).differences(stored)[0]


def test_probes_that_were_stored_earlier_still_match():
    """What probes draw is part of the run folder's format."""
    hx.register_loss("mine", with_margin(0.5))
    hx.register_augmentation("mine", own_parts.mask)
    chosen = {"loss.name": "mine", "augment.name": "mine"}
    found = loaded(own_parts.config(chosen, own_parts.Net), DATA)[0].manifest.probes
    stored = json.loads((ROOT / "tests/stored/probes_2.json").read_text())
    assert found.keys() == stored.keys()
    assert [found[kind].changes(Probe(**probe)) for kind, probe in stored.items()] == [[]] * 3


def test_a_changed_loss_is_refused_only_once_it_is_used(tmp_path):
    hx.register_loss("mine", scaled_loss(1.0))
    run = hx.train(own_parts.config({"loss.name": "mine", "epochs": 1}), tmp_path, data=DATA)
    opened = hx.load_run(tmp_path, loss=scaled_loss(-1.0))
    assert (opened.embed(X) == run.embed(X)).all()
    with pytest.raises(hx.UserError, match="This loss computes something else"):
        opened.predict(X)


def test_a_sweep_never_averages_runs_of_two_codes(tmp_path):
    hx.register_loss("mine", scaled_loss(-1.0))
    config = own_parts.config({"loss.name": "mine", "epochs": 1})
    hx.sweep(config, tmp_path, seeds=[0], data=DATA)
    before = snapshot(tmp_path)
    hx.register_loss("mine", scaled_loss(1.0))
    with pytest.raises(hx.UserError, match='code of the loss "mine" differs'):
        hx.sweep(config, tmp_path, seeds=[0, 1], data=DATA)
    assert snapshot(tmp_path) == before


def test_freezing_leaves_the_users_module_as_it_was(tmp_path):
    module = Net(None, nnx.Rngs(0))
    before = jax.tree.map(np.array, nnx.state(module, nnx.Param))
    config = own_parts.config({"epochs": 1, "model.frozen": ["first"]}, lambda task, rngs: module)
    hx.train(config, tmp_path, data=DATA)
    jax.tree.map(np.testing.assert_array_equal, nnx.state(module, nnx.Param), before)
