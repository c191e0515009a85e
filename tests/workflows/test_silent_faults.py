"""Inputs that could give a wrong answer with no sign of it."""

import errno
import functools
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hyperspace_jax as hx
from hyperspace_jax.data import sources
from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.io import files
from tests.helpers import blobs, loaded, rewound, tiny_config

pytestmark = pytest.mark.slow

DATA = blobs(shape=(4,))
Y = DATA["y_train"]
FRAME = pd.DataFrame(DATA["x_train"] * [1, 2, 5, 10], columns=list("abcd"))
COMPARISONS = {
    "score": lambda x: hx.ood.fit("mahalanobis", FRAME, Y).score(x),
    "calibration": lambda x: hx.ood.fit("mahalanobis", FRAME, Y, calibration=x).threshold,
    "nearest": lambda x: hx.geometry.neighbors.nearest(x, FRAME, k=1).indices,
    "knn_accuracy": lambda x: hx.metrics.knn_accuracy(FRAME, Y, x, Y),
    "linear_probe_accuracy": lambda x: hx.metrics.linear_probe_accuracy(FRAME, Y, x, Y),
    "retrieval": lambda x: hx.metrics.retrieval(FRAME, Y, gallery=(x, Y))["map"],
    "match_ranks": lambda x: hx.metrics.match_ranks(x, Y, FRAME, Y),
    "assign": lambda x: hx.clustering.fit(FRAME, 3).assign(x),
}


@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_two_data_frames_are_matched_by_name(compare):
    expected = compare(FRAME.to_numpy())
    for other in (FRAME[list("dcba")], pd.DataFrame(FRAME.to_numpy())):
        np.testing.assert_array_equal(compare(other), expected)
    with pytest.raises(hx.UserError, match='lacks the columns "d"'):
        compare(FRAME.rename(columns={"d": "e"}))


def test_a_saved_detector_keeps_the_names_and_passes_through_jit(tmp_path):
    hx.ood.fit("mahalanobis", FRAME, Y).save(tmp_path / "saved.npz")
    detector = hx.ood.load(tmp_path / "saved.npz")
    traced = jax.jit(lambda own, x: own.score(x))(detector, FRAME.to_numpy())
    np.testing.assert_allclose(detector.score(FRAME[list("dcba")]), traced, rtol=1e-4)


def test_an_ood_table_is_matched_to_the_training_table(tmp_path):
    FRAME[list("dcba")].to_csv(tmp_path / "far.csv", index=False)
    config = tiny_config({"ood.sets": [tmp_path / "far.csv"], "ood.detectors": "knn"})
    _, dataset = loaded(config, FRAME.assign(label=Y))
    np.testing.assert_allclose(dataset.ood_sets["far"], FRAME, rtol=1e-6)


def test_columns_with_other_names_are_other_data():
    table = FRAME.assign(label=Y)
    first, second = (loaded(tiny_config(), t)[0] for t in (table, table.rename(columns={"a": "z"})))
    assert first.differences(second.manifest) == ["the columns have other names"]


def test_a_folders_name_is_no_pattern(tmp_path):
    config = tiny_config({"checkpoint.every_steps": 20, "checkpoint.keep": 9})
    run = hx.train(config, tmp_path / "sweep[1]" / "a*", data=DATA)
    resumed = hx.train(config, rewound(run.workdir, tmp_path / "[b]?", 20), data=DATA)
    np.testing.assert_array_equal(resumed.embed(DATA["x_test"]), run.embed(DATA["x_test"]))

    shutil.rmtree(run.workdir / "checkpoints" / str(run.step))
    with pytest.raises(hx.UserError, match=f"results of step {run.step}, but no checkpoint"):
        hx.load_run(run.workdir).predict(DATA["x_test"])
    with pytest.raises(hx.UserError, match="no checkpoint after"):
        hx.train(tiny_config({"init_from": run.workdir}), tmp_path / "next", data=DATA)


def test_a_tuned_sweep_refuses_an_earlier_calls_runs_before_it_trains(tmp_path):
    config, tune = tiny_config({"epochs": 1}), {"optimizer.weight_decay": [0.0]}
    hx.sweep(config, tmp_path, tune=tune, seeds=[1], data=DATA)
    with pytest.raises(hx.UserError, match="the data differs"):
        hx.sweep(config, tmp_path, tune=tune, seeds=[0, 1], data=blobs(shape=(4,), seed=1))
    assert len(list(tmp_path.rglob("run.json"))) == 1


@pytest.mark.parametrize(
    ("option", "value"),
    [("checkpoint.keep_best", True), ("evaluation.probes", True), ("data.split_seed", 3)],
)
def test_an_option_that_needs_held_out_examples_says_so(option, value):
    config = tiny_config({"data.validation_fraction": 0, option: value})
    with pytest.warns(UserWarning, match=f"{option} has no effect"):
        loaded(config, (DATA["x_train"], Y))


def test_a_function_that_only_compares_examples_is_refused(tmp_path):
    def pull(embeddings, weights, labels):
        return jnp.mean((labels[:, None] == labels) * (embeddings @ embeddings.T) ** 2, axis=1)

    hx.register_loss("pull", pull)
    with pytest.raises(hx.UserError, match="predicts no classes"):
        hx.train(tiny_config({"loss.name": "pull", "epochs": 1}), tmp_path, data=DATA)


def test_an_offset_that_float32_cannot_hold_is_refused():
    hx.clustering.fit(DATA["x_train"] + [0, 1e4, 0, 0], 2)
    with pytest.raises(hx.UserError, match=r"feature 2 stays so close to 1\.7e\+09"):
        hx.clustering.fit(DATA["x_train"] + [0, 1.7e9, 0, 0], 2)


@pytest.mark.parametrize(
    "loss",
    [
        hx.losses.arcface,
        hx.losses.cosface,
        functools.partial(hx.losses.distarc, radii=np.array([1.0, 2, 3])),
    ],
)
def test_a_margin_in_degrees_is_never_used(loss):
    def at(margin):
        return loss(DATA["x_train"][:3], np.eye(3, 4), Y[:3], margin=margin)

    with pytest.raises(ValueError, match=r"28\.6"):
        at(28.6)
    assert np.isnan(jax.jit(at)(28.6)).all() and np.isfinite(jax.jit(at)(0.5)).all()


def test_minus_one_is_not_taken_for_true_nor_a_fraction_for_a_percentile():
    x, signs = DATA["x_train"][:2], np.array([1, -1])
    assert np.isnan(hx.losses.sphere_pair(x, x[::-1], signs)).tolist() == [False, True]
    for metric in (
        lambda: hx.metrics.pairs_satisfied([0, 1], [0, 0], signs),
        lambda: hx.metrics.mcnemar(signs, [True, True]),
        lambda: hx.metrics.ece([0.5, 0.5], signs),
    ):
        with pytest.raises(hx.UserError, match="holds -1"):
            metric()
    with pytest.raises(hx.UserError, match="no fraction"):
        hx.ood.fit("react", np.abs(x), head=(np.eye(3, 4), None), percentile=0.9)


def test_dim_16_bit_images_are_refused_where_no_run_gives_their_scale(tmp_path):
    Image.fromarray(np.array([[20, 120]], np.uint16)).save(tmp_path / "cell.png")
    with pytest.raises(hx.UserError, match=r"16 bits.*nearly black"):
        Reader(None, ResizeCrop(2, 2)).checked([tmp_path / "cell.png"], "x")


@pytest.mark.parametrize(
    "splits",
    [
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("train/train", "test/test"),
        ("train/images", "test/images"),
        ("training_set", "test_set"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*seg_pred is no split")
def test_splits_are_found_as_archives_unpack_them(tmp_path, splits):
    for split in splits:
        for name in ("",) if "pred" in split else ("forest", "sea"):
            (tmp_path / split / name).mkdir(parents=True)
            Image.new("L", (2, 2)).save(tmp_path / split / name / "0.png")
    found = sources.read_source(str(tmp_path))
    assert found["y_train"].tolist() == found["y_test"].tolist() == ["forest", "sea"]


@pytest.mark.parametrize(
    ("folders", "split", "labels"),
    [
        (("freight_train/a", "test_tube/b"), "y_train", ["freight_train", "test_tube"]),
        (("train/images", "train/text", "test/images"), "y_test", ["images"]),
    ],
)
def test_a_class_may_be_named_like_a_split_or_a_wrapper(tmp_path, folders, split, labels):
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / folder / "0.png")
    assert sources.read_source(str(tmp_path))[split].tolist() == labels


def test_a_failed_write_names_the_file_and_the_reason(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write .*/out\.csv: No space left") as caught:
        files.write_text(tmp_path / "out.csv", "a")
    assert caught.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())
