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
        ("label,size\na\n", 'line 2: column "size" is blank'),
        ("label,size\na,nan\n", 'line 2: column "size" holds "nan"'),
        ("label;size\na;1,234\nb;5\n", "line 2.*decimals or thousands"),
        ("label;size\na;1.25\nb;5,5\n", "line 3.*decimals or thousands"),
        ('label,size\n"a,1\nb,2\nc",3\n', "line 2: a quote opens"),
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
    reads, lines = [], tables.text.lines
    monkeypatch.setattr(tables.text, "lines", lambda path: reads.append(path) or lines(path))
    table = tables.read_table(path, required=[], preferred=[["label"], ["id"]])
    assert (table.columns, table.column("b"), reads) == (("a", "b"), ["2"], [path])
