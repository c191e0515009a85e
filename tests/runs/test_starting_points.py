"""A finished run is continued, fine-tuned, differentiated and exported."""

import shutil

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.formats import class_folders
from tests.helpers import (
    PAIR_TINY,
    assert_close,
    assert_same_bits,
    blobs,
    rewound,
    run_python,
    stored_arrays,
    tiny_config,
)
from tests.own_parts import Bag, Net, bare_linen, config, tokens

pytestmark = pytest.mark.slow

DATA, OTHER = blobs(), blobs(labels=("w", "x", "y", "z"), seed=1)
X = DATA["x_test"].astype("f")
KEPT = {"checkpoint.every_steps": 30, "checkpoint.keep": 9}


def learnt(workdir, step, part):
    arrays = stored_arrays(workdir, step).items()
    named = {name.partition(".")[2]: array for name, array in arrays if name[0] in "pv"}
    return {name: array for name, array in named.items() if name.startswith(part)}


def test_the_refusal_of_more_epochs_names_init_from_which_continues(finished_run, tmp_path):
    with pytest.raises(hx.UserError, match=f"epochs was 12.*init_from={finished_run.workdir}"):
        hx.train(tiny_config({"epochs": 20}), finished_run.workdir, data=DATA)
    hx.train(
        tiny_config(KEPT | {"init_from": finished_run.workdir, "seed": 1}), tmp_path, data=DATA
    )
    assert_same_bits(learnt(tmp_path, 0, ""), learnt(finished_run.workdir, None, ""))


def test_fine_tuning_keeps_the_network_and_its_scaling_and_outlives_its_source(tmp_path):
    old = hx.train(config({}, Net), tmp_path / "old", data=DATA)
    chosen = config(
        KEPT | {"init_from": old.workdir, "model.frozen": ["first"], "model.rate": 0}, Net
    )
    with pytest.warns(UserWarning, match=r"model\.rate was 0\.2 and is now 0"):
        new = hx.train(chosen, tmp_path / "new", data=OTHER)
    start, source = learnt(new.workdir, 0, "encoder"), learnt(old.workdir, None, "encoder")
    assert {name for name in start if (start[name] != source[name]).any()} == {
        "encoder.backbone.module.dropout.rngs.count"
    }
    assert new.class_names == tuple("wxyz") and new.results["accuracy"] == 1

    shutil.rmtree(old.workdir)
    hx.train(chosen, rewound(new.workdir, tmp_path / "again", 30), data=OTHER)
    assert_same_bits(stored_arrays(tmp_path / "again"), stored_arrays(new.workdir))
    hx.train(config({"seed": 1, "epochs": 1}, Net), old.workdir, data=DATA)
    with pytest.raises(hx.UserError, match="the weights of init_from differ"):
        hx.train(chosen, new.workdir, data=OTHER)


def test_as_many_other_classes_get_a_new_head(finished_run, tmp_path):
    chosen, data = tiny_config(KEPT | {"epochs": 1}), blobs(labels=tuple("abc"))
    hx.train(chosen, tmp_path / "fresh", data=data)
    chosen.init_from = finished_run.workdir
    hx.train(chosen, tmp_path / "tuned", data=data)
    assert_same_bits(*(learnt(tmp_path / name, 0, "objective") for name in ("fresh", "tuned")))


@pytest.mark.long
def test_image_files_are_framed_as_they_were(tmp_path):
    class_folders(tmp_path / "photos")
    chosen = {"epochs": 1, "batch_size": 4}
    sized = tiny_config(chosen | {"data.image_size": 8}, "distarc:images")
    old = hx.train(sized, tmp_path / "old", data=tmp_path / "photos")
    still = {"init_from": old.workdir, "model.frozen": "*"}
    new = hx.train(
        tiny_config(chosen | still, "distarc:images"), tmp_path / "new", data=tmp_path / "photos"
    )
    files = sorted((tmp_path / "photos").rglob("*.*"))[:3]
    np.testing.assert_array_equal(new.embed(files), old.embed(files))


@pytest.mark.parametrize(
    ("chosen", "data", "message"),
    [
        ({"model.hidden": (16, 16)}, DATA, r"no encoder\.backbone\.hidden\.1\.bias of shape"),
        ({"model.hidden": ()}, DATA, r"also has params\.encoder\.backbone\.hidden\.0"),
        ({}, blobs(shape=(7,)), "does not fit this one"),
        ({"data.standardize": "none"}, DATA, "the run in init_from has 'feature'"),
        ({"init_from": "nowhere"}, DATA, "nowhere, which has no run.json"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(finished_run, tmp_path, chosen, data, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(
            tiny_config({"init_from": finished_run.workdir} | chosen), tmp_path / "run", data=data
        )
    assert not (tmp_path / "run").exists()


def test_the_encoder_works_under_jit_and_grad_and_is_a_copy(finished_run):
    run = hx.load_run(finished_run.workdir)
    expected = run.embed(X)
    on_one = jax.device_put(X, jax.devices()[-1])
    assert_close(nnx.jit(lambda encoder, x: encoder(x))(run.encoder, on_one), expected)
    slope, nudge = jax.grad(lambda x: run.encoder(x).sum())(X[:1]), np.eye(6, dtype="f") / 100
    assert_close(slope[0], 50 * (run.embed(X[:1] + nudge) - run.embed(X[:1] - nudge)).sum(1), 1e-2)

    gradient = nnx.grad(lambda encoder: encoder(X).sum())(run.encoder)
    nnx.update(run.encoder, gradient)
    np.testing.assert_array_equal(run.embed(X), expected)


def test_probabilities_are_the_softmax_at_the_fitted_temperature(tmp_path):
    run = hx.train(config({"epochs": 1}), tmp_path / "labels", data=DATA)
    weights, bias = run.objective.head()
    logits = (run.embed(X) @ weights.T + bias) / run.results["temperature"]
    assert_close(run.predict_proba(X), special.softmax(logits, axis=1), 1e-4)
    np.testing.assert_array_equal(run.predict_proba(X).argmax(axis=1), run.predict(X))

    chosen = PAIR_TINY | {"pairs.count": 99, "clusters.count": 3, "epochs": 1}
    paired = hx.train(hx.get_config("sphere_pair:vectors", chosen), tmp_path / "pairs", data=DATA)
    with pytest.raises(hx.UserError, match="no probabilities"):
        paired.predict_proba(X)
    assert_exports(paired, X, tmp_path / "model.jax")


def assert_exports(run, x, path):
    run.export(path)
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    assert exported.platforms == ("cpu", "cuda", "tpu") and exported.nr_devices == 1
    for count in (1, 5):
        assert_close(exported.call(x[:count]), run.embed(x[:count]), 1e-4)


@pytest.mark.backend
@pytest.mark.parametrize(("model", "data"), [(Net, DATA), (bare_linen, DATA), (Bag, tokens())])
def test_own_models_export_for_any_batch_size(tmp_path, model, data):
    run = hx.train(config({"epochs": 1}, model), tmp_path / "run", data=data)
    assert_exports(run, data["x_test"], tmp_path / "model.jax")


@pytest.mark.parametrize(
    "chosen",
    [
        {"model.name": "cnn", "model.input_size": 12},
        {"model.name": "vit", "model.patch_size": 4, "model.width": 64, "model.depth": 1},
        {"model.name": "vgg", "model.depth": 1},
        {"model.name": "resnet18"},
        {"model.name": "iresnet50"},
    ],
    ids=lambda chosen: chosen["model.name"],
)
@pytest.mark.long
def test_image_networks_export_and_take_pixels(tmp_path, chosen):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)
    quick = {"epochs": 1, "batch_size": 8, "logging.plots": False, "logging.progress": False}
    chosen = hx.get_config("distarc:images", chosen | quick | {"data.validation_fraction": 0})
    run = hx.train(chosen, tmp_path / "run", data=(pixels, np.arange(8) % 2))
    assert_exports(run, pixels, tmp_path / "model.jax")


def test_a_model_that_needs_its_batch_size_says_so(tmp_path):
    class Counting(Net):
        def __call__(self, x):
            return super().__call__(x.reshape(len(x), -1))

    run = hx.train(config({"epochs": 1}, Counting), tmp_path, data=DATA)
    with pytest.raises(hx.UserError, match='"own" cannot be exported for any batch size'):
        run.export(tmp_path / "model.jax")


def test_the_commands_file_runs_without_this_library_or_flax(finished_run, tmp_path, capsys):
    command = ["export", str(finished_run.workdir), "--out", str(tmp_path / "model.jax")]
    assert (main(command), main(command)) == (0, 2) and "exists" in capsys.readouterr().err
    np.save(tmp_path / "x.npy", X)
    code = """
import sys
sys.modules.update(dict.fromkeys(["hyperspace_jax", "flax", "optax", "orbax"]))
import jax, numpy as np
model = jax.export.deserialize(open("model.jax", "rb").read())
np.save("embeddings.npy", model.call(np.load("x.npy")))
"""
    run_python(code, cwd=tmp_path)
    assert_close(np.load(tmp_path / "embeddings.npy"), finished_run.embed(X))
