import json
import subprocess
import sys

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.helpers import COMMAND, ONE_DEVICE, blobs, run_python, tiny_flags

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))


@pytest.mark.long
def test_the_demo_scores_96_percent_with_classes_on_their_spheres(tmp_path):
    done = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True, env=ONE_DEVICE)
    assert done.returncode == 0, done.stderr
    runs = {path.name: hx.load_run(path) for path in (tmp_path / "runs" / "demo").iterdir()}
    assert {"cross_entropy", "virtual_softmax", "distarc"} <= set(runs)
    for run in runs.values():
        accuracy = run.results.get("accuracy") or run.results["cluster_accuracy"]
        assert accuracy >= 0.96 and f"{accuracy:.2%}" in done.stdout
        assert str(run.workdir / "plots" / "curves.png") in done.stdout
    assert (
        runs["sphere_pair"].results["num_clusters"],
        runs["sphere_pair"].results["clear_knee"],
    ) == (10, 1)
    assert runs["distarc"].config.model.embedding_dim == 2
    assert runs["distarc"].results["radius_error"] <= 0.25


def test_a_csv_with_text_labels_trains_evaluates_and_is_listed(tmp_path, capsys):
    data = blobs(("cat", "dog", "NA"))
    for split in ("train", "test"):
        rows = np.column_stack([data[f"y_{split}"], data[f"x_{split}"]])
        np.savetxt(f"{split}.csv", rows, "%s", ",", header="label,a,b,c,d,e,f", comments="")
    flags = [
        *tiny_flags({"logging.progress": True, "data.similar_labels": "keep"}),
        "--config.seed",
        "1",
    ]
    assert (
        main(["train", "--config=distarc:vectors", "--data=train.csv", "--workdir=r/a", *flags])
        == 0
    )
    printed = capsys.readouterr()
    assert "no test examples" in printed.out
    assert "81/81" in printed.err and "examples/s" in printed.err
    assert json.loads((tmp_path / "r/a/run.json").read_text())["config"]["seed"] == 1

    assert main(["evaluate", "r/a", "--data", "test.csv"]) == 0
    assert ["accuracy", "100.00%"] in map(str.split, capsys.readouterr().out.splitlines())
    assert main(["list", "r"]) == 0
    assert capsys.readouterr().out.split()[-4:] == ["a", "distarc", "finished", "100.00%"]

    with (tmp_path / "train.csv").open("a") as table:
        table.write("cat,1,2,3,4,5,6\n")
    assert main(["evaluate", "r/a"]) == 2
    assert "has changed since" in capsys.readouterr().err


def test_a_sweep_takes_lists_as_values(capsys):
    np.savez("blobs.npz", **blobs())
    flags = ["--config=distarc:vectors", "--data=blobs.npz", *tiny_flags({"epochs": 1})]
    assert (
        main(["sweep", *flags, "--workdir=s", "--grid", "loss.radii=[1,2],[5]", "--seeds=3"]) == 0
    )
    rows = capsys.readouterr().out.splitlines()[2:4]
    assert [row.split("  ")[0] for row in rows] == ["(1.0, 2.0)", "(5.0,)"]


def test_listed_options_can_be_given_back_as_flags(capsys):
    assert main(["list", "--config", "distarc:images"]) == 0
    flags = capsys.readouterr().out.split()
    assert main(["list", "--config", "virtual_softmax:digits", *flags]) == 0
    assert capsys.readouterr().out.split() == flags
    assert main(["list"]) == 0
    assert "distarc:images" in capsys.readouterr().out


TRAIN = "train --workdir run --config"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TRAIN} distarc:digits --config.epoch=3", 'Did you mean "epochs"'),
        (f"{TRAIN} distarc:digits --config.epochs", "needs a value"),
        (f"{TRAIN} distarc:digits --epochs 3", "unrecognized arguments: --epochs"),
        (f"{TRAIN} distarc:digits --config.min_steps=5", "no effect while epochs is set"),
        (f"{TRAIN} sphere_pair:digits --config.evaluation.kmeans=true", "has no effect"),
        (f"{TRAIN} distarc:digits --id-column=a --config.data.id_column=b", "Give one of them"),
        (f"{TRAIN} distarc:vectors", "Pass --data"),
        (f"{TRAIN} distarc:vectors --data absent.npz", "absent.npz"),
        ("train --config distarc:digits", "--workdir"),
        ("demo --config.epochs=1", "no effect"),
        ("evaluate nowhere", "no file or run folder"),
        ("evaluate .", "not a run folder"),
        ("list nowhere", "no run"),
        ("sweep --config distarc:digits --workdir run --grid epochs", "NAME=A,B"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(tmp_path, capsys, command, message):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.err.count("\n"), printed.out, list(tmp_path.iterdir())) == (1, "", [])


def test_divergence_gets_one_line_and_status_1(capsys):
    np.savez("blobs.npz", **blobs())
    flags = tiny_flags({"optimizer.learning_rate": 1e20})
    assert main([*TRAIN.split(), "distarc:vectors", "--data=blobs.npz", *flags]) == 1
    assert "at step 2" in capsys.readouterr().err


def test_help_loads_no_heavy_package():
    printed = run_python("""
import sys
from hyperspace_jax.cli.main import main
try:
    main(["train", "--help"])
except SystemExit:
    print({"jax", "numpy", "ml_collections"} & set(sys.modules))
""")
    assert "--workdir" in printed
    assert printed.endswith("set()\n")


def test_a_second_command_with_another_seed_and_rate_compiles_nothing(tmp_path):
    settings = {name: value for name, value in ONE_DEVICE.items() if "_CACHE_" not in name}
    settings |= {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    np.savez("blobs.npz", **blobs())
    kept = []
    for seed in (1, 2):
        flags = tiny_flags({"epochs": 1, "seed": seed, "optimizer.learning_rate": seed / 100})
        command = [*COMMAND, "train", "--config=distarc:vectors", "--data=blobs.npz", *flags]
        subprocess.run([*command, f"--workdir={seed}"], check=True, env=settings)
        kept.append({path.name for path in tmp_path.glob("cache/hyperspace_jax/compiled/*")})
    assert any("train_steps" in name for name in kept[0]) and kept[1] == kept[0]
