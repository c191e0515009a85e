import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.objectives import registry
from tests.helpers import blobs, snapshot, tiny_config

PLUGIN = """
import jax, jax.numpy as jnp

SHARPNESS = 1.0

def closeness(embeddings, weights):
    return -SHARPNESS * jnp.sum((embeddings[:, None] - weights) ** 2, axis=-1)

def nearest(embeddings, weights, labels, *, temperature=10):
    logits = jax.nn.log_softmax(closeness(embeddings, weights) / temperature)
    return -jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
"""


@pytest.fixture
def plugin_module(tmp_path, monkeypatch):
    """Writes `my_losses.py`, and forgets it as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=PLUGIN):
        (tmp_path / "my_losses.py").write_text(text)
        sys.modules.pop("my_losses", None)
        registry.LOSSES.users.clear()

    write()
    yield write
    sys.modules.pop("my_losses", None)


def test_a_function_named_by_module_trains_and_is_never_imported_on_opening(
    tmp_path, plugin_module
):
    data, workdir = blobs(), tmp_path / "run"
    overrides = {"loss.name": "my_losses:nearest", "loss.temperature": "2.5"}
    trained = hx.train(tiny_config(overrides), workdir, data=data)
    assert trained.results["accuracy"] == 1
    assert trained.config.loss.temperature == 2.5

    plugin_module()
    opened = hx.load_run(workdir)
    np.testing.assert_array_equal(opened.embed(data["x_test"]), trained.embed(data["x_test"]))
    assert opened.config.loss.name == "my_losses:nearest"
    with pytest.raises(hx.UserError, match="never imports code"):
        opened.predict(data["x_test"])
    with pytest.raises(hx.UserError, match="holds another run"):
        hx.train(tiny_config(), workdir, data=data)
    assert "my_losses" not in sys.modules
    named = hx.load_run(workdir, loss="my_losses:nearest")
    np.testing.assert_array_equal(named.predict(data["x_test"]), data["y_test"])

    before = snapshot(workdir)
    plugin_module(PLUGIN.replace("SHARPNESS = 1.0", "SHARPNESS = 2.00"))
    with pytest.raises(hx.UserError, match=r"the code of the loss .* differs"):
        hx.train(tiny_config(overrides), workdir, data=data)
    assert snapshot(workdir) == before
    with pytest.raises(hx.UserError, match="computes something else"):
        hx.load_run(workdir, loss="my_losses:nearest").predict(data["x_test"])


class TwoViews(hx.Objective):
    """Uses a submodule, random state, a weakly typed parameter and a running count."""

    views = 2

    def __init__(self, task, rngs, *, pull: float = 0.1, cap: float | None = None):
        self.head = nnx.Linear(task.embedding_dim, task.num_classes, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.temperature = nnx.Param(jnp.array(1.0))
        self.matched_pairs = nnx.Variable(jnp.array(0))
        self.pull = pull

    def loss(self, batch):
        first, second = batch.inputs[::2], batch.inputs[1::2]
        matched = (batch.labels[::2] == batch.labels[1::2]) & (first != second).any(axis=1)
        self.matched_pairs[...] += matched.sum()
        logits = self.head(self.dropout(batch.embeddings)) * self.temperature[...]
        fit = -jax.nn.log_softmax(logits)[jnp.arange(len(logits)), batch.labels].mean()
        return fit + self.pull * jnp.mean((batch.embeddings[::2] - batch.embeddings[1::2]) ** 2)

    def scores(self, embeddings):
        return self.head(embeddings)


def test_an_objective_with_its_own_state_trains_on_two_views(tmp_path):
    hx.register_loss("two_views", TwoViews)
    config = tiny_config({"augment.noise": 0.1})
    config.loss.name = "two_views"
    config.loss.cap = "3"
    run = hx.train(config, tmp_path, data=blobs())
    assert run.results["accuracy"] == 1
    assert run.config.loss.to_dict() == {"name": "two_views", "pull": 0.1, "cap": 3.0}
    assert run.objective.temperature[...] != 1
    assert run.objective.matched_pairs[...] == run.step * config.batch_size


def test_a_users_name_wins_over_a_built_in_one_but_not_in_stored_runs(finished_run):
    hx.register_loss("distarc", hx.losses.virtual_softmax)
    assert registry.LOSSES.find("distarc") is hx.losses.virtual_softmax
    figures = hx.load_run(finished_run.workdir).evaluate()
    assert figures == pytest.approx(finished_run.results, abs=1e-5)
    with pytest.raises(hx.UserError, match="built-in loss"):
        hx.load_run(finished_run.workdir, loss="cosface")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x, w, y: (x @ w.T).mean(), "one loss per example, not their mean"),
        (lambda x, w, y: x @ w.T, r"returned shape \(16, 3\)"),
        (lambda x, w, y: None, "returned None"),
    ],
)
def test_a_loss_of_the_wrong_shape_is_refused_before_the_folder_exists(tmp_path, loss, message):
    hx.register_loss("wrong", loss)
    with pytest.raises(hx.UserError, match=message):
        hx.train(tiny_config({"loss.name": "wrong"}), tmp_path / "run", data=blobs())
    assert not (tmp_path / "run").exists()


class NoScores(hx.Objective):
    def __init__(self, task, rngs):
        self.weights = task.class_weights(rngs)

    def loss(self, batch):
        return batch.embeddings.sum()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (3, "must be a function"),
        (lambda x, y: x, "must be a function"),
        (lambda x, w, y, *, margin: x, 'no default for "margin"'),
        (NoScores, 'no method "scores"'),
    ],
)
def test_registering_something_unusable_says_why(loss, message):
    with pytest.raises(hx.UserError, match=message):
        hx.register_loss("unusable", loss)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent_module:f", "Cannot import"), ("my_losses:nearst", 'Did you mean "nearest"')],
)
def test_a_wrong_module_or_attribute_is_named(plugin_module, name, message):
    with pytest.raises(hx.UserError, match=message):
        tiny_config({"loss.name": name})


def test_distarc_warns_when_embeddings_stay_short_of_their_spheres(tmp_path):
    config = tiny_config({"loss.scale": 30, "loss.distance_weight": 0, "model.output_scale": 0.1})
    with pytest.warns(UserWarning, match="have not reached their spheres"):
        run = hx.train(config, tmp_path, data=blobs())
    assert run.results["accuracy"] < 0.5 < run.results["accuracy_by_angle"]


def test_one_of_our_losses_under_a_users_name_is_known_by_what_it_computes(tmp_path):
    hx.register_loss("mine", functools.partial(hx.losses.cosface, scale=8.0))
    config = tiny_config({"loss": {"name": "mine"}, "epochs": 1})
    results = hx.train(config, tmp_path, data=blobs()).results
    hx.register_loss("mine", functools.partial(hx.losses.arcface, margin=0.35, scale=8.0))
    with pytest.raises(hx.UserError, match="another run"):
        hx.train(config, tmp_path, data=blobs())

    hx.register_loss("mine", functools.partial(hx.losses.cosface, scale=8.0))
    assert hx.train(config, tmp_path, data=blobs()).results == results
