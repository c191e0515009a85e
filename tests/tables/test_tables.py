import numpy as np
import pytest

from hyperspace_jax import UserError, tables

CLEAN = "label,size\nNA,1.5\ncafé,-2\n007,3e2\n"
SAVED_AS = {
    "clean": CLEAN.encode(),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "title": f"sep=,\nMy export, 2026\n\nlabel\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n", "\n,\n\n").encode(),
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "case and spaces": CLEAN.replace("label,size", "LABEL,Size").replace(",", " , ").encode(),
    "quoted": '"label","size"\n"NA", "1,5"\n"café","-2"\n"007","3e2"'.encode(),
    "repeated header": CLEAN.replace("007", "label,size\n007").encode(),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-16 big-endian": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
    "spaces": ("My export\n" + CLEAN.replace(",", "  ")).encode(),
    "decomposed accents": CLEAN.replace("é", "e\u0301").encode(),
}


def read(tmp_path, content):
    path = tmp_path / "rows.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = tables.read_table(path, required=["label"])
    return table.columns, table.text("label"), table.numbers([1]).ravel().tolist()


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == (("label", "size"), ["NA", "café", "007"], [1.5, -2, 300])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("class,size\na,1\n", 'no header line names the column label.*"class,size"'),
        ("label,size\n", "no rows"),
        ("label,size,Size\na,1,2\n", 'two columns are "size"'),
        ("title\n\nlabel,size\na,1\n\nb,1,5\n", "line 6: 3 cells"),
        ("label,size\na,1\n,2\n", 'line 3: column "label" is blank'),
        ("label,size\na,inf\n", 'line 2: column "size" holds "inf"'),
        ("label,size\na,1_0\n", 'line 2: column "size" holds "1_0"'),
        ("label;size\na;1,234\nb;5\n", "line 2.*decimals or thousands"),
        ("label;size\na;1.25\nb;5,5\n", "line 3.*decimals or thousands"),
        ('label,size\n"a,1\nb,2\nc",3\n', "line 2: a quote opens"),
        (b"label,size\n\x81\x8d,1\n", "not a text file"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"rows\.csv.*{message}"):
        read(tmp_path, content)


def test_an_oversized_table_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperspace_jax.tables.text.MAX_BYTES", 10)
    with pytest.raises(UserError, match="tables are read up to"):
        read(tmp_path, CLEAN)


def test_a_file_is_read_once_however_many_headers_are_looked_for(tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    reads, lines = [], tables.text.read_text
    monkeypatch.setattr(tables.text, "read_text", lambda path: reads.append(path) or lines(path))
    table = tables.read_table(path, required=[], preferred=[["label"], ["id"]])
    assert (table.columns, table.column("b"), reads) == (("a", "b"), ["2"], [path])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "987", "2,000"], [1234.5, 987, 2000]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234,5", "2.000", "−0,5"], [1234.5, 2000, -0.5]),
        (["1 234,5", "2\u202f000"], [1234.5, 2000]),
        (["1'234.50", "12,34,567"], [1234.5, 1234567]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,234", "1,234"], [0.234, 1.234]),
        (["+1", ".5", "٣"], [1, 0.5, 3]),
        (["TRUE", "false", ""], [1, 0, np.nan]),
        (["NA", "#N/A", "2"], [np.nan, np.nan, 2]),
    ],
)
def test_a_column_that_leaves_no_doubt_is_read(tmp_path, cells, expected):
    content = "label;size\n" + "".join(f"a;{cell}\n" for cell in cells)
    np.testing.assert_array_equal(read(tmp_path, content)[2], expected)


@pytest.mark.parametrize(
    ("other", "doubtful", "expected"),
    [("0.5", "1,234", 1234), ("0,5", "1.234", 1234), ("0,5", "1,234", 1.234)],
)
def test_other_columns_settle_a_doubt_and_thousands_are_announced(
    tmp_path, recwarn, other, doubtful, expected
):
    (path := tmp_path / "rows.csv").write_text(f"a;b\n{other};{doubtful}\n1;7\n")
    assert tables.read_table(path, required=[]).numbers([0, 1])[:, 1].tolist() == [expected, 7]
    assert any("read as 1234" in str(w.message) for w in recwarn) == (expected == 1234)


def test_a_note_may_span_lines_and_later_rows_keep_their_line(tmp_path):
    (path := tmp_path / "rows.csv").write_text('a,b,note\n1,2,"two\nlines"\n3,x,\n')
    table = tables.read_table(path, required=[])
    assert (table.column("note"), table.lines) == (["two\nlines", ""], [2, 4])


def test_rs_row_names_have_no_header(tmp_path):
    lines = ['"a" "label"', *(f'"{at + 1}" {at}.5 "x y"' for at in range(4))]
    (path := tmp_path / "rows.txt").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="row names"):
        table = tables.read_table(path, required=["label"])
    assert table.column("a") == ["0.5", "1.5", "2.5", "3.5"] and table.text("label") == ["x y"] * 4
