import pytest

from hyperspace_jax import UserError
from hyperspace_jax.io import files, formatting


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "results.json"
    files.write_text(path, "old")
    with pytest.raises(OSError, match="full"), files.replacing(path) as scratch:
        scratch.write_text("ne")
        raise OSError("disk full")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results.json": "old"}


def test_a_url_is_not_taken_for_a_local_folder():
    with pytest.raises(UserError, match="neither on a disk"):
        files.any_path("s3://bucket/run")


def test_a_spreadsheet_gets_formulas_as_text_and_numbers_as_numbers():
    rows = [{"name": "=1+1", "value": -0.5}, {"name": "a,b"}]
    assert formatting.as_csv(rows) == 'name,value\n\'=1+1,-0.5\n"a,b",\n'


def test_markdown_shows_markup_as_text():
    lines = formatting.as_markdown([{"loss_name": "<b>x</b>|$a$ _y_"}]).splitlines()
    assert lines == ["| loss_name |", "| --- |", r"| \<b\>x\</b\>\|\$a\$ \_y\_ |"]


def test_greek_letters_are_written_as_latexs_symbols():
    written = formatting.as_latex([{"case": "cos θ, λ and Ω"}])
    assert r"cos $\theta$, $\lambda$ and $\Omega$ \\" in written
