import shutil

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import metrics, preprocessing

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.evaluation.registry import EVALUATORS
from tests.helpers import PAIR_TINY, blobs, rewound, snapshot, tiny_config
from tests.own_parts import config, norms

pytestmark = pytest.mark.slow

DATA = blobs(labels=("a", "b", "c")) | {"x_ood_far": np.random.default_rng(0).normal(size=(30, 6))}
ROOMY = {"data.validation_fraction": 0.2, "epochs": 2}


def trained_files(folder):
    kept = ("checkpoints", "metrics.jsonl")
    return {path: content for path, content in snapshot(folder).items() if {*path.parts} & {*kept}}


def test_a_run_and_bare_embeddings_get_the_same_metrics(tmp_path):
    hx.register_evaluator("norms", norms)
    chosen = dict.fromkeys(("evaluation.probes", "evaluation.kmeans", "evaluation.retrieval"), True)
    chosen |= {
        "evaluation.extra": ["norms(order=1)"],
        "evaluation.metric": "euclidean",
        "epochs": 1,
    }
    run = hx.train(config(chosen | {"data.validation_fraction": 0}), tmp_path, data=blobs())
    embedded = {name: run.embed(x) if name[0] == "x" else x for name, x in blobs().items()}
    bare = hx.evaluate(embedded, metric="euclidean", extra=["norms(order=1)"])
    assert bare["mean_norm"] == pytest.approx(np.abs(embedded["x_test"]).sum(axis=1).mean())
    assert "map@r" in bare and bare == pytest.approx({name: run.results[name] for name in bare})


def test_an_evaluator_gets_the_given_labels_and_never_replaces_a_metric(tmp_path):
    hx.register_evaluator("mine", lambda x, labels: {"accuracy": np.mean(labels == "a")})
    run = hx.train(config({"evaluation.extra": ["mine"]}), tmp_path, data=DATA)
    assert run.results["accuracy"] == run.results["val/accuracy"] == 1
    assert run.results["mine/accuracy"] == run.results["val/mine/accuracy"] == pytest.approx(1 / 3)


def test_an_evaluator_asks_for_its_arrays_by_name(tmp_path):
    def mine(probabilities, predictions, labels):
        f1 = metrics.f1_score(labels, predictions, average="macro")
        return {"f1": f1, "log_loss": metrics.log_loss(labels, probabilities)}

    hx.register_evaluator("mine", mine)
    data = DATA | {"y_test": np.r_[DATA["y_test"][:30], ["a"] * 9]}
    run = hx.train(config({"evaluation.extra": ["mine"], "epochs": 1}), tmp_path / "run", data=data)
    x = data["x_test"]
    expected = mine(run.predict_proba(x), run.predict(x), data["y_test"])
    assert expected == pytest.approx({name: run.results[name] for name in expected})
    assert run.results["macro_f1"] == pytest.approx(expected["f1"]) and expected["f1"] < 0.9

    with pytest.raises(hx.UserError, match='"mine" asks for p'):
        chosen = config({"evaluation.extra": ["mine"], "loss.name": "triplet"})
        hx.train(chosen, tmp_path / "other", data=DATA)
    with pytest.raises(hx.UserError, match='"mine" asks for p'):
        hx.evaluate(DATA, extra=["mine"])


def test_the_command_takes_one_and_opening_a_run_imports_none(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", **blobs())
    assert main(["evaluate", str(tmp_path / "data.npz"), "--extra=tests.own_parts:norms"]) == 0
    assert "mean_norm" in capsys.readouterr().out
    chosen = config({"evaluation.extra": ["tests.own_parts:norms"], "epochs": 1})
    run = hx.train(chosen, tmp_path / "run", data=tmp_path / "data.npz")
    assert run.evaluate() == pytest.approx(run.results)
    EVALUATORS.users.clear()
    with pytest.warns(UserWarning, match="is left out. Register it first"):
        assert "mean_norm" not in hx.load_run(run.workdir).evaluate()


@pytest.mark.parametrize(
    ("evaluator", "message"),
    [
        (lambda x, labels: 0.5, '"mine" returned a value of type float'),
        (lambda x, labels: {"each": x[:, 0]}, r'values of shape \(12,\) for "each"'),
        (lambda x, labels: {"verdict": "good"}, 'type str for "verdict"'),
        (lambda x, labels: {"val/x": 1}, "the name 'val/x'"),
        (lambda x: {}, r'"mine" must be a function of \(embeddings, labels\)'),
    ],
)
def test_a_faulty_evaluator_is_refused_before_training(tmp_path, evaluator, message):
    with pytest.raises(hx.UserError, match=message):
        hx.register_evaluator("mine", evaluator)
        hx.train(config({"evaluation.extra": ["mine"]}), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


def test_a_finished_run_gains_metrics_detectors_sets_and_plots_with_no_training(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    np.save(tmp_path / "near.npy", DATA["x_test"] + 1)

    def train(chosen, name="run"):
        return hx.train(config(ROOMY | chosen), tmp_path / name, data=tmp_path / "data.npz")

    first = {"ood.detectors": ["knn(k=3)"], "evaluation.probes": True}
    before, files = train(first).results, trained_files(tmp_path / "run")
    more = first | {"ood.detectors": ["knn(k=3)", "energy"], "evaluation.retrieval": True}
    more |= {"ood.sets": [tmp_path / "near.npy"], "logging.plots": True}
    run = train(more)
    assert trained_files(run.workdir) == files
    assert run.results.items() >= before.items() and (run.workdir / "plots/roc_near.png").exists()
    assert run.results == train(more | {"logging.plots": False}, "at_once").results
    assert run.evaluate() == pytest.approx(run.results)
    for name in run.detectors:
        command = ["flag", run.workdir / f"detectors/{name}.npz", tmp_path / "near.npy", "--out"]
        assert main([*map(str, command), str(tmp_path / f"{name}.csv")]) == 0

    whole = snapshot(run.workdir)
    train(more)
    assert snapshot(run.workdir) == whole
    assert train(more | {"ood.keep": 0.8}).detectors["energy"].keep == 0.8


def test_changed_evaluator_code_is_run_again(tmp_path):
    def giving(value):
        return lambda embeddings, labels: {"v": value}

    for value in (0, 1):
        hx.register_evaluator("mine", giving(value))
        chosen = config({"evaluation.extra": ["mine"], "epochs": 1})
        assert hx.train(chosen, tmp_path, data=DATA).results["v"] == value


def test_an_unfinished_run_is_evaluated_as_the_last_command_asks(tmp_path):
    run = hx.train(config(ROOMY | {"evaluation.probes": True}), tmp_path / "run", data=DATA)
    again = rewound(run.workdir, tmp_path / "again", 0)
    run = hx.train(config(ROOMY | {"evaluation.kmeans": True}), again, data=DATA)
    assert "nmi" in run.results and "knn_accuracy" not in run.results
    assert run.config.evaluation.kmeans and not run.config.evaluation.probes


def test_a_finished_run_without_its_last_checkpoint_is_never_trained_again(tmp_path):
    run = hx.train(config(ROOMY), tmp_path, data=DATA)
    shutil.rmtree(tmp_path / "checkpoints" / str(run.step))
    with pytest.raises(hx.UserError, match="lacks the last checkpoint"):
        hx.train(config(ROOMY | {"evaluation.probes": True}), tmp_path, data=DATA)


def test_a_run_on_pairs_keeps_its_clusters(tmp_path):
    chosen = hx.get_config(
        "sphere_pair:vectors", PAIR_TINY | {"pairs.count": 99, "clusters.count": 3}
    )
    before = hx.train(chosen, tmp_path, data=blobs()).results
    table = (tmp_path / "clusters.csv").read_bytes()
    chosen.evaluation.retrieval = True
    after = hx.train(chosen, tmp_path, data=blobs()).results
    assert after.items() > before.items() and (tmp_path / "clusters.csv").read_bytes() == table


def test_a_finished_sweep_tabulates_and_selects_by_a_new_metric(tmp_path):
    hx.register_evaluator("norms", norms)
    tune = {"model.output_scale": [1, 0.01]}
    hx.sweep(config({"epochs": 2}), tmp_path, tune=tune, data=DATA)
    files = trained_files(tmp_path)
    chosen = config({"epochs": 2, "evaluation.extra": ["norms"]})
    for way, scale in (("min", 0.01), ("max", 1)):
        (row,) = hx.sweep(chosen, tmp_path, tune=tune, select=f"{way}:val/mean_norm", data=DATA)
        assert row["chosen/model.output_scale"] == scale and row["mean_norm"] > 0
    assert trained_files(tmp_path) == files
    assert "mean_norm" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    "option",
    [
        "model.name",
        "optimizer.name",
        "schedule.name",
        "augment.name",
        "regularizers",
        "evaluation.extra",
    ],
)
def test_a_sweep_file_names_no_code(tmp_path, option):
    (tmp_path / "sweep.toml").write_text(f"config = 'distarc:digits'\noptions.{option} = 'this:d'")
    with pytest.raises(hx.UserError, match="never runs any"):
        hx.sweep(tmp_path / "sweep.toml", tmp_path / "out")


def test_the_cosines_and_overfitting_evaluators_match_their_definitions(tmp_path):
    data = blobs()
    data["y_test"] = data["y_test"].copy()
    data["y_test"][:5] = (data["y_test"][:5] + 1) % 3
    options = {"evaluation.extra": ("cosines", "overfitting"), "data.validation_fraction": 0}
    run = hx.train(tiny_config(options | {"loss": {"name": "normface"}}), tmp_path, data=data)
    x, y = data["x_test"], data["y_test"]
    unit = preprocessing.normalize(run.embed(x))
    cosines, same = unit @ unit.T, y[:, None] == y
    angles = np.arccos(1 - pdist([unit[y == c].mean(axis=0) for c in range(3)], "cosine"))
    confidence, is_right = run.predict_proba(x).max(axis=1), run.predict(x) == y
    expected = {
        "cosine/within": cosines[same & ~np.eye(len(y), dtype=bool)].mean(),
        "cosine/between": cosines[~same].mean(),
        "class_angle/min": angles.min(),
        "class_angle/max": angles.max(),
        "confidence/right": confidence[is_right].mean(),
        "confidence/wrong": confidence[~is_right].mean(),
        "train/accuracy": np.mean(run.predict(data["x_train"]) == data["y_train"]),
    }
    assert {name: run.results[name] for name in expected} == pytest.approx(expected, abs=1e-4)
