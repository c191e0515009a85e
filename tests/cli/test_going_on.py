"""`train` and `sweep` with only a workdir go on with what it has stored."""

import json
import shutil
import sys

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.configs import distarc
from tests.helpers import assert_same_bits, blobs, rewound, snapshot, stored_arrays, tiny_flags

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(tmp_path):
    np.savez(tmp_path / "blobs.npz", **blobs())
    chosen = tiny_flags({"epochs": 2, "checkpoint.every_steps": 8})
    return ["--config=distarc:vectors", f"--data={tmp_path / 'blobs.npz'}", *chosen]


def change_the_recipe(monkeypatch):
    changed = distarc.RECIPES["vectors"]()
    changed.optimizer.clip_norm = 0.01
    monkeypatch.setitem(distarc.RECIPES, "vectors", lambda: changed)


def test_a_run_resumes_whatever_its_recipe_has_become(tmp_path, flags, monkeypatch, capsys):
    assert main(["train", *flags, f"--workdir={tmp_path / 'whole'}"]) == 0
    stopped = rewound(tmp_path / "whole", tmp_path / "stopped", 8)
    change_the_recipe(monkeypatch)
    assert main(["train", *flags, f"--workdir={stopped}"]) == 2
    assert "`hyperspace train --workdir` alone" in capsys.readouterr().err
    assert main(["train", f"--workdir={stopped}", "--config.seed=1"]) == 2
    assert main(["train", f"--workdir={stopped}", "--config.evaluation.kmeans=true"]) == 0
    assert_same_bits(stored_arrays(stopped), stored_arrays(tmp_path / "whole"))
    assert "nmi" in hx.load_run(stopped).results


def test_a_sweep_does_too_and_crosses_a_regularisers_weight(tmp_path, flags, monkeypatch):
    root, grid = tmp_path / "sweep", ["--grid", "regularizers.center.weight=0,0.5"]
    assert main(["sweep", *flags, "--config.regularizers=center", *grid, f"--workdir={root}"]) == 0
    without, weighted = runs = [hx.load_run(path) for path in sorted(root.glob("*/seed=0"))]
    assert [run.config.regularizers for run in runs] == [
        (f"center(weight={weight})",) for weight in (0.0, 0.5)
    ]
    assert weighted.history[-1]["loss/center"] < without.history[-1]["loss/center"]

    table = (root / "summary.csv").read_text()
    shutil.rmtree(weighted.workdir)
    change_the_recipe(monkeypatch)
    assert main(["sweep", f"--workdir={root}"]) == 0
    assert (root / "summary.csv").read_text() == table


def test_a_stored_config_never_imports_code(tmp_path, flags, monkeypatch, capsys):
    root = tmp_path / "sweep"
    assert main(["sweep", *flags, f"--workdir={root}"]) == 0
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    (run,) = root.glob("*/seed=0")
    for command, path in (("train", run / "run.json"), ("sweep", root / "plan.json")):
        content = json.loads(path.read_text())
        config = content["config"]
        config.get("options", {}).update({"loss.name": "planted:loss"})
        config.get("loss", {}).update(name="planted:loss")
        path.write_text(json.dumps(content))
        before = snapshot(root)
        assert main([command, f"--workdir={path.parent}"]) == 2
        assert "a stored file never runs any" in capsys.readouterr().err
        assert "planted" not in sys.modules and snapshot(root) == before


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_an_empty_workdir_needs_a_config(tmp_path, command, capsys):
    assert main([command, f"--workdir={tmp_path / 'new'}"]) == 2
    assert "--config" in capsys.readouterr().err and not (tmp_path / "new").exists()
