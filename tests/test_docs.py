"""The manual's examples run, its links lead somewhere, and its API page is complete."""

import os
import re
import shlex

import nbclient
import nbformat
import pytest

from hyperspace_jax.workflows.sweeps import sweep_files, sweep_plan
from tests.helpers import ONE_DEVICE, ROOT, public_names, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SLOW_NOTEBOOKS = ("hypstructure", "hac_ood", "sphere_pair", "virtual_softmax")
NEED_FILES = {"--data", "--pairs", "verify"}
NO_EXAMPLES = ("api", "architecture", "citing", "images", "predicting", "results", "scale")
NO_EXAMPLES += ("pytorch_metric_learning",)


def examples(page):
    """Python blocks, and the shell blocks that hold nothing but our own commands."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            yield code
            continue
        commands = [shlex.split(line) for line in code.replace("\\\n", "").splitlines()]
        if all(words[0] == "hyperspace" and not NEED_FILES & {*words} for words in commands):
            yield from (f"assert main({words[1:]}) == 0" for words in commands)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem not in NO_EXAMPLES], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    script = "from hyperspace_jax.cli.main import main\n" + "\n".join(examples(page))
    (tmp_path / "page.py").write_text(script)
    # The README runs as a user would run it. The others keep the tests' quick emitters.
    quick = " ".join(flag for flag in os.environ["XLA_FLAGS"].split() if "xla_cpu" in flag)
    flags = {} if page.stem == "README" else {"XLA_FLAGS": quick}
    assert run_python("import page", env=ONE_DEVICE | flags, cwd=tmp_path)


def test_the_manuals_sweep_file_is_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "data")
    (content,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)
    (tmp_path / "example.toml").write_text(content)
    base, studies = sweep_files.read(tmp_path / "example.toml")
    trials = [[len(point.trials) for point in sweep_plan.plan(base, study)] for study in studies]
    assert trials == [[1, 1, 1], [2, 2]]


def test_links_lead_to_files():
    for page in [*PAGES, *ROOT.glob("experiments/results/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_architecture_page_names_real_files_and_every_layer():
    text, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "hyperspace_jax"
    named = set(re.findall(r"`(\w+/[\w/.]*|\w+\.py)`", text)) - {
        "__init__.py",
        "tests/",
        "hyperspace_jax/",
    }
    assert [name for name in named if not (package / name).exists()] == []
    layers = {path.name + "/" * path.is_dir() for path in package.glob("[a-z]*")}
    assert layers - named == {"py.typed"}


def test_the_api_page_lists_exactly_the_public_names():
    rows = re.findall(r"^\| `(hx[\w.]*)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.M)
    listed = {f"{path}.{name}" for path, names in rows for name in re.findall(r"\w+", names)}
    assert listed == set(public_names())


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[pytest.mark.long] * (p.stem in SLOW_NOTEBOOKS)) for p in NOTEBOOKS],
    ids=lambda p: p.name,
)
def test_the_notebooks_run_and_show_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, kernel_name="python3").execute(cwd=tmp_path, env=ONE_DEVICE)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
