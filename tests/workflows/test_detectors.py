import csv
import json
import shutil

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.helpers import blobs, loaded, reference, snapshot, tiny_config

pytestmark = pytest.mark.slow

REFERENCE = reference("ood")
IS_OOD = REFERENCE["query_is_ood"]
DATA = {
    "x_train": REFERENCE["features"],
    "y_train": np.array(["=a", *"bcdefg"])[REFERENCE["labels"]],
    "x_val": REFERENCE["queries"][~IS_OOD][:50],
    "x_test": REFERENCE["queries"][~IS_OOD],
    "x_ood_$far_$": REFERENCE["queries"][IS_OOD],
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_ranks_saves_and_then_flags(tmp_path, capsys):
    np.savez("data.npz", **DATA, head_weights=REFERENCE["weights"], head_bias=REFERENCE["bias"])
    command = ["ood", "data.npz", "--out=out", "--detector", "hac(k=10)", "energy,vim"]
    assert main(command) == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    areas = {}
    for name in ("hac(k=10)", "energy", "vim"):
        scores = REFERENCE[name.partition("(")[0]]
        areas[name] = hx.metrics.auroc(scores[~IS_OOD], scores[IS_OOD])
        assert results[f"ood/{name}/$far_$/auroc"] == pytest.approx(areas[name], abs=1e-3)
    ranked = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:5]]
    assert ranked == sorted(areas, key=areas.get, reverse=True)

    before = snapshot("out")
    assert main([*command, "--keep=0.9"]) == 2 and snapshot("out") == before
    header = ";".join(["ID", *(f"f{at}" for at in range(32))])
    lines = [";".join([f"r{at}", *map(str, row)]) for at, row in enumerate(DATA["x_test"])]
    (tmp_path / "new.csv").write_text("\n".join([header, *lines]).replace(".", ","))
    flag = ["flag", "out/detectors/hac(k=10).npz", "new.csv", "--out=flags.csv"]
    assert main(flag) == 0 and main(flag) == 2
    rows = table(tmp_path / "flags.csv")
    assert np.mean([row["is_ood"] == "0" for row in rows]) == results["ood/hac(k=10)/accepted"]
    assert rows[3]["id"] == "r3" and "'=a" in {row["cone_label"] for row in rows}


def test_near_and_far_sets_get_means_of_their_own_that_change_no_other(tmp_path, capsys):
    strange, names = REFERENCE["queries"][IS_OOD], ("far", "near", "third")  # Names say nothing.
    sets = {f"x_ood_{name}": strange[at::3] for at, name in enumerate(names)}
    head = {"head_weights": REFERENCE["weights"], "head_bias": REFERENCE["bias"]}
    np.savez("data.npz", **{n: x for n, x in DATA.items() if "ood" not in n}, **sets, **head)
    command = ["ood", "data.npz", "--detector=energy", "--out=out"]
    assert main([*command, "--near", "far", "third"]) == 0
    results, scores = json.loads((tmp_path / "out/results.json").read_text()), REFERENCE["energy"]
    a, b, c = (hx.metrics.auroc(scores[~IS_OOD], scores[IS_OOD][at::3]) for at in range(3))
    assert results["ood/energy/near_auroc"] == pytest.approx((a + c) / 2)
    assert results["ood/energy/far_fpr95"] == results["ood/energy/near/fpr95"]
    header, _, row = (line.split() for line in capsys.readouterr().out.splitlines()[:3])
    assert header[1:6] == ["AUROC", "near", "AUROC", "far", "AUROC"]
    assert row[1:4] == [f"{area:.2%}" for area in ((a + b + c) / 3, (a + c) / 2, b)]
    assert "<th>far AUROC</th>" in hx.report("out").read_text()
    assert main(command) == 2 and "its near differs" in capsys.readouterr().err


def test_a_finished_run_gains_and_regroups_its_near_and_far_means(tmp_path):
    data = blobs()
    np.savez("data.npz", **data, x_ood_a=data["x_test"] + 0.5, x_ood_b=-data["x_test"])

    def train(detectors, near=()):
        chosen = {"ood.detectors": detectors, "ood.near": near, "ood.keep": 0.5}
        return hx.train(tiny_config(chosen), "run", data="data.npz")

    plain = train("energy").results
    assert not [name for name in plain if "near" in name or "far" in name]
    assert train("energy", "a").results.items() > plain.items()
    run = train("energy,msp", "a")
    for name in ("energy", "msp"):
        assert run.results[f"ood/{name}/near_auroc"] == run.results[f"ood/{name}/a/auroc"]
        assert run.results[f"ood/{name}/far_flagged"] == run.results[f"ood/{name}/b/flagged"]
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)
    results = train("energy", "a,b").results
    mean = (plain["ood/energy/a/auroc"] + plain["ood/energy/b/auroc"]) / 2
    assert results["ood/energy/near_auroc"] == mean and "ood/energy/far_auroc" not in results
    assert (
        main(["flag", "run/detectors/energy.npz", "data.npz", "--array=x_test", "--out=f.csv"]) == 0
    )


def test_a_near_set_that_is_not_at_hand_yet_stops_no_run():
    chosen = {"ood.detectors": "energy", "ood.sets": "data/LSUN", "ood.near": "LSUN"}
    with pytest.warns(UserWarning, match="without the OOD sets LSUN"):
        assert loaded(tiny_config(chosen), blobs())[0].manifest.evaluation.near == ("LSUN",)


def test_a_files_head_follows_its_class_names_and_is_part_of_the_comparison():
    head = {"head_weights": REFERENCE["weights"][::-1], "head_bias": REFERENCE["bias"][::-1]}
    data = DATA | head | {"class_names": [*"gfedcb", "=a"]}
    hx.compare_detectors(data, "out", detectors=["she"])
    scores = hx.ood.load("out/detectors/she.npz").score(REFERENCE["queries"])
    np.testing.assert_allclose(scores, REFERENCE["she"], rtol=1e-4)
    with pytest.raises(hx.UserError, match="its head differs"):
        hx.compare_detectors(data | {"head_bias": np.ones(7)}, "out", detectors=["she"])


def test_an_unfinished_runs_folder_is_not_written_to(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(hx.UserError, match=r"already has run\.json"):
        hx.compare_detectors(DATA, tmp_path, detectors=["ssd"])


def test_with_no_labels_and_no_unfamiliar_set_it_still_calibrates(tmp_path):
    np.save("rows.npy", DATA["x_train"])
    with pytest.warns(UserWarning, match="Left out: hac, .* needs labels"):
        assert hx.compare_detectors("rows.npy", "out") == {}
    assert {path.stem for path in (tmp_path / "out/detectors").iterdir()} == {"knn", "ssd"}
    assert hx.ood.load("out/detectors/knn.npz").is_ood(DATA["x_test"]).mean() < 0.15


def test_held_out_classes_rank_detectors_and_the_saved_ones_keep_every_class(tmp_path):
    data = {name: DATA[name] for name in ("x_train", "y_train")}
    options = {"detectors": ["hac", "msp"], "hold_out_classes": 2, "study_hac": True}
    results = hx.compare_detectors(data, "out", **options)
    assert results["ood/hac/held_out_classes/auroc"] > 0.8
    found = hx.ood.load("out/detectors/hac.npz").explain(data["x_train"])
    assert set(found.labels) - {None} == set(data["y_train"])
    # Rows count as in the file, though a tenth was held out.
    assert (data["y_train"][found.rows] == found.labels)[found.rows >= 0].all()
    assert (tmp_path / "out/plots/hac_sensitivity.png").exists()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"detectors": ["knn(k=5000)"]}, "k is 5000"),
        ({"x_train": DATA["x_train"]}, {"detectors": ["energy"]}, "needs a head"),
        (DATA | {"head_weights": np.ones((32, 7))}, {}, "transposed"),
        (DATA | {"x_ood_bad": np.ones((2, 5))}, {}, "x_ood_bad has shape"),
        (blobs(shape=(4, 4)), {}, "not embeddings"),
        (DATA | {"head_weights": np.ones((5, 32))}, {}, "head has 5 classes"),
        (DATA, {"detectors": []}, "one or more"),
        ("absent/run", {}, "no file or run folder"),
        (DATA, {"hold_out_classes": 6}, "hold_out_classes is 6"),
        (DATA, {"near": "far"}, 'no OOD set "far"'),
    ],
)
def test_a_comparison_that_cannot_work_leaves_no_folder(tmp_path, data, options, message):
    with pytest.raises(hx.UserError, match=message):
        hx.compare_detectors(data, "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2\n3,4\n", "line 1: numbers come before any header"),
        ("a,class\n1,0\n", "like labels"),
        ("id,a\nx,1\nTotal,1\n", "line 3 sums up"),
    ],
)
def test_a_table_with_no_label_column_is_never_misread(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(hx.UserError, match=message):
        hx.compare_detectors("rows.csv", "out")


def test_a_later_tables_columns_are_matched_by_name(tmp_path, capsys):
    data = blobs(shape=(2,))
    for name, order in (("first", (0, 1, 2)), ("swapped", (2, 1, 0)), ("renamed", (0, 1, 2))):
        header = ("other" if name == "renamed" else "a", "b", "label")
        lines = [header, *zip(*data["x_train"].T, data["y_train"], strict=True)]
        text = "\n".join(",".join(str(line[at]) for at in order) for line in lines)
        (tmp_path / f"{name}.csv").write_text(text)
    run = hx.train(tiny_config(), "run", data="first.csv")
    assert run.evaluate("swapped.csv") == run.evaluate("first.csv")

    assert main(["ood", "first.csv", "--out=out", "--detector=mahalanobis", "--keep=0.9"]) == 0
    for name, status in (("first", 0), ("swapped", 0), ("renamed", 2)):
        command = ["flag", "out/detectors/mahalanobis.npz", f"{name}.csv", f"--out={name}_out.csv"]
        assert main(command) == status
    assert table(tmp_path / "first_out.csv") == table(tmp_path / "swapped_out.csv")
    assert 'columns "a". Add' in capsys.readouterr().err


def test_a_run_keeps_detectors_that_embed_and_flag_raw_rows(tmp_path, finished_run):
    data = blobs(("a", "b", "c", "new"))
    np.savez("data.npz", **data)
    overrides = {
        "data.ood_classes": "new",
        "data.validation_fraction": 0.3,
        "ood.detectors": "hac(k=10),energy",
        "model.embedding_dim": 2,
        "logging.plots": True,
    }
    run = hx.train(tiny_config(overrides), "run", data="data.npz")
    is_new = data["y_test"] == "new"
    scores = run.detectors["hac(k=10)"].score(run.embed(data["x_test"]))
    area = hx.metrics.auroc(scores[~is_new], scores[is_new])
    assert run.class_names == ("a", "b", "c")
    assert run.results["ood/hac(k=10)/held_out_classes/auroc"] == pytest.approx(area)
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)
    assert run.evaluate("data.npz").items() <= run.evaluate().items()
    assert (run.workdir / "plots/contour_hac(k=10).png").exists()
    again = hx.compare_detectors("run", "out", detectors=["hac(k=10)"])
    assert again.items() <= run.results.items()

    rows = ["data.npz", "--array=x_test", "--out=flags.csv"]
    assert main(["flag", "out/detectors/hac(k=10).npz", *rows]) == 2
    assert (
        main(["flag", "out/detectors/hac(k=10).npz", *rows, f"--run={finished_run.workdir}"]) == 2
    )
    shutil.move("run", "moved")
    assert main(["flag", "moved/detectors/hac(k=10).npz", *rows]) == 0
    written = [float(row["score"]) for row in table(tmp_path / "flags.csv")]
    np.testing.assert_allclose(written, scores, rtol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ood.detectors": "knn(k=500)"}, "k is 500"),
        ({"ood.detectors": "hack"}, 'Did you mean "hac"'),
        ({"ood.keep": 0.9}, "no effect"),
        ({"ood.near": "a"}, "ood.near has no effect"),
        ({"ood.near": "a", "ood.detectors": "knn"}, 'no OOD set "a". The data has none'),
        ({"data.ood_classes": [7]}, 'no class "7"'),
    ],
)
def test_faulty_detector_options_stop_a_run_before_it_trains(tmp_path, overrides, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(tiny_config(overrides), "run", data=blobs())
    assert not (tmp_path / "run").exists()
