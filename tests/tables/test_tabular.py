"""One table, in every form that is read."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hyperspace_jax import LabelTree, UserError, labels
from hyperspace_jax.data import given_pairs, sources
from hyperspace_jax.tables import tabular
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec

NAMES = ["<b>x</b>", "=1+1", "$a_b$", "50%", "NA", "猫"]
FRAME = pd.DataFrame(
    {
        "Patient": np.arange(24) * 7 + 100,
        "a": np.arange(24) / 4 - 2.125,
        "Kind": NAMES * 4,
        "b": np.arange(24) % 3,
    }
)
ROLES = ColumnSpec("kind", " PATIENT")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(path)
    return path


def saved(form, folder):
    path = folder / f"rows.{form.split()[0]}"
    if form == "xlsx":
        rows = [["An export"], [], list(FRAME), *FRAME.to_numpy().tolist()]
        return workbook(path, notes=[["From", "the lab"]], rows=rows)
    if form == "parquet":
        FRAME.to_parquet(path)
    elif form.startswith("csv"):
        FRAME.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-16")
    return {"frame": FRAME, "index": FRAME.set_index("Patient")}.get(form, path)


@pytest.mark.parametrize("form", ["xlsx", "parquet", "csv", "csv in blocks", "frame", "index"])
def test_every_form_gives_the_same_arrays(form, tmp_path, monkeypatch):
    if "blocks" in form:
        monkeypatch.setattr("hyperspace_jax.tables.table._BLOCK_ROWS", 12)
    found = tabular.read(saved(form, tmp_path), labels="required", column_spec=ROLES)
    np.testing.assert_array_equal(found["x_train"], FRAME[["a", "b"]])
    assert found["y_train"].tolist() == NAMES * 4
    assert found["id_train"].tolist() == FRAME["Patient"].astype(str).tolist()


def test_a_long_table_is_checked_across_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperspace_jax.tables.table._BLOCK_ROWS", 2)
    for last, message in (
        ("1,5", "line 7.*decimals or thousands"),
        ("1_0", "line 7.*not a number"),
    ):
        (tmp_path / "rows.csv").write_text("label;a\n" + "x;1.5\n" * 5 + f"y;{last}\n")
        with pytest.raises(UserError, match=message):
            tabular.read(tmp_path / "rows.csv", labels="required")


def test_a_column_of_vectors_is_spread_out(tmp_path):
    rows = np.arange(6, dtype=np.float32).reshape(3, 2) / 3
    pd.DataFrame({"label": [1, 5, 9], "vector": list(rows)}).to_parquet(tmp_path / "v.parquet")
    found = tabular.read(tmp_path / "v.parquet", labels="required")
    np.testing.assert_array_equal(found["x_train"], rows)
    assert found["y_train"].tolist() == [1, 5, 9]


def test_serial_numbers_never_become_a_feature_in_silence():
    with pytest.raises(UserError, match=r'"patient" looks like serial numbers.*--id-column'):
        tabular.read(FRAME, labels="required", column_spec=ColumnSpec("kind"))


@pytest.mark.parametrize(
    ("frame", "column_spec", "message"),
    [
        (FRAME, DEFAULT_COLUMNS, 'no column "label".*--label-column'),
        (FRAME, ColumnSpec("knd"), 'Did you mean "kind"'),
        (FRAME, ColumnSpec("kind", "kind"), "both"),
        (
            FRAME.assign(note="x"),
            ROLES,
            'row 0: column "note" holds "x".*--ignore-columns.*--id-column',
        ),
        (FRAME.assign(a=FRAME["a"].mask(FRAME.index == 3)), ROLES, 'row 3: column "a" is blank'),
        (FRAME.assign(Kind=FRAME["Kind"].mask(FRAME.index == 5)), ROLES, 'row 5.*"kind" is blank'),
        (FRAME.assign(a=[[1, 2]] * 23 + [[1]]), ROLES, "row 23: this is not a list of 2"),
        (FRAME.assign(a=np.nan), ROLES, '"a" has no values.*--ignore-columns'),
        (FRAME.assign(a=[1, None] * 12), ROLES, "12, in 12 of 24 rows.*drop.*fill"),
        (
            FRAME,
            ColumnSpec("kind", ignored=("patent",)),
            '--ignore-columns.*Did you mean "patient"',
        ),
        (FRAME, ColumnSpec("kind", ignored=("Kind",)), '"kind" is in use'),
        (FRAME.assign(A=1), ROLES, 'two columns are "a"'),
    ],
)
def test_a_faulty_frame_is_refused_with_its_row(frame, column_spec, message):
    with pytest.raises(UserError, match=message):
        tabular.read(frame, labels="required", column_spec=column_spec)


def test_damaged_ambiguous_and_oversized_files_are_refused(tmp_path, monkeypatch):
    def refused(path, message):
        with pytest.raises(UserError, match=message):
            tabular.read(path, labels="required", column_spec=ROLES)

    rows = [["kind", "a"], ["x", 1]]
    refused(workbook(tmp_path / "two.xlsx", one=rows, two=rows), "sheets one, two")
    for form, limit in (("xlsx", "sheets.MAX_BYTES"), ("parquet", "frames.MAX_VALUES")):
        path = saved(form, tmp_path)
        monkeypatch.setattr(f"hyperspace_jax.tables.{limit}", 10)
        refused(path, "read up to")
        path.write_bytes(path.read_bytes()[:-40])
        refused(path, "damaged")
    refused(tmp_path / "old.xls", "Save it as .xlsx")


def test_trees_and_pairs_come_from_workbooks_too(tmp_path):
    edges = [["Parent", "Child", "weight"], ["pet", "NA", 2], ["pet", 7, 0.5]]
    tree = LabelTree.load(workbook(tmp_path / "tree.xlsx", tree=edges), ["NA", "7"])
    assert [tree.weights[node] for node in tree.class_nodes] == [2, 0.5]
    rows = [["first", "second", "linked"], [0, 1, True], [1, 2, None], [0, 2, "Different"]]
    pairs, _ = given_pairs.resolve(given_pairs.read(workbook(tmp_path / "p.xlsx", p=rows)), 3, None)
    assert (pairs.rows.tolist(), pairs.linked.tolist()) == ([[0, 1], [0, 2]], [True, False])


def test_new_examples_are_found_by_the_training_tables_columns(tmp_path):
    (tmp_path / "new.csv").write_text("Exported today, batch 2\nB,note,A\n1,hello,2\n")
    with pytest.warns(UserWarning, match="had no note"):
        found = tabular.read(
            tmp_path / "new.csv", labels="ignored", column_spec=ColumnSpec(features=("a", "b"))
        )
    assert found["x_train"].tolist() == [[2, 1]]
    with pytest.raises(UserError, match='lacks the training table\'s columns "c"'):
        tabular.rows_of(FRAME, ColumnSpec(features=("a", "c")))


def test_data_frames_in_a_dict_are_matched_by_name():
    given = {"x_train": FRAME[["a", "b"]], "x_test": FRAME[["b", "a"]]}
    found = sources.read_memory(given, needs_labels=False, column_spec=DEFAULT_COLUMNS)
    np.testing.assert_array_equal(found["x_train"], found["x_test"])


def test_labels_that_a_spreadsheet_has_changed_are_not_new_classes(tmp_path):
    (tmp_path / "rows.csv").write_text("label,a\n1,0\n1.0,0\n2,0\n")
    assert tabular.read(tmp_path / "rows.csv", labels="required")["y_train"].tolist() == [1, 1, 2]
    (tmp_path / "rows.csv").write_text("label,a\nx,1\ny,2\nTotal,3\n")
    with pytest.raises(UserError, match="line 4 sums up"):
        tabular.read(tmp_path / "rows.csv", labels="required")
    with pytest.raises(UserError, match=r"row 1.*missing"):
        labels.as_labels(["a", float("nan")], "y")


def test_true_and_false_are_numbers_in_a_file_as_in_a_frame(tmp_path):
    dummies = pd.get_dummies(pd.DataFrame({"size": [1.5, 2.5], "site": ["n", "s"]}))
    dummies.to_csv(tmp_path / "rows.csv", index=False)
    for source in (dummies, tmp_path / "rows.csv"):
        assert tabular.read(source, labels="optional")["x_train"].tolist() == [
            [1.5, 1, 0],
            [2.5, 0, 1],
        ]


def test_no_index_that_pandas_left_is_a_feature_except_for_a_released_run():
    saved_twice = FRAME[["a", "b"]].assign(**{"Unnamed: 0.1": np.arange(24)[::-1]})
    with pytest.warns(UserWarning, match="unnamed: 0.1"):
        now, then = (
            tabular.read(
                saved_twice,
                labels="optional",
                column_spec=ColumnSpec(as_released=as_released, is_legacy=as_released),
            )
            for as_released in (False, True)
        )
    assert (now["x_train"].shape[1], then["x_train"].shape[1]) == (2, 3)


def test_the_named_ids_are_kept_with_their_blanks():
    frame = pd.DataFrame({"a": [0.5, 1.5], "sample": ["11", ""], "batch_id": [13, 14]})
    with pytest.warns(UserWarning, match="batch_id"):
        found = tabular.read(frame, labels="optional", column_spec=ColumnSpec(id="sample"))
    assert found["id_train"].tolist() == ["11", ""] and "is blank" in found["id_doubt"]


def test_a_column_is_looked_up_by_name_once_however_wide_the_table(monkeypatch):
    comparisons = 0

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            nonlocal comparisons
            comparisons += 1
            return str.__eq__(self, other)

    names = tuple(Name(f"gene{at}") for at in range(500))
    frame = pd.DataFrame(np.arange(500.0)[None, ::-1] + 0.5, columns=list(map(str, names))[::-1])
    found = tabular.read(frame, labels="ignored", column_spec=ColumnSpec(features=names))
    assert found["x_train"].tolist() == [list(np.arange(500) + 0.5)] and comparisons < 20 * 500
