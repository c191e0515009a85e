import csv

import numpy as np
import pytest
from scipy import special

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.helpers import assert_close, blobs, tiny_config

pytestmark = pytest.mark.slow

NAMES = ("=cat", "NA", "猫")
DATA = blobs(NAMES)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tree = hx.LabelTree.from_paths(["pets/=cat", "pets/猫", "other/NA"], NAMES)
    overrides = {"ood.detectors": "mahalanobis", "ood.keep": 0.9, "data.similar_labels": "keep"}
    return hx.train(tiny_config(overrides), tmp_path_factory.mktemp("run"), data=DATA, tree=tree)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hyperspace_jax.cli.commands.allow_local_modules", lambda: None)
    rows = np.r_[DATA["x_test"][:3], np.full((1, 6), 300)]
    cells = np.column_stack([["007", "b", "c", "far"], [*NAMES, "NA"], rows])
    np.savetxt(
        "new.csv", cells, "%s", ",", header="id,label,a,b,c,d,e,f", comments="", encoding="utf-8"
    )
    return rows


def test_predict_writes_each_rows_id_label_confidence_path_and_flag(run, table, tmp_path, capsys):
    command = ["predict", str(run.workdir), "new.csv", "--out=out.csv"]
    assert main(command) == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [(row["id"], row["label"]) for row in rows[:3]] == [
        ("007", "'=cat"),
        ("b", "NA"),
        ("c", "猫"),
    ]
    assert rows[2]["path"].endswith("pets > 猫") and rows[3]["is_ood"] == "1"
    logits = run.objective.logits(run.embed(table[:3])) / run.results["temperature"]
    stated = [float(row["confidence"]) for row in rows[:3]]
    assert_close(stated, special.softmax(logits, axis=1).max(axis=1))
    assert main(command) == 2 and "out.csv exists" in capsys.readouterr().err


def test_embed_keeps_labels_and_ids_beside_the_embeddings(run, table):
    assert main(["embed", str(run.workdir), "new.csv", "--out=new.npz"]) == 0
    with np.load("new.npz") as written:
        assert_close(written["x_train"], run.embed(table))
        assert written["y_train"].tolist() == [*NAMES, "NA"] and written["id_train"][0] == "007"


def test_two_runs_are_compared_on_the_same_rows(finished_run, run, capsys):
    np.savez("blobs.npz", **blobs())
    first = str(finished_run.workdir)
    assert main(["evaluate", first, "--against", first]) == 0
    printed = capsys.readouterr().out
    assert "On 39 test examples" in printed and "p is 1." in printed
    assert main(["evaluate", first, "--against", str(run.workdir), "--data=blobs.npz"]) == 2
    assert "not among the training labels" in capsys.readouterr().err
