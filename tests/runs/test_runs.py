import json
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hyperspace_jax as hx
from tests.helpers import (
    assert_close,
    blobs,
    needs_eight_devices,
    prepared,
    real_data,
    snapshot,
    stored_arrays,
    tiny_config,
    train_at_full_speed,
)


@pytest.fixture
def copied(finished_run, tmp_path):
    return shutil.copytree(finished_run.workdir, tmp_path / "copy")


def edit_manifest(workdir, change):
    content = json.loads((workdir / "run.json").read_text())
    change(content)
    (workdir / "run.json").write_text(json.dumps(content))


def test_results_agree_with_distances_worked_out_by_scipy(finished_run):
    data, proxies = blobs(), np.asarray(finished_run.objective.proxies())
    embeddings, labels = finished_run.embed(data["x_test"]), data["y_test"]
    nearest = cdist(embeddings, proxies).argmin(axis=1)
    np.testing.assert_array_equal(finished_run.predict(data["x_test"]), nearest)
    assert finished_run.results["accuracy"] == np.mean(nearest == labels) == 1
    medians = [np.median(np.linalg.norm(embeddings[labels == j], axis=1)) for j in range(3)]
    expected = np.abs(np.array(medians) / [10, 10.5, 11] - 1).max()
    assert finished_run.results["radius_error"] == pytest.approx(expected, abs=1e-5)


def test_the_log_has_a_validation_every_few_epochs(finished_run):
    validated = [record for record in finished_run.history if "val/accuracy" in record]
    assert [record["epoch"] for record in validated] == [4, 8, 12]
    assert validated[-1]["loss"] < validated[0]["loss"]
    assert validated[-1]["step"] == finished_run.step == 81


def test_a_copied_folder_opens_and_is_left_untouched(finished_run, copied):
    before = snapshot(copied)
    assert hx.load_run(copied).evaluate() == pytest.approx(finished_run.results, abs=1e-5)
    assert snapshot(copied) == before
    assert {path.stem for path in (copied / "plots").iterdir()} == {
        "explorer",
        "curves",
        "embeddings",
        "reliability",
        "similarities",
    }


@pytest.mark.parametrize("rows", [0, 1, 13, 16, 39])
def test_any_number_of_rows_embeds_as_they_would_together(finished_run, rows):
    x = blobs()["x_test"]
    np.testing.assert_allclose(finished_run.embed(x[:rows]), finished_run.embed(x)[:rows], 1e-5)


@needs_eight_devices
def test_evaluation_counts_each_of_13_rows_once_on_eight_devices(finished_run):
    x, y = blobs()["x_test"][:13], blobs()["y_test"][:13]
    y[-1] = (y[-1] + 1) % 3
    assert finished_run.evaluate({"x_test": x, "y_test": y})["accuracy"] == 12 / 13


@pytest.mark.parametrize("labels", [("cat", "dog"), (1, 5, 9)])
def test_a_run_in_a_relative_folder_predicts_the_users_labels(tmp_path, monkeypatch, labels):
    monkeypatch.chdir(tmp_path)
    data = blobs(labels)
    hx.train(tiny_config({"loss.name": "virtual_softmax"}), "runs/a", data=data)
    run = hx.load_run("runs/a")
    assert run.predict(data["x_test"]).tolist() == data["y_test"].tolist()
    assert run.class_names == tuple(map(str, labels))


def test_groups_replace_labels_in_any_data_and_outlive_their_tree_file(tmp_path):
    (tmp_path / "tree.csv").write_text("parent,child\nall,A\nall,B\nall,C\nA,0\nB,1\nB,2\nC,3\n")
    data = blobs((0, 1, 2, 3))
    overrides = {"data.group_by": tmp_path / "tree.csv", "data.ood_classes": "A"}
    run = hx.train(tiny_config(overrides), tmp_path / "run", data=data)
    (tmp_path / "tree.csv").unlink()
    assert run.predict(data["x_test"][1:4]).tolist() == ["B", "B", "C"]
    for rows in (data["y_test"] == 3, data["y_test"] < 9):
        given = {name: data[name][rows] for name in ("x_test", "y_test")}
        assert hx.load_run(run.workdir).evaluate(given)["accuracy"] == 1


def test_test_rows_steer_nothing(finished_run, tmp_path):
    data = {name: rows for name, rows in blobs().items() if "test" not in name}
    run = hx.train(tiny_config(), tmp_path, data=data)
    np.testing.assert_equal(stored_arrays(tmp_path), stored_arrays(finished_run.workdir))
    assert all(name.startswith("val/") for name in run.results)


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 10 * 108), (108, 800)])
def test_unset_epochs_give_ten_passes_and_at_least_800_steps(batch_size, steps):
    job = prepared(tiny_config({"epochs": None, "batch_size": batch_size}), blobs())
    assert job.stages[-1].last_step == steps


def test_a_final_refit_uses_every_row(tmp_path):
    run = hx.train(tiny_config({"data.validation_fraction": 0}), tmp_path, data=blobs())
    assert run.step == 12 * 120 / 16
    assert not any(name.startswith("val/") for name in run.results)


def test_the_same_run_again_changes_nothing_whatever_its_logging_and_devices(copied):
    edit_manifest(copied, lambda content: content["config"]["augment"].pop("flip"))
    edit_manifest(copied, lambda content: content["config"]["loss"].pop("form"))
    before = snapshot(copied)
    config = tiny_config({"logging.every_steps": 7, "checkpoint.keep": 5, "num_devices": None})
    assert hx.train(config, copied, data=blobs()).results["accuracy"] == 1
    assert snapshot(copied) == before


@pytest.mark.parametrize(
    ("overrides", "data", "message"),
    [
        ({"epochs": 13}, blobs(), "epochs was 12 and is now 13"),
        ({"loss.name": "cross_entropy"}, blobs(), "loss.name was 'distarc'"),
        ({}, blobs(seed=1), "the data differs"),
    ],
)
def test_a_folder_that_holds_another_run_is_refused(copied, overrides, data, message):
    before = snapshot(copied)
    with pytest.raises(hx.UserError, match=f"holds another run: {message}"):
        hx.train(tiny_config(overrides), copied, data=data)
    assert snapshot(copied) == before


def test_someone_elses_results_are_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text("{}")
    with pytest.raises(hx.UserError, match=r"already has results\.json"):
        hx.train(tiny_config(), tmp_path, data=blobs())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        pytest.param(
            {"num_devices": 8, "batch_size": 20}, "8 devices.*such as 24", marks=needs_eight_devices
        ),
        ({"num_devices": 999}, "num_devices is 999"),
        ({"augment.flip": True}, "augment.flip is for images"),
        ({"loss.radii": (1, -2)}, "loss.radii"),
        ({"loss.margin": 30}, "in radians"),
        ({"optimizer.b1": 1}, "optimizer.b1"),
        ({"model.name": "cnn"}, "needs images"),
    ],
)
def test_a_run_that_cannot_work_leaves_no_folder(tmp_path, overrides, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(tiny_config(overrides), tmp_path / "run", data=blobs())
    assert not (tmp_path / "run").exists()


def test_a_validation_option_is_refused_where_it_has_no_effect(tmp_path):
    data = blobs() | {"x_val": blobs()["x_test"], "y_val": blobs()["y_test"]}
    with pytest.raises(hx.UserError, match="validation_fraction has no effect"):
        hx.train(tiny_config({"data.validation_fraction": 0.3}), tmp_path, data=data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(format_version=99), "version 99.*Upgrade"),
        (lambda content: content.pop("format"), "does not describe"),
        (lambda content: content.pop("labels"), "damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(copied, change, message):
    edit_manifest(copied, change)
    with pytest.raises(hx.UserError, match=message):
        hx.load_run(copied)


def test_a_damaged_checkpoint_is_named(copied):
    for path in (copied / "checkpoints" / "81").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(hx.UserError, match="81 is damaged"):
        hx.load_run(copied).embed(blobs()["x_test"])


def test_a_checkpoint_of_other_shapes_is_never_loaded_in_part(copied):
    edit_manifest(copied, lambda content: content["model"]["network"]["options"].update(hidden=[8]))
    with pytest.raises(hx.UserError, match="does not fit"):
        hx.load_run(copied).embed(blobs()["x_test"])


def test_inputs_of_the_wrong_shape_are_refused(finished_run):
    with pytest.raises(hx.UserError, match=r"shape \(6,\).*\(rows, 6\)"):
        finished_run.predict(np.ones(6))


@pytest.mark.long
def test_the_images_recipe_learns_real_spectrograms_with_no_channel_axis(tmp_path):
    path = real_data("spoken_digits.npz")
    flags = ["--config=distarc:images", "--config.epochs=8", "--config.batch_size=32"]
    run = train_at_full_speed(tmp_path, *flags, f"--data={path}")
    assert run.results["accuracy"] > 0.85
    x = np.load(path)["x_test"][:5]
    assert_close(run.embed(x[..., None]), run.embed(x), 0)
