import ast
import doctest
import importlib
import pkgutil
import shutil
import subprocess
import sys
import zipfile

import pytest

import hyperspace_jax as hx
from tests.helpers import ROOT, run_python

PACKAGE = ROOT / "hyperspace_jax"
# Each layer may import only from itself and those before it.
LAYERS = [
    "errors aliases labels",
    "registry distributed",
    "io tables",
    "geometry trees",
    "losses miners",
    "metrics ood clustering",
    "data models optim plots",
    "objectives",
    "training",
    "evaluation",
    "config",
    "configs jobs",
    "runs",
    "workflows",
    "cli",
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "hyperspace_jax" and name[1:])


def test_imports_only_point_to_earlier_layers():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            (at,) = (at for at, names in enumerate(LAYERS) if layer in names.split())
            allowed = {*" ".join(LAYERS[: at + 1]).split()}
            assert set(imported_layers(path)) <= allowed, path


def test_training_knows_no_file_plot_or_paper():
    for path in (PACKAGE / "training").glob("*.py"):
        unwanted = {"io", "tables", "plots", "losses", "trees", "ood", "clustering"}
        assert not unwanted & set(imported_layers(path)), path


def test_importing_is_lazy_and_leaves_jax_as_it_was():
    printed = run_python("""
import sys
import hyperspace_jax as hx
print("jax" in sys.modules)
import jax
before = dict(jax.config.values)
hx.losses.distarc, hx.geometry.sphere
print({"flax", "orbax", "tensorflow_datasets", "matplotlib"} & set(sys.modules))
[getattr(hx, name) for name in hx.__all__]
print(all(jax.config.values[name] == value for name, value in before.items()))
print(jax._src.xla_bridge.backends_are_initialized())
""")
    assert printed.split() == ["False", "set()", "True", "False"]


def test_docstring_examples_are_true():
    names = [module.name for module in pkgutil.walk_packages(hx.__path__, "hyperspace_jax.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="trian"):
        hx.trian  # noqa: B018


def test_the_wheel_holds_every_module_and_the_command(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(PACKAGE, tmp_path / "source" / PACKAGE.name, ignore=ignored).parent
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = {name for name in wheel.namelist() if name.endswith((".py", ".tsv"))}
        (entry_points,) = (wheel.read(n) for n in wheel.namelist() if n.endswith("points.txt"))
    sources = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.tsv")]
    assert modules == {path.relative_to(ROOT).as_posix() for path in sources}
    assert b"hyperspace = " in entry_points
