"""A label keeps its value and its type, from every source to every output."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hyperspace_jax as hx
from hyperspace_jax.data import arrays, sources
from hyperspace_jax.labels import Classes, as_labels
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.workflows import embedding_files
from tests.helpers import blobs, rewound, tiny_config
from tests.tables.test_tabular import workbook

WORDS = ["<b>x</b>", "a,b", 'say "hi"', "50%", "猫", "café", "007", "1.5", "x y", "None", "1e5"]
WORDS += ["+", "-", "=1+1"]
POOLS = {
    "small integers": lambda random: random.choice(np.arange(-9, 99), 3, replace=False),
    "large integers": lambda random: 2**62 + random.choice(99, 3, replace=False),
    "truth values": lambda random: np.array([True, False]),
    "text": lambda random: random.choice(WORDS, 3, replace=False),
    "digits as text": lambda random: random.choice(99, 3, replace=False).astype(str),
}
IN_MEMORY = ("pair", "list", "series", "frame", "categories", "objects", "nullable")
UNTYPED = ("csv", "xlsx", "our csv")  # There, digits are numbers and truth values are text.


def source_of(form, x, y, folder):
    frame, given = pd.DataFrame(x, columns=["a", "b"]).assign(label=y), {"x_train": x, "y_train": y}
    path = folder / f"rows.{form.split()[-1]}"
    if form.startswith("our") or form == "npz":
        embedding_files.write(path, given)
    elif form == "xlsx":  # A spreadsheet's numbers have 15 digits, so people store others as text.
        workbook(path, rows=[list(frame), *frame.astype({"label": str}).to_numpy().tolist()])
    elif form in ("csv", "parquet"):
        getattr(frame, f"to_{form}")(path, index=False)
    in_memory = {
        "pair": (x, y),
        "list": (x, y.tolist()),
        "series": (x, frame["label"]),
        "frame": frame,
        "categories": frame.astype({"label": "category"}),
        "objects": frame.astype({"label": object}),
        "nullable": frame.convert_dtypes(),
    }
    return in_memory.get(form, path)


def dataset_of(source, is_settled=False, **options):
    if sources.is_named(source):
        given = sources.read_source(str(source), **options)
    else:
        given = sources.read_memory(
            source, needs_labels=True, **{"column_spec": ColumnSpec(), **options}
        )
    return arrays.build_dataset(given, "The data", is_settled=is_settled)


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("form", [*IN_MEMORY, "npz", "parquet", "our parquet", *UNTYPED])
def test_labels_come_back_unchanged(form, kind, tmp_path):
    for seed in range(4):
        random = np.random.default_rng(seed)
        y = random.permutation(np.resize(POOLS[kind](random), 9))
        dataset = dataset_of(
            source_of(form, random.normal(size=(9, 2)), y, tmp_path), is_settled=True
        )
        stored = json.loads(json.dumps([dataset.classes.labels, dataset.classes.names]))
        classes = Classes(*map(tuple, stored))  # As a run folder or a detector keeps them.
        expected = y.tolist()
        if form in UNTYPED and kind in ("truth values", "digits as text"):
            expected = [(str if kind == "truth values" else int)(label) for label in expected]
        found = classes.decode(dataset.train.labels).tolist()
        assert [(type(label), label) for label in found] == [(type(e), e) for e in expected]
        assert classes.encode(y, "y").tolist() == dataset.train.labels.tolist()


def test_folder_names_come_back_unchanged(tmp_path):
    names = sorted(word for word in WORDS if "/" not in word)
    for name in names:
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2)).save(tmp_path / name / "0.png")
    assert sources.read_source(str(tmp_path))["y_train"].tolist() == names


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.000000000000000000e+00", "1.200000000000000000e+01"], [0, 12]),
        (["1.00", "2.0", "-3", "4E+00"], [1, 2, -3, 4]),
        (["1.5", "2"], ["1.5", "2"]),
        (["1.000", "2"], ["1.000", "2"]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
    ],
)
def test_a_tables_labels_are_integers_only_if_all_surely_are(tmp_path, cells, expected):
    (path := tmp_path / "rows.csv").write_text("a,label\n" + "".join(f"0.5,{c}\n" for c in cells))
    assert sources.read_source(str(path))["y_train"].tolist() == expected


def test_numbers_are_never_matched_as_labels_and_as_names_at_once():
    with pytest.raises(hx.UserError, match="label 3 is not among"):
        Classes((0, 1, 2), ("1", "2", "3")).encode(np.array([1, 2, 3]), "y")


def test_none_may_be_a_class_among_numbers(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,label\n.5,1\n.6,None\n.7,2\n")
    assert sources.read_source(str(path))["y_train"].tolist() == ["1", "None", "2"]


def test_no_cast_changes_a_label():
    assert as_labels([2**53 + 1, 1.0], "y").tolist() == [2**53 + 1, 1]


USES = {
    "data": lambda x, y: dataset_of((x, y)),
    "ood.fit": lambda x, y: hx.ood.fit("mahalanobis", x, y),
    "retrieval": hx.metrics.retrieval,
    "knn_accuracy": lambda x, y: hx.metrics.knn_accuracy(x, y, k=1),
    "nmi": lambda x, y: hx.metrics.nmi(np.arange(len(y)) % 2, y),
}
X = np.random.default_rng(0).normal(size=(12, 2))


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_two_spellings_are_named_and_a_missing_label_is_no_class(use):
    for first, second in (("cat", "Cat"), ("1", "01"), ("1", "1.0"), ("a b", "a  b ")):
        with pytest.raises(hx.UserError, match=r"has both .*separate classes"):
            use(X, [first, second, "other"] * 4)
    with pytest.raises(hx.UserError, match=r'the label "nan".*missing label'):
        use(X, ["a", "b", "nan"] * 4)
    for missing in ([1, 2, np.nan], ["a", "b", np.nan], ["a", "b", None], ["a", "b", pd.NA]):
        with pytest.raises(hx.UserError, match="row 2"):
            use(X, missing * 4)


def test_a_masked_label_is_missing():
    with pytest.raises(hx.UserError, match=r"row 1.*missing"):
        as_labels(np.ma.masked_equal([0, -1, 1], -1), "y")


def test_rs_na_among_numbers_is_a_missing_label(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,label\n.5,1\n.6,NA\n.7,2\n")
    with pytest.raises(hx.UserError, match=r'line 3.*"NA".*1, in 1 of 3 rows.*--empty-cells drop'):
        dataset_of(path)
    with pytest.warns(UserWarning, match="left out"):
        dataset = dataset_of(path, column_spec=ColumnSpec(empty_cells="drop"))
    assert (dataset.classes.labels, dataset.train.rows.tolist()) == ((1, 2), [0, 2])


def test_another_files_classes_are_matched_by_name(tmp_path):
    data, names = blobs(), np.array(["cat", "dog", "owl"])
    run = hx.train(tiny_config(), tmp_path, data=data | {"class_names": names})
    x, y = data["x_test"], data["y_test"]
    for other in (
        {"y_test": 2 - y, "class_names": names[::-1]},
        {"y_test": y + 1, "class_names": ["ant", *names]},
        {"y_test": np.char.upper(names[y])},
    ):
        assert run.evaluate({"x_test": x, **other})["accuracy"] == run.results["accuracy"] == 1
    with pytest.raises(hx.UserError, match="'fox' is not among"):
        run.evaluate({"x_test": x, "y_test": y, "class_names": ["cat", "dog", "fox"]})


def test_a_released_run_keeps_its_reading_of_a_table(tmp_path, monkeypatch):
    data = blobs(shape=(2,))
    table = np.c_[np.arange(120)[::-1], data["x_train"], data["y_train"]]
    np.savetxt(
        path := tmp_path / "rows.csv",
        table,
        delimiter=",",
        comments="",
        header="Unnamed: 0.1,a,b,label",
    )
    config = tiny_config({"checkpoint.every_steps": 10, "checkpoint.keep": 99})
    with monkeypatch.context() as released, warnings.catch_warnings(action="ignore"):
        released.setattr(
            "hyperspace_jax.build.inputs.ColumnSpec",
            lambda *_: ColumnSpec(as_released=True, is_legacy=True),
        )
        whole = hx.train(config, tmp_path / "whole", data=path)
    content = json.loads((whole.workdir / "run.json").read_text())
    assert len(content["feature_names"]) == 3 and content["labels"][0] == f"{0:.18e}"
    with warnings.catch_warnings(action="ignore"):
        run = hx.train(config, rewound(whole.workdir, tmp_path / "stopped", 10), data=path)
        assert run.results == whole.results and run.evaluate(path)["accuracy"] > 0.9
