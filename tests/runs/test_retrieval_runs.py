"""Runs of metric learning: their losses, their batches, and classes that training never sees."""

import jax
import numpy as np
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data.batches import BalancedBatches
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.objectives import registry
from tests import formats
from tests.helpers import (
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

DATA = blobs(tuple("abcdefgh"))
SEEN, UNSEEN = np.isin(DATA["y_train"], [*"abcde"]), np.isin(DATA["y_test"], [*"fgh"])
APART = {name: part[SEEN if "train" in name else UNSEEN] for name, part in DATA.items()}
BALL = {"metric": "poincare", "curvature": 0.3}
X, Y = DATA["x_train"][:12, :4].astype("f") / 4, np.arange(12) % 3


def config(overrides=None):
    quick = {"epochs": 2, "model.output_scale": 1, "optimizer.learning_rate": 0.002}
    return tiny_config(quick | (overrides or {}), "metric_learning:vectors")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("contrastive", {"positive_margin": 0.1, "negative_margin": 3.0, **BALL}),
        ("triplet", {"margin": 0.3, "semihard": True, "metric": "euclidean"}),
        ("multi_similarity", {"alpha": 3.0, "beta": 9.0, "base": 0.2}),
        ("circle", {"margin": 0.2, "scale": 9.0}),
        ("ntxent", {"temperature": 0.3}),
        ("proxy_anchor", {"margin": 0.3, "scale": 9.0, "base": -1.0, **BALL}),
        ("proxy_nca", {"scale": 3.0, "metric": "euclidean"}),
        ("soft_triple", {"scale": 3.0, "temperature": 0.5, "margin": 0.2}),
        ("subcenter_arcface", {"margin": 0.2, "scale": 9.0}),
        ("logit_norm", {"temperature": 0.3}),
        ("hyperbolic_softmax", {"curvature": 0.3}),
    ],
)
def test_an_objective_hands_its_options_to_its_function(name, options):
    task = hx.Task(class_names=("a", "b", "c"), embedding_dim=4, input_shape=(4,))
    objective = registry.BUILT_IN[name](task, nnx.Rngs(0), **options)
    assert options.keys() <= registry.LOSSES.options(name).keys()
    options = {"c" if option == "curvature" else option: v for option, v in options.items()}
    weights = [objective.weights[...]] if objective.predicts_classes else []
    weights = [w.reshape(3, -1, 4) if w.shape[1] > 4 else w for w in weights]

    @jax.jit
    def both(x):
        batch = hx.Batch(embeddings=x, labels=Y, inputs=x, key=jax.random.key(0), step=0)
        return objective.loss(batch), getattr(hx.losses, name)(x, *weights, Y, **options)

    assert_close(*both(X))


@pytest.mark.parametrize(
    "name",
    [
        "cider",
        "hyperbolic_softmax",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in (
                "proxy_anchor",
                "proxy_nca",
                "soft_triple",
                "subcenter_arcface",
                "logit_norm",
            )
        ),
    ],
)
def test_a_class_loss_learns_its_classes_with_a_regularizer(name, tmp_path):
    chosen = {"loss.name": name, "regularizers": ("center",), "model.output_scale": 1}
    run = hx.train(tiny_config(chosen), tmp_path, data=blobs())
    assert run.results["accuracy"] == 1 and "loss/center" in run.history[-1]


def test_a_run_on_unseen_classes_reports_retrieval_and_no_accuracy(tmp_path, capsys):
    np.savez(tmp_path / "apart.npz", **APART)
    chosen = config({"logging.plots": True, "evaluation.extra": ("inputs",)})
    run = hx.train(chosen, tmp_path / "run", data=tmp_path / "apart.npz")
    for prefix, points in (("", run.embed(APART["x_test"])), ("inputs/", APART["x_test"])):
        expected = hx.metrics.retrieval(points, APART["y_test"])
        for name in ("recall@1", "map@r", "r_precision", "map", "mrr"):
            assert run.results[prefix + name] == pytest.approx(expected[name])
    assert not [name for name in run.results if "accuracy" in name]
    assert run.history[-1]["val/map@r"] == pytest.approx(run.results["val/map@r"])
    assert run.class_names == tuple("abcde")
    assert hx.load_run(run.workdir).evaluate() == pytest.approx(run.results)
    assert run.evaluate(APART)["map@r"] == pytest.approx(run.results["map@r"])
    with pytest.raises(hx.UserError, match="predicts no classes"):
        run.predict(APART["x_test"])
    assert main(["evaluate", str(run.workdir), "--against", str(run.workdir)]) == 2
    assert "predicts no classes" in capsys.readouterr().err


def test_a_classifier_searches_a_gallery_in_its_own_learnt_ball(tmp_path):
    gallery = {"x_gallery": DATA["x_train"][~SEEN][:2], "y_gallery": DATA["y_train"][~SEEN][:2]}
    chosen = {"loss.name": "hyperbolic_softmax", "loss.learn_curvature": True}
    run = hx.train(
        config(chosen | {"evaluation.metric": "poincare"}), tmp_path, data=APART | gallery
    )
    c = run.results["retrieval_curvature"]
    assert c != 1 and c == pytest.approx(float(run.objective.curvature()))
    embedded = {
        n: run.embed(part) if n[0] == "x" else part for n, part in (APART | gallery).items()
    }
    expected = hx.metrics.retrieval(
        embedded["x_test"],
        APART["y_test"],
        gallery=(embedded["x_gallery"], gallery["y_gallery"]),
        metric="poincare",
        c=c,
    )
    assert expected["queries_without_match"] == np.sum(APART["y_test"] == "h")
    assert {name: run.results[name] for name in expected} == pytest.approx(expected)
    assert "val/accuracy" in run.results and "accuracy" not in run.results
    del embedded["x_train"], embedded["y_train"]
    with pytest.warns(UserWarning, match="probes are left out"):
        found = hx.evaluate(embedded, metric="poincare", curvature=c)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("has_test", [True, False])
def test_classes_are_parted_into_training_validation_and_test(has_test):
    data = {name: part for name, part in DATA.items() if has_test or "train" in name}
    data |= {"x_val": DATA["x_test"], "y_val": DATA["y_test"]}
    options = {"test_class_fraction": 0.25, "validation_by_class": True, "validation_fraction": 0.3}
    request, dataset = loaded(config({"data": options, "loss.name": "arcface"}), data)
    splits = dataset.train, dataset.val, dataset.test
    train, val, test = ({*dataset.all_classes.decode(split.labels)} for split in splits)
    assert test == {"g", "h"} and len(val) == 2 and train == {*"abcdef"} - val
    assert {*dataset.classes.names} == train and request.manifest.selection_metric == "val/map@r"
    label_of = {
        x.astype("f").tobytes(): y
        for s in ("train", "test")
        for x, y in zip(DATA[f"x_{s}"], DATA[f"y_{s}"], strict=True)
    }
    for split in splits:
        expected = [label_of[x.tobytes()] for x in split.inputs]
        assert dataset.all_classes.decode(split.labels).tolist() == expected


def test_a_folder_may_hold_a_gallery_of_unseen_classes(tmp_path):
    for part, names in (("train", "ab"), ("test", "cd"), ("Gallery", "cde")):
        formats.class_folders(tmp_path / part, names, 3, (8, 8))
    _, dataset = loaded(config(), tmp_path)
    assert dataset.unseen.names == tuple("cde") and dataset.gallery.inputs.shape[0] == 9


def test_a_label_that_training_lacks_is_refused_or_named():
    misspelt = DATA | {"y_test": np.char.replace(DATA["y_test"], "a", "z")}
    with pytest.raises(hx.UserError, match=r"'z' is not among.*evaluation\.retrieval"):
        loaded(tiny_config(), misspelt)
    with pytest.warns(UserWarning, match="and also z, which training never sees"):
        loaded(config(), misspelt)


@pytest.mark.parametrize("seed", range(12))
def test_batches_hold_whole_groups_and_depend_on_the_step_alone(seed):
    random = np.random.default_rng(seed)
    sizes, each = random.integers(1, 12, size=random.integers(2, 20)), int(random.integers(2, 5))
    labels = random.permutation(np.repeat(3 * np.arange(len(sizes)), sizes))
    parts, groups = int(random.integers(1, 3)), int(random.integers(1, 5))
    options = {"per_class": each, "batch_size": parts * groups * each}
    batches, again = (
        BalancedBatches(Split(np.arange(len(labels)), labels), seed=seed, **options) for _ in "ab"
    )
    rows = batches.rows(0, 400).reshape(400, -1)
    assert len(np.unique(rows)) == len(labels)
    for step in random.permutation(400)[:20]:
        halves = [again(step, own)["inputs"] for own in np.array_split(np.arange(rows.shape[1]), 2)]
        np.testing.assert_array_equal(np.concatenate(halves), rows[step])
        dealt = rows[step].reshape(-1, each)
        assert (labels[dealt] == labels[dealt[:, :1]]).all()
        assert len({*labels[rows[step]]}) == min(parts * groups, len(sizes))
        assert all(len({*own}) == min(each, sizes[labels[own[0]] // 3]) for own in dealt)


STATEFUL = {
    "memory": {"loss.memory_size": 40, "loss.miner": "distance_weighted", "microbatches": 2},
    "prototypes": {"loss.name": "cider", "augment.noise": 0.1},
}


@pytest.mark.parametrize("kind", STATEFUL)
def test_three_steps_a_restore_and_more_equal_an_unbroken_run(kind, tmp_path):
    chosen = config(STATEFUL[kind] | {"checkpoint.every_steps": 3, "checkpoint.keep": 9})
    hx.train(chosen, tmp_path / "whole", data=DATA)
    hx.train(chosen, rewound(tmp_path / "whole", tmp_path / "broken", 3), data=DATA)
    arrays = stored_arrays(tmp_path / "whole")
    assert_same_bits(stored_arrays(tmp_path / "broken"), arrays)
    assert all(array.any() for name, array in arrays.items() if kind in name)
    assert any(kind in name for name in arrays)


@needs_eight_devices
@pytest.mark.parametrize(
    ("options", "shared"),
    [
        (STATEFUL["memory"], {}),
        ({"loss.name": "subcenter_arcface"}, {"head.shards": 4}),
    ],
    ids=["memory", "sharded centres"],
)
def test_eight_devices_take_one_devices_step(options, shared):
    one, eight = (
        first_step(prepared(config(options | devices), DATA))[1]
        for devices in ({}, {"num_devices": 8, **shared})
    )
    jax.tree.map(assert_close, eight, one)


def test_ntxent_learns_from_two_views_where_there_are_no_labels(tmp_path):
    options = {"loss.name": "ntxent", "sampler.per_class": None, "augment.noise": 0.1, "epochs": 12}
    unlabelled = {name: part for name, part in DATA.items() if name != "y_train"}
    with pytest.warns(UserWarning, match="no labels, so .* two views"):
        run = hx.train(
            config(options | {"optimizer.learning_rate": 0.02}), tmp_path, data=unlabelled
        )
    assert run.history[-1]["loss"] < run.history[0]["loss"] and run.results["recall@1"] > 0.9


def test_small_classes_are_repeated_and_that_is_said_once(recwarn):
    prepared(config({"sampler.per_class": 16, "batch_size": 32}), DATA)
    assert [str(w.message)[:18] for w in recwarn] == ["8 of the 8 classes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler.per_class": 3}, "per_class is 3, but must be a divisor of batch_size"),
        ({"sampler.per_class": 1, "batch_size": 8}, "per_class is 1"),
        ({"sampler.per_class": None, "batch_size": 1}, "sees 1 at a time"),
        ({"batch_size": 4}, "one of another class"),
        ({"loss.memory_size": 8}, "memory_size is 8"),
        ({"loss.memory_warmup_steps": 8}, "has no effect"),
        ({"loss.miner": "os:getcwd"}, "there is no miner"),
        ({"loss.miner": "multi_similarity(epsilom=1)"}, 'Did you mean "epsilon"'),
        ({"loss.learn_curvature": True}, "learn_curvature has no effect"),
        ({"loss.metric": "poincare"}, "loss.base is 0.2, but must be below 0"),
        ({"loss.name": "circle", "loss.metric": "euclidean"}, "sphere for the circle loss"),
        (
            {"loss": {"name": "ntxent", "use_labels": False}, "sampler.per_class": 2},
            "per_class has no effect",
        ),
        ({"loss": {"name": "ntxent", "use_labels": False}, "sampler.per_class": None}, "differ"),
        ({"loss.name": "sphere_pair", "sampler.per_class": 2}, "per_class has no effect"),
        ({"data.validation_by_class": True}, "takes 1 of the 8 training classes"),
        ({"evaluation.curvature": 2.0}, "curvature has no effect"),
        ({"data.test_class_fraction": 0.5, "ood.detectors": ("knn",)}, "data.ood_classes"),
    ],
)
def test_a_run_that_could_not_work_is_refused_before_it_starts(options, message, tmp_path):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(options), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


def test_labels_that_never_repeat_are_refused_for_a_pair_loss():
    with pytest.raises(hx.UserError, match="every class has one"):
        prepared(config({"sampler.per_class": None}), (DATA["x_train"], np.arange(120)))


def test_odin_is_refused_before_a_run_that_predicts_no_classes_trains(tmp_path):
    with pytest.raises(hx.UserError, match="odin"):
        hx.train(
            tiny_config({"loss.name": "triplet", "ood.detectors": "odin"}), tmp_path, data=DATA
        )
    assert not list(tmp_path.iterdir())
