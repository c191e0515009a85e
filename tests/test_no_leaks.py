"""On random labels, which a network learns by heart, every path to a metric must give chance."""

import shutil

import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.formats import class_folders
from tests.helpers import ROOT, blobs, labelled_dataset, rewound, tiny_config

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(660, 40)).round(4), RANDOM.permutation(np.arange(660) % 4)
TABLE = pd.DataFrame(X).add_prefix("f").assign(label=Y)
BY_HEART = {"loss.name": "cross_entropy", "model.hidden": (256,), "model.embedding_dim": 16}
BY_HEART |= {"model.output_scale": 1, "optimizer.learning_rate": 0.01, "batch_size": 64}
BY_HEART |= {"epochs": 25, "logging.validate_every_epochs": 25, "data.validation_fraction": 0.2}


def config(overrides=None):
    return tiny_config(BY_HEART | (overrides or {}))


def assert_chance(accuracy):
    """Three standard deviations for a hundred examples."""
    assert accuracy == pytest.approx(0.25, abs=0.13)


def test_every_path_from_data_to_a_metric_is_at_chance(tmp_path, capsys):
    table, rows = tmp_path / "all.csv", np.arange(660)
    TABLE.to_csv(table, index=False)
    first = hx.train(config(), tmp_path / "first", data=TABLE[:600])
    assert np.mean(first.predict(X[:600]) == Y[:600]) > 0.8  # So any leak would show.
    assert_chance(first.results["val/accuracy"])

    # A trained run, on its own data and on more.
    found = first.evaluate(table)
    assert found["left_out/test"] == 480
    assert_chance(found["accuracy"])
    assert_chance(first.evaluate({"x_test": X[::-1], "y_test": Y[::-1]})["accuracy"])
    with pytest.raises(hx.UserError, match="every example"):
        trained = labelled_dataset(config(), TABLE[:600]).train.rows
        first.evaluate((X[trained], Y[trained]))

    # A chain of further runs, whose first is gone when the last resumes.
    chain = {"epochs": 5, "ood.detectors": ["knn"], "checkpoint.every_steps": 20}
    second = hx.train(config(chain | {"init_from": first.workdir}), tmp_path / "second", data=table)
    assert_chance(second.results["val/accuracy"])
    fresh = second.embed(RANDOM.normal(size=(1000, 40)))
    assert second.detectors["knn"].is_ood(fresh).mean() < 0.12
    last = config({"init_from": second.workdir, "epochs": 5, "data.split_seed": 1, "seed": 1})
    last.checkpoint.update(every_steps=20, keep=9)
    third = hx.train(last, tmp_path / "third", data=table)
    assert_chance(third.results["val/accuracy"])
    assert_chance(third.evaluate(table)["accuracy"])
    assert third.evaluate() == pytest.approx(third.results, abs=1e-5)

    # McNemar's test, and embeddings in each kind of file.
    assert (
        main(["evaluate", str(first.workdir), f"--against={third.workdir}", f"--data={table}"]) == 0
    )
    printed = capsys.readouterr().out
    assert "that a run trained on" in printed
    assert_chance(float(printed.partition(" scores ")[2].partition("%")[0]) / 100)
    for suffix in ("npz", "csv", "parquet"):
        path = tmp_path / f"embedded.{suffix}"
        assert main(["embed", str(first.workdir), str(table), f"--out={path}"]) == 0
        found = hx.evaluate(path)
        for name in ("knn_accuracy", "linear_probe_accuracy", "recall@1"):
            assert_chance(found[name])
    head = hx.fit(
        nnx.Linear(16, 4, rngs=nnx.Rngs(0)),
        "normface",
        path,
        optimizer=optax.adam(0.01),
        epochs=10,
        validation_fraction=0.2,
    )
    assert_chance(head.results["val/accuracy"])
    assert_chance(head.evaluate(path)["accuracy"])
    for source in (path, first.workdir):
        with pytest.raises(hx.UserError, match="classes that the network has trained on"):
            hx.compare_detectors(
                source,
                tmp_path / "ranked",
                hold_out_classes=1,
                run_data=table if source != path else None,
            )

    shutil.rmtree(second.workdir)
    again = hx.train(last, rewound(third.workdir, tmp_path / "again", 20), data=table)
    assert again.results == third.results

    # Repeats within the data.
    twice = hx.train(
        config({"data.test_fraction": 0.2}), tmp_path / "twice", data=(X[rows % 330], Y[rows % 330])
    )
    assert_chance((twice.results["accuracy"] + twice.results["val/accuracy"]) / 2)
    overlapping = {"x_train": X[:500], "y_train": Y[:500], "x_test": X[300:], "y_test": Y[300:]}
    found = hx.train(config(), tmp_path / "overlapping", data=overlapping).results
    assert 140 < found["left_out/test"] < 180
    assert_chance(found["accuracy"])
    gallery = {"x_test": X[:200], "y_test": Y[:200], "x_gallery": X, "y_gallery": Y}
    assert_chance(hx.evaluate(gallery)["recall@1"])

    # A table's own splits, cross-validation, and the best of many trials.
    parted = TABLE.assign(Split=np.where(rows % 4 == 0, "Test", "train"))
    assert_chance(hx.train(config(), tmp_path / "parted", data=parted).results["accuracy"])
    (row,) = hx.sweep(config({"data.folds": 3}), tmp_path / "folds", data=table)
    assert row["seeds"] == 3
    assert_chance(row["accuracy"])
    rates = {"optimizer.learning_rate": [0.005, 0.01, 0.02]}
    (row,) = hx.sweep(config(), tmp_path / "tuned", tune=rates, data=table)
    assert row["chosen_by"] == "val/accuracy"
    assert_chance(row["accuracy"])
    assert "optimistic" in (tmp_path / "tuned/summary.md").read_text()


def test_folds_test_each_example_once_with_its_share_of_each_class():
    tests = [
        labelled_dataset(config({"data.folds": 5, "seed": seed}), (X, Y)).test for seed in range(5)
    ]
    assert sorted(np.concatenate([test.rows for test in tests])) == [*range(660)]
    assert {count for test in tests for count in np.bincount(test.labels)} == {33}


def test_a_few_copies_are_dropped_from_validation_and_training_stays_the_same():
    plain, x = labelled_dataset(config(), (X, Y)), X.copy()
    x[plain.val.rows[:3]] = X[plain.train.rows[:3]]
    found = labelled_dataset(config(), (x, Y))
    assert (found.train.rows == plain.train.rows).all() and found.left_out == {"val": 3}
    assert (found.val.rows == plain.val.rows[3:]).all()


def test_a_test_split_with_few_repeats_stays_whole(tmp_path):
    data = {"x_train": X[:500], "y_train": Y[:500], "x_test": X[495:], "y_test": Y[495:]}
    run = hx.train(config({"epochs": 1, "data.validation_fraction": 0}), tmp_path, data=data)
    assert "left_out/test" not in run.results
    assert run.evaluate(data)["accuracy"] == run.results["accuracy"]
    assert run.evaluate((X[495:600], Y[495:600]))["left_out/test"] == 5


def test_thresholds_get_examples_of_their_own_when_validation_chose_the_step(tmp_path):
    chosen = config({"early_stopping.patience": 1, "ood.detectors": ["energy"], "epochs": 1})
    dataset, run = labelled_dataset(chosen, (X, Y)), hx.train(chosen, tmp_path, data=(X, Y))
    splits = dataset.train, dataset.val, dataset.calibration
    assert sorted(np.concatenate([split.rows for split in splits])) == [*range(660)]
    detector = run.detectors["energy"]
    expected = detector.calibrate(run.embed(dataset.calibration.inputs)).threshold
    assert detector.threshold == pytest.approx(expected)


def test_image_files_are_known_wherever_their_folder_is_moved(tmp_path):
    photos = class_folders(tmp_path / "photos", count=10)
    run = hx.train(tiny_config({"epochs": 1, "batch_size": 4}), tmp_path / "run", data=photos)
    assert run.evaluate(photos.rename(tmp_path / "moved"))["left_out/test"] == 27


def test_an_older_run_learns_what_it_trained_on_from_its_data(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/f1d262e/tuned", tmp_path / "run")
    data = blobs(("cat", "dog", "owl"))
    record = folder / "run.json"
    path = ROOT / "tests/stored/f1d262e/data.npz"
    record.write_text(record.read_text().replace('"name": null', f'"name": "{path}"', 1))
    assert hx.load_run(folder).evaluate((data["x_train"], data["y_train"]))["left_out/test"] == 108


@pytest.mark.parametrize("order", [np.arange(660), RANDOM.permutation(660)])
def test_serial_numbers_are_refused_and_measurements_are_not(order):
    serial = 1000 + RANDOM.integers(1, 4, 660).cumsum()[order]
    with pytest.raises(hx.UserError, match='"sample" looks like serial numbers'):
        labelled_dataset(config(), TABLE.assign(Sample=serial))
    for measured in (serial.astype(float), RANDOM.choice(10**6, 660, replace=False)):
        assert labelled_dataset(config(), TABLE.assign(weight=measured)).input_shape == (41,)
