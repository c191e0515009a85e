import csv
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data import augmenting
from hyperspace_jax.evaluation.evaluator import evaluate
from hyperspace_jax.objectives import registry
from hyperspace_jax.training import loop
from tests.helpers import (
    PAIR_TINY,
    assert_close,
    assert_same_bits,
    blobs,
    first_step,
    loaded,
    needs_eight_devices,
    prepared,
    rewound,
    stored_arrays,
    tiny_config,
)

pytestmark = pytest.mark.slow

DATA = blobs()
PAIRS = hx.clustering.sample_pairs(DATA["y_train"], 300)
PAIR_LOSSES = [name for name, loss in registry.BUILT_IN.items() if registry.takes_pairs(loss)]


def config(overrides=None):
    return hx.get_config("sphere_pair:vectors", PAIR_TINY | (overrides or {}))


@pytest.mark.filterwarnings("always::UserWarning")
def test_cluster_takes_a_table_with_ids_and_no_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ids = np.array([f"item {120 - row}" for row in range(120)])
    table = np.column_stack([ids, DATA["x_train"]])
    np.savetxt("rows.csv", table, "%s", ",", header="id,a,b,c,d,e,f", comments="")
    slip = [*PAIRS[PAIRS[:, 2] == 1][0, :2], 0]
    given = np.concatenate([PAIRS, [PAIRS[0], [5, 5, 1], slip]])
    table = np.column_stack([ids[given[:, :2]], given[:, 2]])
    np.savetxt("pairs.csv", table, "%s", ",", header="first,second,linked", comments="")
    flags = [f"--config.{name}={v}" for name, v in PAIR_TINY.items() if name != "logging.plots"]
    command = ["cluster", "rows.csv", "--pairs=pairs.csv", "--out=out", *flags]

    assert main([*command, "--clusters=121"]) == 2
    assert "at most the 120 examples" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main(command) == 0
    assert "line 304 parts" in capsys.readouterr().err
    written = list(csv.DictReader((tmp_path / "out/clusters.csv").open()))
    clusters = [int(row["cluster"]) for row in written]
    assert [row["id"] for row in written] == ids.tolist()
    assert hx.metrics.ari(clusters, DATA["y_train"]) == 1
    assert "line 304," in (tmp_path / "out/contradictions.csv").read_text()
    results = json.loads((tmp_path / "out/results.json").read_text())
    expected = {"num_clusters": 3, "clear_knee": 1, "pairs/repeated": 1, "pairs/self": 1}
    assert results.items() >= (expected | {"val/linked_satisfied": 1}).items()
    plots = {path.stem for path in (tmp_path / "out/plots").iterdir()}
    assert plots == {"curves", "sphere", "tsne", "count_curve", "explorer"}

    shutil.move("out", "moved")
    (tmp_path / "pairs.csv").unlink()
    run = hx.load_run("moved")
    assert run.predict(DATA["x_train"]).tolist() == clusters
    assert_close(np.linalg.norm(run.embed(DATA["x_test"]), axis=1), np.ones(39))
    assert run.evaluate() == run.evaluate(shutil.move("rows.csv", "other.csv")) == results
    assert run.evaluate(DATA)["cluster_accuracy"] == 1


@pytest.mark.parametrize("loss", PAIR_LOSSES[1:])
def test_each_baseline_finds_the_blobs_from_sampled_pairs(loss):
    overrides = {"loss.name": loss, "pairs.count": 300, "clusters.count": 3}
    if registry.BUILT_IN[loss].needs_pretraining:
        overrides["pretrain.steps"] = 50
    work = prepared(config(overrides), DATA)
    state = loop.run_stages(work.start, work.stages)
    context, learner = work.context(state), work.setup.learner_at(state)
    assert evaluate(context, work.evaluators)["cluster_accuracy"] == 1

    # Examples of two blobs cost more as a linked pair, and equal ones as an unlinked one.
    first, second = context.network.embed(DATA["x_test"][[0, 0, 0, 1]]).reshape(2, 2, -1)
    cost = jax.jit(lambda linked: learner.objective.pair_loss(first, second, linked))
    linked, unlinked = (np.asarray(cost(np.full(2, verdict))) for verdict in (True, False))
    assert linked[0] < linked[1] and unlinked[0] > unlinked[1]


def test_a_pretrained_run_resumes_exactly_within_and_between_stages(tmp_path):
    stages = {
        "optimizer.weight_decay": 0.5,
        "pretrain.layerwise_steps": 4,
        "pretrain.steps": 4,
        "loss.name": "cidec",
        "epochs": 1,
    }
    saves = {"checkpoint.every_steps": 2, "checkpoint.keep": 99, "clusters.count": 3}
    given = {"data": DATA, "pairs": PAIRS[:70]}
    run = hx.train(config(stages | saves), tmp_path / "whole", **given)
    assert [record.get("pretraining") for record in run.history] == [1, 1, 2, 2, 3, 3, None, None]
    assert run.history[0]["learning_rate"] == run.history[2]["learning_rate"]

    def changed(before, after):
        first, second = (stored_arrays(run.workdir, step) for step in (before, after))
        names = [name for name in first if name.startswith("params") and "bias" not in name]
        return {name.split(".", 2)[2] for name in names if (first[name] != second[name]).any()}

    assert changed(0, 4) == {"backbone.hidden.0.kernel", "decoder.output.kernel"}
    assert changed(4, 8) == {"backbone.output.kernel", "decoder.hidden.0.kernel"}
    for step in (10, 12):
        resumed = hx.train(
            config(stages | saves), rewound(run.workdir, tmp_path / str(step), step), **given
        )
        assert_same_bits(stored_arrays(resumed.workdir), stored_arrays(run.workdir))
        assert resumed.results == run.results
    with pytest.raises(hx.UserError, match="the pairs differ"):
        hx.train(config(stages | saves), run.workdir, data=DATA, pairs=PAIRS[1:71])


@needs_eight_devices
def test_one_device_and_eight_take_the_same_step():
    def take(devices):
        overrides = {"loss.name": "volmax_dcc", "optimizer.name": "sgd", "num_devices": devices}
        work = prepared(config(overrides | {"pairs.count": 99, "augment.noise": 0.1}), DATA)
        state, metrics = first_step(work)
        return metrics["loss"], state.optimizer["momentum"].trace

    jax.tree.map(lambda *both: assert_close(*both, 1e-4), take(8), take(1))


def test_an_epoch_is_a_pass_over_the_pairs_and_one_over_the_training_rows():
    data = {"x_train": np.arange(120.0)[:, None], "y_train": DATA["y_train"]}
    overrides = {"pairs.examples_per_pair": None, "pairs.count": 32}
    work = prepared(config(overrides), data)
    dataset, picks = work.plan.dataset, work.stages[0].feed(0)(2)
    seen = np.concatenate(np.asarray(picks.tables["inputs"])[picks.positions["inputs"][:2], 0])
    assert len(np.unique(seen[:, :2], axis=0)) == 32 and len(dataset.pairs.held_out) == 3
    assert set(seen[:, 2:].ravel()) == set(dataset.train.inputs.ravel()) >= set(seen.ravel())


def test_a_users_pair_loss_trains_and_its_run_predicts_without_it(tmp_path, monkeypatch):
    class Cosine(hx.PairObjective):
        on_sphere = True

        def __init__(self, task, rngs, gap=0.0):
            self.gap = gap

        def pair_loss(self, first, second, linked):
            cosine = jnp.sum(first * second, axis=1)
            return jnp.where(linked, 1 - cosine, jnp.maximum(cosine - self.gap, 0))

    hx.register_loss("cosine", Cosine)
    overrides = {"loss.name": "cosine", "loss.gap": 0.1, "clusters.method": "hierarchical"}
    (row,) = hx.sweep(config(overrides), tmp_path, data=DATA, pairs=PAIRS)
    assert row["cluster_accuracy"] == 1
    monkeypatch.setattr(registry.LOSSES, "users", {})
    clusters = hx.load_run(tmp_path / "base/seed=0").predict(DATA["x_test"])
    assert hx.metrics.ari(clusters, DATA["y_test"]) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"loss.omega": 1.4}, "loss.omega is 1.4, .* at least 1.500"),
        ({"clusters.count": 12}, "model.embedding_dim is 8, .* at least 11"),
    ],
)
def test_a_config_that_breaks_the_bound_is_warned_of_before_training(overrides, message):
    with pytest.warns(UserWarning, match=message):
        prepared(config({"clusters.count": 3} | overrides), DATA, pairs=PAIRS)


@pytest.mark.parametrize(
    ("settings", "data", "pairs", "message"),
    [
        (config(), {"x_train": DATA["x_train"]}, None, "no training labels to draw pairs from"),
        (config({"pairs.count": 9000}), DATA, None, "108 training examples make only 5778 pairs"),
        (config({"pairs.count": 10}), DATA, PAIRS, "pairs.count has no effect"),
        (config({"loss.name": "cidec"}), DATA, PAIRS, "cidec cannot infer the number"),
        (config({"pretrain.corruption": 0.5}), DATA, PAIRS, "pretrain.corruption has no effect"),
        (config({"tree_loss.name": "l2_cpcc"}), DATA, PAIRS, "tree terms need labels"),
        (config(), DATA, PAIRS[:, :2], r"pairs has shape \(300, 2\)"),
        (config(), DATA, [[0, 1, 1], [3, 120, 0]], 'pairs, row 1: there is no example "120"'),
        (tiny_config(), DATA, PAIRS, "learns from labels"),
        (tiny_config({"clusters.count": 3}), DATA, None, "clusters.count has no effect"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, settings, data, pairs, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(settings, tmp_path / "run", data=data, pairs=pairs)
    assert not (tmp_path / "run").exists()


def test_a_users_own_table_is_never_overwritten(tmp_path):
    (tmp_path / "clusters.csv").write_text("mine")
    with pytest.raises(hx.UserError, match=r"already has clusters\.csv"):
        hx.train(config(), tmp_path, data=DATA, pairs=PAIRS)


@pytest.mark.parametrize(
    ("header", "last", "message"),
    [
        ("id,a,b", "", 'line 4: column "id" is blank'),
        ("index,item_id,b", "2", "could each be the ids"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken for row ids")
def test_pairs_are_not_matched_to_doubtful_ids(tmp_path, header, last, message):
    (tmp_path / "rows.csv").write_text(f"{header}\n0,1,5\n1,2,6\n{last},3,8\n")
    with pytest.raises(hx.UserError, match=message):
        prepared(config(), tmp_path / "rows.csv", pairs=[[0, 1, 1], [1, 2, 0]])


def test_held_out_rows_keep_their_ids_and_test_rows_may_have_new_labels():
    data = DATA | {"id_train": 500 + np.arange(120), "y_test": DATA["y_test"] + 1}
    settings = config({"pairs.count": 99})
    request, dataset = loaded(settings, data)
    assert (dataset.val.ids == 500 + dataset.val.rows).all() and len(dataset.classes) == 4
    renamed, _ = loaded(settings, data | {"id_train": np.arange(120)})
    assert "ids" in renamed.differences(request.manifest)[0]


def test_spacing_is_the_step_of_a_grid_whatever_its_repeats():
    grid = 3.0 * np.indices((5, 5, 2, 2)).reshape(4, -1).T
    assert augmenting.spacing(np.tile(grid, (2, 1)), np.float32(0.5)) == 3 / 0.5 / 4**0.5
