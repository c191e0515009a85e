"""Inputs on which a default could give a wrong figure with no more than a warning."""

import csv
import inspect
import io
import math

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logsumexp

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.evaluation.detection import MISSING, with_means
from hyperspace_jax.io import formatting
from hyperspace_jax.objectives.registry import BUILT_IN
from hyperspace_jax.runs import checkpoints
from tests import own_parts
from tests.formats import class_folders
from tests.helpers import assert_close, blobs, labelled_dataset, prepared, tiny_config

pytestmark = pytest.mark.slow

DATA = blobs(train_rows=600)
X, Y = DATA["x_train"], DATA["y_train"]
HEAD = np.array([X[label == Y].mean(axis=0) for label in range(3)]), None


@pytest.mark.filterwarnings("ignore:ReAct")
@pytest.mark.parametrize("name", [*hx.ood.names(), "hac(normalize=true)"])
def test_every_detector_flags_embeddings_that_are_far_too_long(name, tmp_path):
    hx.ood.fit(name, X[:400], Y[:400], head=HEAD, calibration=X[400:]).save(tmp_path / "d.npz")
    detector = hx.ood.load(tmp_path / "d.npz")
    both = np.concatenate([1000 * X[:50], X[400:]]).astype("f")
    flags = detector.is_ood(both)
    assert flags[:50].all() and flags[50:].mean() <= 0.05
    assert np.mean(jax.jit(detector.is_ood)(both) != flags) <= 1 / 250  # One sets the threshold.


def test_traced_flags_agree_where_float32_rounds_the_probability_to_one():
    near, far = (X[:, :3] / 4 + size * np.eye(3)[Y] for size in (30, 20))
    detector = hx.ood.fit("msp", near[:400], head=(np.eye(3), None), calibration=near[400:])
    assert detector.is_ood(far).all() and jax.jit(detector.is_ood)(far.astype("f")).all()


@pytest.mark.parametrize("name", ["hac(k=1)", "hac_she(k=1)"])
def test_narrow_cones_still_accept_what_they_promise(name):
    random = np.random.default_rng(0)
    centres = 9 * np.eye(3, 2)
    train, held = (centres[Y] + random.normal(size=(600, 2)) for _ in range(2))
    detector = hx.ood.fit(
        name, train, Y, head=(centres, -(centres**2).sum(axis=1) / 2), calibration=held, keep=0.998
    )
    assert np.mean(detector.explain(held).rows < 0) > 0.004
    assert detector.is_ood(held).mean() <= 0.002 and detector.is_ood(held + 500).all()


def test_no_mean_is_given_while_an_ood_set_is_missing():
    found = {"ood/knn/a/auroc": 0.5, "ood/knn/b/auroc": 1.0}
    assert with_means(found)["ood/knn/mean_auroc"] == 0.75
    assert "ood/knn/mean_auroc" not in with_means(found | {MISSING: 1})


def test_a_large_offset_changes_nothing_in_a_run_and_is_refused_elsewhere(tmp_path):
    offset = np.array([1e9, 0, 0, 0, 0, -3e6])
    chosen = {"epochs": 2, "ood.detectors": ["odin"], "data.empty_cells": "fill"}
    runs = [
        hx.train(
            own_parts.config(chosen),
            tmp_path / str(at),
            data=pd.DataFrame(x, columns=[*"abcdef"]).assign(label=Y),
        )
        for at, x in enumerate((X, X + offset))
    ]
    plain, moved = (hx.load_run(run.workdir) for run in runs)
    assert_close(moved.embed(X + offset), plain.embed(X), 1e-3)
    assert_close(*(run.detectors["odin"].score(x) for run, x in ((moved, X + offset), (plain, X))))
    assert moved.evaluate((DATA["x_test"] + offset, DATA["y_test"]))["accuracy"] == 1
    gap = pd.DataFrame([[np.nan, *X[0, 1:]]], columns=[*"abcdef"])
    assert_close(moved.embed(gap + offset), plain.embed(gap), 1e-3)
    for use in (hx.evaluate, hx.metrics.retrieval):
        with pytest.raises(hx.UserError, match="feature 1 stays so close to"):
            use(X + offset, Y)


@pytest.mark.parametrize("scale", [1e20, 1e-20])
def test_embeddings_whose_squares_float32_cannot_hold_are_refused(scale):
    for use in (hx.evaluate, hx.metrics.retrieval, lambda x, y: hx.ood.fit("knn", x)):
        with pytest.raises(hx.UserError, match="squares"):
            use(scale * X, Y)


def test_dim_images_get_one_scale_which_the_run_keeps(tmp_path):
    for at in range(12):
        (folder := tmp_path / "photos" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((4, 4), 93 * at, np.uint16)).save(folder / f"{at:02}.png")
    config = tiny_config({"epochs": 1, "batch_size": 4, "data.validation_fraction": 0})
    pixels = np.asarray(labelled_dataset(config, tmp_path / "photos").train.inputs)
    assert sorted(pixels[:, 0, 0, 0]) == [round(93 * at * 255 / 1023) for at in range(12)]
    run = hx.train(config, tmp_path / "run", data=tmp_path / "photos")
    assert_close(run.embed([tmp_path / "photos/a/02.png"]), run.embed(pixels[1:2]))


def test_labels_that_look_alike_are_refused_merged_or_kept():
    labels = np.array(["cat", "dog", "Cat"])[Y[:-2]]
    with pytest.raises(hx.UserError, match=r"data\.similar_labels=merge"):
        labelled_dataset(tiny_config(), (X[:-2], labels))
    for choice, names in (("merge", ("cat", "dog")), ("keep", ("Cat", "cat", "dog"))):
        config = tiny_config({"data.similar_labels": choice})
        assert labelled_dataset(config, (X[:-2], labels)).classes.names == names


def test_a_run_that_keeps_such_labels_gets_every_metric_and_plot(tmp_path):
    names = ["cat", "Cat", "NA"]
    tree = hx.LabelTree.from_edges([("a", "cat"), ("a", "Cat"), ("b", "NA")], names)
    chosen = {"data.similar_labels": "keep", "logging.plots": True, "model.embedding_dim": 2}
    chosen |= {"ood.detectors": "hac", "evaluation.extra": "probes,kmeans,retrieval,cosines"}
    data = blobs(names, train_rows=300)
    run = hx.train(tiny_config(chosen | {"epochs": 2}), tmp_path, data=data, tree=tree)
    assert run.evaluate(data)["accuracy"] == run.results["accuracy"]
    assert {*run.detectors["hac"].explain(run.embed(data["x_train"])).labels} - {None} == {*names}


def test_the_last_classes_are_those_with_the_highest_numbers(tmp_path):
    photos = class_folders(tmp_path, [*map(str, range(1, 13))])
    config = tiny_config({"data.test_class_fraction": 0.5})
    assert labelled_dataset(config, photos).classes.names == tuple("123456")


def test_small_classes_get_balanced_batches_and_are_searched_among_the_training_examples(tmp_path):
    data, chosen = blobs(range(100), train_rows=1000), tiny_config({"loss.name": "triplet"})
    fed = prepared(chosen, data).stages[0].feed(0)(1)
    assert {
        *np.unique(fed.tables["labels"][fed.positions["labels"][0]], return_counts=True)[1]
    } == {4}
    chosen.epochs = 1
    assert hx.train(chosen, tmp_path, data=data).results["val/recall@1"] > 0.5


def test_raw_scores_get_only_the_calibrated_ece(tmp_path):
    hx.register_loss("mine", lambda e, w, y: hx.losses.normface(e, w, y))
    results = hx.train(own_parts.config({"loss.name": "mine"}), tmp_path, data=blobs()).results
    assert "ece" not in results and "ece/scaled" in results


def test_odin_takes_its_step_in_float32(tmp_path):
    chosen = {"compute_dtype": "bfloat16", "ood.detectors": ["odin"], "epochs": 1}
    odin = hx.train(own_parts.config(chosen), tmp_path, data=DATA).detectors["odin"]
    assert "bf16" not in str(jax.make_jaxpr(odin.score)(X[:8].astype("f")))


def test_a_damaged_detector_fails_predict_and_an_export_replaces_only_an_export(tmp_path):
    np.save(tmp_path / "x.npy", X)
    run = hx.train(tiny_config({"ood.detectors": "msp", "epochs": 1}), tmp_path / "run", data=DATA)
    (run.workdir / "detectors/msp.npz").write_bytes(b"PK")
    out = tmp_path / "out.csv"
    assert main(["predict", str(run.workdir), str(tmp_path / "x.npy"), f"--out={out}"]) == 2
    run.export(tmp_path / "net.jax"), run.export(tmp_path / "net.jax")
    with pytest.raises(hx.UserError, match="is no export"):
        run.export(tmp_path / "x.npy")
    assert (np.load(tmp_path / "x.npy") == X).all() and not out.exists()


def test_a_checkpoint_that_cannot_be_read_is_not_called_damaged(tmp_path):
    for error in (PermissionError(13, "Permission denied"), ValueError("UNAVAILABLE: 503")):
        with pytest.raises(hx.UserError, match="just now"), checkpoints._reading(tmp_path, 1):
            raise error


def test_the_trees_metrics_give_a_runs_answer():
    tree = hx.LabelTree.from_paths(["a/0", "a/1", "b/2"], range(3))
    expected = hx.evaluate({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}, tree=tree)
    found = hx.metrics.cpcc(X, Y, tree, metric="poincare")
    assert found == pytest.approx(expected["cpcc/poincare"], abs=1e-5)


@pytest.mark.parametrize("name", sorted({*BUILT_IN} & {*hx.losses.__all__}))
def test_a_function_refuses_each_number_that_its_run_refuses(name):
    function, tried = getattr(hx.losses, name), 0
    parameters = inspect.signature(function).parameters
    for option in {*hx.get_config("distarc:vectors", {"loss.name": name}).loss} & {*parameters}:
        for value in (-1, 0, 200):
            try:
                hx.get_config("distarc:vectors", {"loss": {"name": name, option: value}})
            except hx.UserError:
                if type(parameters[option].default) in (int, float):
                    tried += 1
                    with pytest.raises(ValueError, match=f"{option} is {value}, but must be"):
                        function(None, None, None, **{option: value})
    assert tried or name in ("center", "cross_entropy", "virtual_softmax", "hyperbolic_softmax")


def test_losses_refuse_wide_labels_and_a_base_that_would_ignore_the_negatives():
    with pytest.raises(ValueError, match="32 bits"):
        hx.losses.supcon(X[:6], Y[:6] * 2**32)
    for metric in ("euclidean", "poincare"):
        with pytest.raises(ValueError, match=r"base is 0\.5"):
            hx.losses.multi_similarity(X[:6], Y[:6], metric=metric)


def test_a_memory_of_keys_gives_infonce():
    queries, keys = hx.geometry.sphere.normalize(np.random.default_rng(0).normal(size=(2, 8, 5)))
    memory = hx.losses.CrossBatchMemory.empty(16, 5).add(keys, np.arange(8))
    found = hx.losses.ntxent(queries, np.arange(8), temperature=0.5, references=memory)
    logits = np.asarray(queries @ keys.T / 0.5)
    assert_close(found, np.mean(logsumexp(logits, axis=1) - np.diag(logits)))


def test_a_schedule_warms_up_once_and_within_the_run(tmp_path):
    chosen = {"schedule.name": "warmup_cosine_decay_schedule", "schedule.warmup_steps": 5000}
    with pytest.raises(hx.UserError, match="warmup_steps is 5000"):
        prepared(tiny_config(chosen), DATA)
    with pytest.raises(hx.UserError, match="warm-up of its own"):
        prepared(tiny_config(chosen | {"schedule.warmup_fraction": 0.1}), DATA)
    recipe = hx.get_config("virtual_softmax:vectors", chosen | {"schedule.warmup_steps": 5})
    assert (
        recipe.schedule.warmup_fraction > prepared(recipe, DATA).plan.optimizer.warmup_fraction == 0
    )


def test_a_schedule_free_optimiser_is_refused_however_it_is_wrapped():
    def wrapped(learning_rate):
        return optax.chain(optax.contrib.schedule_free(optax.sgd(learning_rate), learning_rate))

    hx.register_optimizer("mine", wrapped)
    with pytest.raises(hx.UserError, match="free"):
        prepared(tiny_config({"optimizer.name": "mine"}), DATA)


def test_nan_never_wins_a_sweep_or_stops_its_tables(tmp_path):
    def score(labels, predictions):
        return {"score": 1.0 if np.mean(labels == predictions) > 0.95 else math.nan}

    hx.register_evaluator("score", score)
    config = own_parts.config({"evaluation.extra": ["score"], "epochs": 2})
    rates = {"optimizer.learning_rate": [1e-9, 0.02]}
    rows = hx.sweep(config, tmp_path, grid=rates, seeds=[0, 1], data=blobs())
    assert math.isnan(rows[0]["score"]) and rows[1]["score"] == 1
    assert hx.tabulate(tmp_path, metric="score").to_markdown()
    (row,) = hx.sweep(config, tmp_path, tune=rates, select="val/score", data=blobs())
    assert row["chosen/optimizer.learning_rate"] == 0.02

    config.early_stopping.patience = 2
    with pytest.raises(hx.UserError, match="refit leaves no validation"):
        hx.sweep(config, tmp_path / "refit", tune=rates, refit=True, data=blobs())
    assert not (tmp_path / "refit").exists()


def test_a_carriage_return_stays_in_its_cell():
    written = formatting.as_csv([{"id": "a\r=1+1", "n": 2}])
    assert [*csv.reader(io.StringIO(written, newline=""))] == [["id", "n"], ["a\r=1+1", "2"]]
