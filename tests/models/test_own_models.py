import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.models.registry import MODELS
from tests import own_parts
from tests.helpers import (
    PAIR_TINY,
    assert_close,
    assert_same_bits,
    blobs,
    needs_eight_devices,
    rewound,
    stored_arrays,
)
from tests.own_parts import Bag, Net, bare_linen, bridged_linen, config, tokens

pytestmark = pytest.mark.slow

DATA = blobs()
X = DATA["x_test"].astype("f")


def by_hand(arrays, x):
    """The network in inference mode, from a checkpoint's arrays."""

    def get(name):
        return next(array for key, array in arrays.items() if key.endswith(name) and key[0] in "pv")

    hidden = (x - get("encoder.mean")) / get("encoder.deviation") @ get("first.kernel")
    hidden = (hidden + get("first.bias") - get("norm.mean")) / np.sqrt(get("norm.var") + 1e-5)
    hidden = np.maximum(hidden * get("norm.scale") + get("norm.bias"), 0)
    return hidden @ get("last.kernel") + get("last.bias")


@pytest.mark.parametrize("model", [Net, bare_linen, bridged_linen])
@pytest.mark.backend
def test_dropout_and_batch_norm_train_then_infer_and_resume_exactly(tmp_path, model):
    chosen = config({"checkpoint.every_steps": 30, "checkpoint.keep": 9}, model)
    run = hx.train(chosen, tmp_path / "run", data=DATA)
    arrays = stored_arrays(run.workdir)
    assert run.results["accuracy"] == 1
    assert np.abs(arrays["variables.encoder.backbone.module.norm.var"] - 1).mean() > 0.1
    assert_close(run.embed(X), by_hand(arrays, X))
    assert_close(jax.jit(run.encoder)(X[:1]), by_hand(arrays, X[:1]))

    hx.train(chosen, rewound(run.workdir, tmp_path / "again", 30), data=DATA)
    assert_same_bits(stored_arrays(tmp_path / "again"), arrays)


class Dropped(nnx.Module):
    def __init__(self, task, rngs):
        self.dropout, self.dim = nnx.Dropout(0.5, rngs=rngs), task.embedding_dim

    def __call__(self, x):
        return self.dropout(jnp.ones((x.shape[0], self.dim)))


class Keyed(Dropped):
    def __call__(self, x, *, key, training):
        kept = jax.random.bernoulli(key, 0.5, (x.shape[0], self.dim)) if training else 0.5
        return 2 * kept * jnp.ones((x.shape[0], self.dim))


@pytest.mark.parametrize("model", [Dropped, Keyed])
def test_each_step_drops_other_units_and_inference_none(tmp_path, model):
    hx.register_regularizer("kept", lambda embeddings, labels: embeddings @ 2.0 ** jnp.arange(4))
    chosen = {"epochs": 1, "logging.every_steps": 1, "regularizers": "kept(weight=0)"}
    run = hx.train(config(chosen | {"microbatches": 2}, model), tmp_path, data=DATA)
    assert len({record["loss/kept"] for record in run.history}) >= len(run.history) - 1
    np.testing.assert_array_equal(run.embed(X), 1)


@needs_eight_devices
def test_eight_devices_train_it_as_one_does(tmp_path):
    one, eight = (
        hx.train(config({"num_devices": n, "epochs": 1}, Net), tmp_path / f"{n}", data=DATA)
        for n in (1, 8)
    )
    assert one.history[-1]["loss"] == pytest.approx(eight.history[-1]["loss"], rel=1e-4)


@pytest.mark.parametrize("model", [Net, bare_linen])
def test_its_layers_can_be_frozen_by_their_own_names(tmp_path, model):
    chosen = {"model.frozen": ("first", "norm"), "checkpoint.keep": 9}
    run = hx.train(config(chosen, model), tmp_path, data=DATA)
    before, after = stored_arrays(tmp_path, 0), stored_arrays(tmp_path)
    changed = {name.split("module.")[-1] for name in after if (after[name] != before[name]).any()}
    assert "last.kernel" in changed and not {"first.kernel", "norm.scale"} & changed
    assert ("norm.mean" in changed) == (model is bare_linen)  # A Linen module sets its own mode.
    assert_close(run.embed(X), by_hand(after, X))


def test_token_ids_reach_the_model_as_they_are(tmp_path):
    np.savez(tmp_path / "tokens.npz", **tokens())
    run = hx.train(config({}, Bag), tmp_path / "run", data=tmp_path / "tokens.npz")
    ids = tokens()["x_test"]
    table = stored_arrays(run.workdir)["params.encoder.backbone.module.table.embedding"]
    assert_close(run.embed(ids), table[ids - 2**30].mean(axis=1))
    assert run.evaluate() == pytest.approx(run.results, rel=1e-4)
    assert run.evaluate(tokens())["accuracy"] == 1
    command = ["predict", run.workdir, tmp_path / "tokens.npz", "--array=x_test", "--out"]
    assert main([*map(str, command), str(tmp_path / "labels.csv")]) == 0
    written = np.loadtxt(tmp_path / "labels.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(written[:, 1], tokens()["y_test"])
    with pytest.raises(hx.UserError, match=r"value 0\.5, but this model is given integers"):
        run.embed(np.full((1, 5), 0.5))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"augment.noise": 0.1}, "Turn off augment.noise"),
        ({"data.standardize": "global"}, "as they"),
    ],
)
def test_what_would_change_token_ids_is_refused(tmp_path, chosen, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(chosen, Bag), tmp_path / "run", data=tokens())


def test_it_learns_from_pairs_too(tmp_path):
    hx.register_model("net", Net)
    chosen = {
        name: v for name, v in PAIR_TINY.items() if name not in ("model.hidden", "model.dropout")
    }
    chosen |= {"model.name": "net", "pairs.count": 300, "clusters.count": 3}
    run = hx.train(hx.get_config("sphere_pair:vectors", chosen), tmp_path, data=DATA)
    assert run.results["cluster_accuracy"] == 1


def test_opening_its_run_imports_nothing_and_asks_for_the_model(tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    chosen = config({"epochs": 1})
    chosen.model.name = "tests.own_parts:Net"
    chosen.model.width = 8
    expected = hx.train(chosen, tmp_path / "run", data=DATA).embed(X)
    MODELS.users.clear()
    run = hx.load_run(tmp_path / "run")
    assert run.results and run.config.model.width == 8
    with pytest.raises(hx.UserError, match=r"never imports code.*model=\.\.\."):
        run.embed(X)
    assert not MODELS.users
    np.testing.assert_array_equal(hx.load_run(tmp_path / "run", model=Net).embed(X), expected)
    with pytest.raises(hx.UserError, match="This model does not fit"):
        hx.load_run(tmp_path / "run", model=Bag)

    command = ["embed", str(tmp_path / "run"), str(tmp_path / "x.npy"), f"--out={tmp_path}/e.npz"]
    assert main(command) == 2 and "--model module:attribute" in capsys.readouterr().err
    assert main([*command, "--model=tests.own_parts:Net"]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "e.npz")["x_train"], expected)


def test_other_code_under_the_same_name_does_not_resume_a_run(tmp_path):
    hx.train(config({"epochs": 1}, Dropped), tmp_path, data=DATA)
    with pytest.raises(hx.UserError, match='the code of the model "own" differs'):
        hx.train(config({"epochs": 1}, Keyed), tmp_path, data=DATA)


def returning(function):
    class Faulty(Net):
        def __call__(self, x):
            return function(super().__call__(x))

    return Faulty


class NeedsMask(Net):
    def __call__(self, x, mask):
        return x


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            returning(lambda e: e[:, :3]),
            r'"own" returned float32 values of shape \(2, 3\).*\(2, 4\)',
        ),
        (returning(lambda e: (e, e)), '"own" returned a value of type tuple'),
        (returning(lambda e: e.astype(int)), '"own" returned int32 values'),
        (NeedsMask, "\"own\" cannot be called with a batch of inputs alone.*'mask'"),
        (lambda task, rngs: jnp.tanh, '"own" gave a value.*must be an NNX or a Linen module'),
        (lambda task: None, r'"own" must be an NNX module whose __init__ takes \(task, rngs\)'),
        (lambda task, rngs, width: None, '"own" has no default for "width"'),
        (lambda task, rngs, frozen=False: None, '"own" has the option "frozen", but model.frozen'),
    ],
)
def test_a_faulty_model_is_refused_by_name_before_the_folder_exists(tmp_path, model, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config({}, model), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


def test_an_error_in_the_model_keeps_its_traceback(tmp_path):
    def broken(embeddings):
        return {}["oops"]

    with pytest.raises(KeyError, match="oops") as raised:
        hx.train(config({}, returning(broken)), tmp_path, data=DATA)
    assert raised.traceback[-1].name == "broken"


def test_an_own_augmentation_gets_its_options_and_a_new_key_at_each_step(tmp_path):
    class Seen(hx.Objective):
        def __init__(self, task, rngs):
            pass

        def loss(self, batch):
            return jnp.mean(batch.inputs == 0)

        def scores(self, embeddings):
            return embeddings[:, :3]

    hx.register_loss("seen", Seen)
    hx.register_augmentation("mask", own_parts.mask)
    chosen = {"loss.name": "seen", "augment.name": "mask", "augment.fraction": 0.3}
    run = hx.train(config(chosen | {"logging.every_steps": 1}), tmp_path, data=DATA)
    masked = [record["loss"] for record in run.history]
    assert np.mean(masked) == pytest.approx(0.3, abs=0.02) and np.std(masked) > 0.02


@pytest.mark.parametrize(
    ("augmentation", "message"),
    [
        (lambda key, x: x[:, :2], r'"mine" returned float32 values of shape \(16, 2\).*\(16, 6\)'),
        (lambda key, x: None, '"mine" returned None'),
        (lambda x: x, r'"mine" must be a function of \(key, inputs\)'),
        (lambda key, x, noise=0.1: x, "augment.noise is one of ours"),
    ],
)
def test_a_faulty_augmentation_is_refused_by_name(tmp_path, augmentation, message):
    with pytest.raises(hx.UserError, match=message):
        hx.register_augmentation("mine", augmentation)
        hx.train(config({"augment.name": "mine"}), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


class Tied(nnx.Module):
    def __init__(self, task, rngs):
        self.a, self.b = (nnx.Linear(6, 6, rngs=rngs) for _ in range(2))
        self.b.kernel, self.norm = self.a.kernel, nnx.BatchNorm(6, use_scale=False, rngs=rngs)

    def __call__(self, x):
        self.sow(nnx.Intermediate, "seen", x)
        return self.b(self.norm(self.a(x)))[:, :4]


@pytest.mark.parametrize("frozen", ["a", "b"])
def test_shared_weights_stay_shared_when_frozen_and_in_the_encoder(tmp_path, frozen):
    old = hx.train(config({"epochs": 1}, Tied), tmp_path / "old", data=DATA)
    chosen = {"epochs": 1, "init_from": old.workdir, "model.frozen": [frozen, "norm"]}
    new = hx.train(config(chosen, Tied), tmp_path / "new", data=DATA)
    before, after = (run.encoder.backbone.module for run in (old, new))
    assert before.a.kernel is before.b.kernel and after.a.kernel is after.b.kernel
    np.testing.assert_array_equal(after.a.kernel[...], before.a.kernel[...])
    np.testing.assert_array_equal(after.norm.mean[...], before.norm.mean[...])
