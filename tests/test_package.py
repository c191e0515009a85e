import ast
import doctest
import importlib
import inspect
import pkgutil
import re
import shutil
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pytest

import hyperspace_jax as hx
from tests.helpers import ROOT, public_names, run_python

PACKAGE = ROOT / "hyperspace_jax"
# Each layer may import only from itself and those before it.
LAYERS = [
    "errors labels",
    "registry distributed",
    "io tables",
    "geometry trees",
    "losses miners",
    "metrics ood clustering",
    "data models optim plots",
    "objectives",
    "training",
    "evaluation",
    "runs",
]
WITH_CONFIGS = ["options configs", "build", "sweeps workflows", "cli"]
LAYERS += WITH_CONFIGS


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


def test_options_stop_at_the_edge():
    """The test above holds the imports that are written. This also runs `fit` in a new process."""
    earlier = " ".join(LAYERS[: -len(WITH_CONFIGS)]).split()
    later = ["ml_collections", *(f"hyperspace_jax.{n}" for n in " ".join(WITH_CONFIGS).split())]
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0].removesuffix(".py") in earlier:
            assert "ml_collections" not in path.read_text(), path
    printed = run_python(f"""
import sys, optax, hyperspace_jax as hx
from flax import nnx
model = nnx.Linear(64, 4, rngs=nnx.Rngs(0))
run = hx.fit(model, "normface", "digits", optimizer=optax.sgd(1), epochs=1)
print(run.step, [name for name in {later} if name in sys.modules])
""")
    assert printed.split() == ["11", "[]"]


def test_the_tests_folders_mirror_the_packages():
    tested, layers = (
        {p.parent.name for p in root.glob("*/*.py")} for root in (ROOT / "tests", PACKAGE)
    )
    assert tested - layers == {"experiments", "stored"} and layers - tested == {"registry"}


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer", [n for _, n, _ in pkgutil.iter_modules(hx.__path__) if n[0] != "_"]
)
def test_docstring_examples_are_true(layer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [module.name for module in pkgutil.walk_packages(hx.__path__, "hyperspace_jax.")]
    modules = [importlib.import_module(name) for name in names if name.split(".")[1] == layer]
    imported = {"hx": hx, "jax": jax, "jnp": jax.numpy, "np": np}
    assert sum(doctest.testmod(module, extraglobs=imported).failed for module in modules) == 0


def test_every_public_function_has_its_arguments_result_and_example_under_short_types():
    for name, function in public_names().items():
        if not inspect.isclass(function):
            text, signature = inspect.getdoc(function), inspect.signature(function)
            undescribed = [each for each in signature.parameters if f"{each}: " not in text]
            assert not undescribed and "Returns:" in text and ">>> " in text, name
            assert not re.search(r"Union\[|jaxlib|collections|hyperspace_jax", str(signature)), name


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="trian"):
        hx.trian  # noqa: B018


def test_the_wheel_holds_every_module_and_the_command(tmp_path):
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")
    source = shutil.copytree(PACKAGE, tmp_path / "source" / PACKAGE.name, ignore=ignored).parent
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    kinds = ".py", ".tsv", ".html", ".js"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = {name for name in wheel.namelist() if name.endswith(kinds)}
        (entry_points,) = (wheel.read(n) for n in wheel.namelist() if n.endswith("points.txt"))
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in kinds]
    assert modules == {path.relative_to(ROOT).as_posix() for path in sources}
    assert b"hyperspace = " in entry_points
