"""`fit`: objects in, a run out."""

import functools
import sys

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests import own_parts
from tests.helpers import (
    ROOT,
    TWO_DEVICES,
    assert_close,
    assert_same_bits,
    blobs,
    free_address,
    needs_eight_devices,
    rewound,
    snapshot,
    started,
    stored_arrays,
)

DATA = blobs(("cat", "dog", "owl"))
X, Y = DATA["x_train"], DATA["y_train"]
TASK = hx.Task(class_names=(), embedding_dim=4, input_shape=(6,))
QUICK = {"epochs": 4, "batch_size": 16, "num_devices": 1, "progress": False}


def linear(seed=0, inputs=6):
    return nnx.Linear(inputs, 4, rngs=nnx.Rngs(seed))


def fit(model=None, loss="cross_entropy", data=DATA, **keywords):
    given = QUICK | {"optimizer": optax.adam(0.05)} | keywords
    return hx.fit(linear() if model is None else model, loss, data, **given)


def test_it_takes_the_steps_of_a_plain_optax_loop():
    def pulled(embeddings, weights, labels):
        return ((embeddings - jax.nn.one_hot(labels, 4)) ** 2).sum(axis=1)

    model, optimizer, labels = linear(), optax.adamw(0.01, weight_decay=0.1), np.arange(120) % 3
    whole = {"batch_size": 120, "epochs": 5, "validation_fraction": 0, "standardize": "none"}
    run = fit(model, pulled, (X, labels), optimizer=optimizer, **whole)

    params = model.kernel[...], model.bias[...]
    gradient = jax.grad(lambda p: pulled(X @ p[0] + p[1], None, labels).mean())
    state = optimizer.init(params)
    for _ in range(5):
        updates, state = optimizer.update(gradient(params), state, params)
        params = optax.apply_updates(params, updates)
    assert_close(run.embed(X), X @ params[0] + params[1])


def test_by_default_it_standardises_holds_out_a_tenth_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = own_parts.Net(TASK, nnx.Rngs(0))
    before = jax.tree.map(np.array, nnx.state(model, nnx.Not(nnx.RngState)))
    run = fit(model, "arcface(scale=16)", (1e4 + 1e3 * X, Y))
    assert run.step == 4 * 108 / 16 and run.results["val/accuracy"] == 1
    assert run.predict(1e4 + 1e3 * X[:3]).tolist() == ["cat", "dog", "owl"]
    assert run.workdir is None and run.config is None and not [*tmp_path.iterdir()]
    after = nnx.state(model, nnx.Not(nnx.RngState))
    jax.tree.map(np.testing.assert_array_equal, before, after)
    assert not model.dropout.deterministic


@pytest.mark.slow
def test_every_kind_of_part_needs_no_registering():
    records, tree = [], hx.LabelTree.from_paths(["a/cat", "a/dog", "b/owl"], ["cat", "dog", "owl"])
    run = fit(
        own_parts.LinenNet(4),
        functools.partial(hx.losses.cosface, scale=8.0),
        DATA | {"x_ood_far": -X[:20]},
        tree=tree,
        regularizers=["hyp_cpcc(weight=0.1)", lambda embeddings, labels: (embeddings**2).mean()],
        augment={"noise": 0.1, "own": own_parts.mask},
        evaluators=["kmeans", own_parts.norms],
        callbacks=[records.append],
        detectors=["knn(k=3)"],
        validation_fraction=0.2,
    )
    assert records == run.history and "loss/hyp_cpcc" in records[0]
    assert {"mean_norm", "nmi", "cpcc/poincare", "ood/knn(k=3)/far/auroc"} <= run.results.keys()
    assert run.evaluate(DATA)["accuracy"] == run.results["accuracy"] > 0.9
    assert run.detectors["knn(k=3)"].is_ood(run.embed(X)).mean() < 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*dimensions")
def test_it_learns_from_pairs_and_from_similarities():
    pairs = hx.clustering.sample_pairs(Y, 200)
    clustered = fit(None, "sphere_pair", {"x_train": X}, pairs=pairs, num_clusters=3)
    assert hx.metrics.cluster_accuracy(Y, clustered.predict(X)) == 1
    assert fit(None, "triplet", per_class=4, batch_size=12).results["map@r"] > 0.95


@needs_eight_devices
def test_eight_devices_follow_one():
    one, eight = (fit(optimizer=optax.sgd(0.1), num_devices=count) for count in (1, 8))
    assert_close(eight.embed(X), one.embed(X), 1e-4)


@pytest.mark.slow
def test_two_hosts_follow_one(tmp_path):
    code = f"""
import sys
from hyperspace_jax.distributed import launch
launch.connect("{free_address()}", 2, int(sys.argv[1]))
from tests.runs.test_fit import X, fit, np, optax
for workdir in (None, "{tmp_path}/run"):
    run = fit(optimizer=optax.sgd(0.1), num_devices=None, workdir=workdir, plots=False)
    np.save(f"{tmp_path}/{{sys.argv[1]}}{{bool(workdir)}}.npy", run.embed(X))
"""
    commands = [[sys.executable, "-c", code, host] for host in "01"]
    with started(*commands, env=TWO_DEVICES, cwd=ROOT) as both:
        expected = fit(optimizer=optax.sgd(0.1)).embed(X)
        for process in both:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 0, errors
    found = [np.load(path) for path in tmp_path.glob("*.npy")]
    assert_close(found, [expected] * 4, 1e-4)


def test_in_a_folder_it_resumes_and_opens_with_any_weights(tmp_path, capsys):
    saving = {"save_every_steps": 20, "plots": False}
    whole = fit(workdir=tmp_path / "whole", **saving)
    stopped = rewound(whole.workdir, tmp_path / "stopped", 20)
    assert fit(workdir=stopped, **saving).results == whole.results
    assert_same_bits(stored_arrays(stopped), stored_arrays(whole.workdir))
    assert (hx.load_run(stopped, model=linear(seed=5)).embed(X) == whole.embed(X)).all()

    for other, message in ((nnx.Linear, "built already"), (linear(inputs=5), "does not fit")):
        with pytest.raises(hx.UserError, match=message):
            hx.load_run(stopped, model=other)

    before = snapshot(stopped)
    assert fit(workdir=stopped, **saving).step == whole.step
    for changes, message in [
        ({"optimizer": optax.adam(0.04)}, "code of the optimizer"),
        ({"optimizer": optax.adamw(0.05, weight_decay=0.01)}, "code of the optimizer"),
        ({"model": linear(seed=1)}, "starts from other weights"),
        ({"loss": "normface"}, "loss.name was 'cross_entropy'"),
        ({"seed": 1}, "seed was 0"),
        ({"data": (X, Y)}, "the data differs"),
    ]:
        with pytest.raises(hx.UserError, match=message):
            fit(workdir=stopped, **saving | changes)
    with pytest.raises(hx.UserError, match="started by fit"):
        hx.train(own_parts.config(), stopped, data=DATA)
    assert main(["train", f"--workdir={stopped}"]) == 2 and "hx.fit" in capsys.readouterr().err
    assert snapshot(stopped) == before
    assert main(["list", str(tmp_path)]) == 0 and "stopped" in capsys.readouterr().out
    assert "cross_entropy" in hx.report(stopped).read_text()


class Unpooled(nnx.Module):
    def __call__(self, x):
        return x[:, :, None]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": nnx.Linear}, "the class Linear"),
        ({"model": linear(inputs=5)}, r'"Linear" cannot take float32 values of shape \(2, 6\)'),
        ({"model": Unpooled()}, r'"Unpooled" returned .* \(2, 6, 1\)'),
        ({"loss": "arcfase"}, "arcface"),
        ({"loss": lambda e, w, y: e}, r"returned shape \(16, 4\)"),
        ({"optimizer": optax.adam}, "optimizer"),
        ({"data": DATA | {"extra_teacher": np.ones(7)}}, "extra_teacher"),
        ({"regularizers": "center"}, "must be a list"),
        ({"lable_smoothing": 0.1}, "label_smoothing"),
        ({"batch_size": 0}, "batch_size"),
        ({"num_clusters": 3}, "num_clusters has no effect"),
    ],
)
def test_bad_input_is_refused_by_name_before_a_folder_is_made(tmp_path, changes, message):
    with pytest.raises(hx.UserError, match=message):
        fit(workdir=tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()
