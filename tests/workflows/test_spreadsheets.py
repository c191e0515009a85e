"""The commands, on a sheet with ids, notes and empty cells."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data import sources
from hyperspace_jax.tables.column_spec import ColumnSpec
from tests.helpers import blobs, loaded, tiny_flags

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = blobs(("cat", "dog", "owl"), shape=(3,), train_rows=240)
POINTS = np.random.default_rng(0).normal(size=(240, 3)) + 9 * np.eye(3)[np.arange(240) % 3]
WHOLE = pd.DataFrame(POINTS, columns=["a", "b", "c"]).assign(
    Patient=np.arange(240) * 7 + 100,
    Kind=DATA["y_train"],
    **{"Notes, free": [f"note {at}" for at in range(240)], "score": np.arange(240) % 5},
)
SHEET = WHOLE.assign(a=WHOLE["a"].mask(WHOLE.index % 60 == 3))
IGNORE = "--ignore-columns", '"Notes, free",score'
FLAGS = "--label-column", "kind", "--id-column", "patient", *IGNORE


def run_command(*words, status=0):
    assert main(list(map(str, words))) == status


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheet")
    sheet, config = saved(SHEET, folder / "sheet.csv"), "--config=distarc:vectors"
    options = *FLAGS, "--empty-cells=fill", *tiny_flags({"ood.detectors": "hac"})
    run_command("train", config, "--data", sheet, "--workdir", folder / "run", *options)
    return folder / "run", sheet


def test_empty_cells_get_the_mean_of_the_training_rows_alone(trained):
    run = hx.load_run(trained[0])
    dataset = run._dataset(None)
    mean = SHEET["a"].iloc[dataset.train.rows].mean()
    assert abs(mean - SHEET["a"].mean()) > 1e-3
    np.testing.assert_allclose(run.embed(SHEET), run.embed(SHEET.fillna({"a": mean})), atol=1e-4)
    for split in (dataset.train, dataset.val):
        np.testing.assert_allclose(split.inputs[:, 0], SHEET["a"].fillna(mean)[split.rows], 1e-5)


def test_a_run_is_evaluated_on_a_sheet_with_its_own_choices_or_others(trained):
    run = hx.load_run(trained[0])
    assert run.evaluate(SHEET, empty_cells="drop") == run.evaluate(SHEET.dropna())
    assert run.evaluate(SHEET.assign(more="x"), ignore_columns=["more"]) == run.evaluate(SHEET)


def test_predict_and_flag_keep_their_columns_and_add_the_users(trained, tmp_path):
    run, sheet = trained
    run_command("predict", run, sheet, "--out", tmp_path / "p.csv", "--empty-cells=drop")
    found, kept = pd.read_csv(tmp_path / "p.csv"), SHEET.dropna().reset_index(drop=True)
    assert list(found)[:2] == ["id", "label"] and list(found)[-3:] == [
        "is_ood",
        "Notes, free",
        "score",
    ]
    assert found.iloc[:, -2:].equals(kept[list(found)[-2:]]) and found["id"].equals(kept["Patient"])

    run_command("flag", run / "detectors" / "hac.npz", sheet, "--out", tmp_path / "f.csv")
    found = pd.read_csv(tmp_path / "f.csv")
    assert list(found) == [
        *("id", "score", "is_ood", "cone_label", "cone_row", "cone_id"),
        *("Notes, free", "score (given)"),
    ]
    in_cones = found.dropna()
    assert in_cones["cone_id"].tolist() == SHEET["Patient"][in_cones["cone_row"]].tolist() != []


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_embeddings_is_read_again(trained, tmp_path, suffix):
    run, sheet = trained
    run_command("embed", run, sheet, "--out", out := tmp_path / f"e.{suffix}")
    found = sources.read_source(str(out), column_spec=ColumnSpec(ignored=("Notes, free", "score")))
    np.testing.assert_array_equal(np.float32(found["x_train"]), hx.load_run(run).embed(SHEET))
    assert found["y_train"].tolist() == SHEET["Kind"].tolist()
    assert found["id_train"].tolist() == SHEET["Patient"].astype(str).tolist()


def test_neighbours_are_named_and_a_querys_columns_are_matched_by_name(tmp_path):
    sheet, x = saved(WHOLE, tmp_path / "sheet.csv"), WHOLE[["a", "b", "c"]].to_numpy()
    run_command("neighbors", sheet, "--k=2", "--out", tmp_path / "n.csv", *FLAGS)
    found, distances = pd.read_csv(tmp_path / "n.csv"), cdist(x, x, "cosine") + 9 * np.eye(240)
    nearest = distances.argsort(axis=1)[:, :2].ravel()
    assert found["neighbor_id"].tolist() == WHOLE["Patient"][nearest].tolist()
    assert found["neighbor_Notes, free"].tolist() == WHOLE["Notes, free"][nearest].tolist()
    assert found["id"].tolist() == WHOLE["Patient"].repeat(2).tolist()
    np.testing.assert_allclose(found["distance"], np.sort(distances)[:, :2].ravel(), atol=1e-6)

    queries = "--queries", saved(WHOLE[["c", "b", "a"]][5:8], tmp_path / "q.csv")
    run_command(
        "neighbors",
        sheet,
        *queries,
        "--k=1",
        "--metric=euclidean",
        "--out",
        tmp_path / "q_out.csv",
        *FLAGS,
    )
    found = pd.read_csv(tmp_path / "q_out.csv")
    assert found[["row", "neighbor_row", "distance"]].to_numpy().tolist() == [
        [0, 5, 0],
        [1, 6, 0],
        [2, 7, 0],
    ]
    run_command("neighbors", sheet, "--k=240", "--out", tmp_path / "x.csv", *FLAGS, status=2)


def test_a_run_embeds_the_examples_whose_neighbours_are_listed(trained, tmp_path):
    run, sheet = trained
    run_command("neighbors", sheet, "--run", run, "--k=1", "--out", tmp_path / "n.csv")
    x, found = hx.load_run(run).embed(SHEET), pd.read_csv(tmp_path / "n.csv")
    expected = (cdist(x, x, "cosine") + 9 * np.eye(240)).min(axis=1)
    np.testing.assert_allclose(found["distance"], expected, atol=1e-6)


def test_clusters_need_no_pairs_and_ignore_a_columns_units(tmp_path):
    rescaled = SHEET.assign(b=SHEET["b"] * 1000 + 5).drop(columns="Patient")
    sheet, flags = saved(rescaled, tmp_path / "sheet.csv"), ("--label-column=kind", *IGNORE)
    run_command("cluster", sheet, "--out", tmp_path / "out", *flags, "--empty-cells=drop")
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["num_clusters"], results["train/cluster_accuracy"]) == (3, 1)
    found = pd.read_csv(tmp_path / "out" / "clusters.csv")
    assert list(found) == ["row", "cluster", "Notes, free", "score"]
    assert found["row"].tolist() == SHEET.dropna().index.tolist()
    for other in ("--clusters=2", "--config.epochs=3"):
        run_command(
            "cluster",
            sheet,
            "--out",
            tmp_path / "out",
            *flags,
            "--empty-cells=drop",
            other,
            status=2,
        )


def test_pairs_name_the_tables_own_rows_when_some_are_dropped():
    config = hx.get_config(
        "sphere_pair:vectors", {"data.empty_cells": "drop", "pairs.validation_fraction": 0}
    )
    _, dataset = loaded(config, SHEET[["a", "b"]], pairs=[[4, 7, 1], [2, 239, 0]])
    assert sorted(dataset.train.rows[dataset.pairs.train.rows].tolist()) == [[2, 239], [4, 7]]


def test_evaluate_and_ood_take_the_same_options(tmp_path):
    options = {"label_column": "kind", "ignore_columns": ["Patient", "Notes, free", "score"]}
    with pytest.raises(hx.UserError, match="4, in 4 of 240 rows"):
        hx.evaluate(SHEET, **options)
    assert hx.evaluate(SHEET, **options, empty_cells="fill")["recall@1"] > 0.95
    hx.compare_detectors(SHEET, tmp_path, detectors="knn", **options, empty_cells="fill")
    sheet, detector = saved(SHEET, tmp_path / "sheet.csv"), tmp_path / "detectors" / "knn.npz"
    run_command("flag", detector, sheet, "--out", tmp_path / "f.csv", "--empty-cells=fill")
    assert len(pd.read_csv(tmp_path / "f.csv")) == 240
    with pytest.raises(hx.UserError, match="--ignore-columns has no effect"):
        hx.evaluate(DATA, ignore_columns=["a"])


def test_python_users_are_told_the_options_and_not_only_the_flags(tmp_path, finished_run):
    (tmp_path / "sheet.csv").write_text("soil,ph\nloam,6\nclay,7\n")
    with pytest.raises(hx.UserError, match=r"--label-column is data\.label_column"):
        hx.train(hx.get_config("distarc:vectors"), tmp_path / "run", data=tmp_path / "sheet.csv")
    with pytest.raises(hx.UserError, match="Read the file first"):
        finished_run.predict("sheet.csv")
