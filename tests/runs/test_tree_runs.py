import json

import jax
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests.helpers import (
    assert_close,
    blobs,
    first_step,
    needs_eight_devices,
    prepared,
    real_data,
    tiny_config,
    tiny_flags,
    train_at_full_speed,
)

pytestmark = pytest.mark.slow

CLASSES = ["cat", "dog", "$oak_$", "elm"]
DATA = blobs(CLASSES)
TABLE = "parent,child\npet,cat\npet,dog\ntree,$oak_$\ntree,elm\n"
TREE = hx.LabelTree.from_edges([line.split(",") for line in TABLE.split()[1:]], CLASSES)


def config(overrides=None):
    return tiny_config(overrides, "hypstructure:vectors")


def test_a_run_from_the_command_line_keeps_its_tree_figures_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **DATA)
    (tmp_path / "tree.csv").write_text(TABLE)
    judges = {"evaluation.probes": True, "evaluation.kmeans": True}
    flags = tiny_flags({"tree.max_norm": 0.001, "logging.plots": True, **judges})
    command = ["train", "--config=hypstructure:vectors", "--data=data.npz", "--workdir=run", *flags]
    assert main([*command, "--tree=tree.csv"]) == 0
    (tmp_path / "tree.csv").write_text(TABLE.replace("pet,dog", "tree,dog"))
    assert main([*command, "--tree=tree.csv"]) == 2
    (tmp_path / "tree.csv").unlink()

    run = hx.load_run("run")
    assert run.tree.path(run.class_names.index("dog")) == ("root", "pet", "dog")
    assert run.history[-1]["clipped_share"] == 1
    results = json.loads((run.workdir / "results.json").read_text())
    assert run.evaluate() == pytest.approx(results, rel=1e-3, abs=1e-4)
    assert run.evaluate(DATA)["curvature"] == results["curvature"]
    assert results["coarse_accuracy"] == results["knn_accuracy"] == 1
    direct = hx.evaluate(run.embed(DATA["x_test"]), DATA["y_test"])
    assert results["cluster_accuracy"] == direct["cluster_accuracy"] == 1
    ball = {"metric": "poincare", "c": results["curvature"], "max_norm": 0.001}
    by_hand = hx.metrics.cpcc(run.embed(DATA["x_test"]), DATA["y_test"], run.tree, **ball)
    assert results["cpcc/poincare"] == pytest.approx(by_hand, abs=1e-4)
    of_clipped, _ = hx.metrics.delta_rel(run.embed(DATA["x_test"]), **ball)
    assert results["delta_rel/poincare"] == pytest.approx(of_clipped, abs=1e-4)
    assert results["val/knn_accuracy"] == results["val/nmi"] == 1
    drawn = {path.stem for path in (run.workdir / "plots").iterdir()}
    assert drawn >= {"poincare_disk", "class_distances", "spectrum"}


def test_a_flat_run_can_be_judged_against_a_tree_afterwards(finished_run):
    tree = hx.LabelTree.from_paths(["a/2", "a/0", "b/1", "b/unused"], ["unused", 2, 1, 0])
    x, y = blobs()["x_test"], blobs()["y_test"].astype(str)
    expected = hx.metrics.cpcc(finished_run.embed(x), y, tree, metric="euclidean")
    assert finished_run.evaluate(tree=tree)["cpcc/euclidean"] == pytest.approx(expected, abs=1e-5)


@needs_eight_devices
@pytest.mark.parametrize(("loss", "terms"), [("supcon", "hypstructure"), ("distarc", "l2_cpcc")])
def test_one_device_and_eight_take_the_same_step(loss, terms):
    def take(devices):
        overrides = {"loss.name": loss, "tree_loss.name": terms, "optimizer.name": "sgd"}
        overrides |= {"tree_loss.cpcc_weight": 2, "num_devices": devices}
        job = prepared(config(overrides), DATA, TREE)
        state, logged = first_step(job)
        terms_added = 2 * logged["loss/cpcc"] + 0.01 * logged.get("loss/center", 0)
        assert_close(logged["loss"], logged["loss/base"] + terms_added)
        return logged["loss"], state.optimizer["momentum"].trace

    jax.tree.map(assert_close, take(8), take(1))


def test_supcons_probe_predicts_and_leaves_the_network_alone(tmp_path):
    overrides = {"loss.name": "supcon", "augment.noise": 0.1, "epochs": 40}
    run = hx.train(tiny_config(overrides), tmp_path, data=DATA)
    assert run.results["accuracy"] == 1
    head, x, y = run.objective, run.embed(DATA["x_test"]), np.arange(39) % 4

    def whole(x):
        batch = hx.Batch(embeddings=x, labels=y, inputs=x, key=None, step=0)
        return jax.tree.map(lambda array: array, head).loss(batch)

    def contrast(x):
        return hx.losses.supcon(head.output(jax.nn.relu(head.hidden(x))), y)

    jax.tree.map(assert_close, jax.value_and_grad(whole)(x), jax.value_and_grad(contrast)(x))


@pytest.mark.parametrize(
    ("overrides", "tree", "message"),
    [
        ({}, None, "needs a label tree"),
        ({}, "cifar10", "no node for the class"),
        ({}, hx.LabelTree.from_paths(["a/cat", "a/dog"], ["cat", "dog"]), "lacks the classes"),
        ({"tree_loss.name": "none", "tree.curvature": 1}, None, "tree.curvature has no effect"),
        ({"tree.typical_norm": 7, "tree.curvature": 1}, TREE, "typical_norm has no effect"),
        ({"tree_loss.prototype": "median"}, TREE, "tree_loss.prototype"),
    ],
)
def test_a_run_that_cannot_work_leaves_no_folder(tmp_path, overrides, tree, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(overrides), tmp_path / "run", data=DATA, tree=tree)
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_strong_tree_terms_in_a_flatter_ball_shape_real_sentence_embeddings(tmp_path):
    flags = ["--config=hypstructure:vectors", "--config.evaluation.probes=false", "--tree=clinc150"]
    flags += ["--config.tree.typical_norm=0.5", "--config.tree_loss.cpcc_weight=3"]
    results = train_at_full_speed(tmp_path, *flags, f"--data={real_data('clinc150.npz')}").results
    assert results["cpcc/poincare"] > 0.85 and results["accuracy"] > 0.94
