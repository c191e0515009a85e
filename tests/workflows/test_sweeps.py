import csv

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.training import options
from hyperspace_jax.workflows import sweeps
from tests.helpers import blobs, snapshot, tiny_config


def test_a_sweep_averages_its_runs_and_never_redoes_one(tmp_path):
    config, grid = tiny_config({"epochs": 2}), {"loss.name": ["distarc", "cross_entropy"]}
    hx.sweep(config, tmp_path, grid=grid, seeds=[0], data=blobs())
    first = tmp_path / "loss.name=distarc" / "seed=0"
    written = {path: path.stat().st_mtime_ns for path in snapshot(first)}

    distarc, cross_entropy = hx.sweep(config, tmp_path, grid=grid, seeds=[0, 1], data=blobs())
    assert {path: path.stat().st_mtime_ns for path in snapshot(first)} == written
    errors = [hx.load_run(run).results["radius_error"] for run in first.parent.iterdir()]
    mean, deviation = np.mean(errors), np.std(errors, ddof=1)
    assert deviation > 0
    assert [distarc["radius_error"], distarc["radius_error/std"]] == pytest.approx(
        [mean, deviation]
    )
    assert (cross_entropy["loss.name"], cross_entropy["seeds"]) == ("cross_entropy", 2)
    assert f"{100 * mean:.2f} ± {100 * deviation:.2f}%" in (tmp_path / "summary.md").read_text()
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert [float(rows[0]["radius_error"]), rows[1]["radius_error"]] == [pytest.approx(mean), ""]

    with pytest.raises(hx.UserError, match="holds another run"):
        hx.sweep(tiny_config({"epochs": 3}), tmp_path, grid=grid, data=blobs())


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"loss.form": ["paper", "soft"]}, "loss.form is 'soft'"),
        ({"loss.margn": [0.1]}, "Did you mean"),
        ({"loss.margin": [0.1, "0.10"]}, "twice"),
        ({"loss.name": "distarc"}, "must be a list"),
        ({"seed": [0, 1]}, "--seeds"),
    ],
)
def test_a_fault_anywhere_in_the_grid_stops_the_sweep_before_it_starts(tmp_path, grid, message):
    with pytest.raises(hx.UserError, match=message):
        hx.sweep(tiny_config(), tmp_path / "sweep", grid=grid, data=blobs())
    assert not (tmp_path / "sweep").exists()


def test_values_that_look_alike_get_folders_of_their_own_inside_the_sweep():
    names = ["../a.npz", "..-a.npz", "A.npz", "a.npz", "x" * 300 + ".npz"]
    points = sweeps.plan(options.resolve(tiny_config()), {"data.name": names}, None)
    folders = [folder for point in points for folder in point.runs]
    assert len({folder.lower() for folder in folders}) == 5
    assert all(folder.count("/") == 1 and len(folder) < 140 for folder in folders)
