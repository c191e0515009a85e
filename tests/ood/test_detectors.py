"""Every detector goes through the same references, edge cases and files."""

import dataclasses
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import hyperspace_jax as hx
from hyperspace_jax.metrics.probes import fit_linear_head
from hyperspace_jax.ood.fitting import OwnHead
from tests.helpers import (
    assert_close,
    assert_highest_precision,
    needs_eight_devices,
    on_a_small_device,
    real_data,
    reference,
)

DATA, MORE = reference("ood"), reference("more_ood")
X, Y, QUERIES = DATA["features"], DATA["labels"], DATA["queries"]
HEAD = DATA["weights"], DATA["bias"]
NAMES = hx.ood.names()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:ReAct, ASH and SCALE", "ignore:.*in no cone", "ignore:The head gets"
    ),
]


def with_k(name, k):
    return f"{name}(k={k})" if name in ("hac", "knn", "nnguide") else name


def test_jit_cannot_take_one_scorer_for_another_with_the_same_fields():
    names = ["msp", "max_logit", "energy", "gradnorm", "entropy", "dice"]
    trees = [jax.tree.structure(hx.ood.fit(name, X, head=HEAD)._scorer) for name in names]
    assert [trees.count(tree) for tree in trees] == [1] * len(names)


@pytest.mark.parametrize("name", [name for name in NAMES if name in DATA])
@pytest.mark.backend
def test_scores_match_the_reference(name):
    assert_close(hx.ood.fit(with_k(name, 10), X, Y, head=HEAD).score(QUERIES), DATA[name], 1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if name in MORE])
@pytest.mark.backend
def test_scores_match_the_second_reference(name):
    head = MORE["head_weights"], MORE["head_bias"]
    detector = hx.ood.fit(name, MORE["features"], MORE["labels"], head=head)
    assert_close(detector.score(MORE["queries"]), MORE[name])


@pytest.mark.parametrize("sizes", [(9, 4, 1), (60, 20, 1)], ids=["few_axes", "every_axis"])
def test_gmm_on_small_unequal_classes_is_scipys_density(sizes):
    groups = [X[label == Y][:size].astype(float) for label, size in enumerate(sizes)]
    x, labels = np.concatenate(groups), np.repeat([0, 1, 2], sizes)
    queries = np.concatenate([x, QUERIES[:20]])
    densities = [
        multivariate_normal.logpdf(queries, g.mean(0), np.cov(g.T, bias=True) + 0.01 * np.eye(32))
        for g in (np.tile(group, (2, 1)) for group in groups)  # One row would read as a column.
    ]
    expected = -logsumexp(densities, axis=0, b=np.array(sizes)[:, None] / len(x))
    scores = hx.ood.fit("gmm", x, labels, ridge=0.01).score(queries)
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["gmm", "fdbd", "relative_mahalanobis"])
def test_scoring_holds_nothing_of_the_size_of_queries_by_classes_by_dim(name):
    random = np.random.default_rng(0)
    x, head = random.normal(size=(1024, 64)).astype("f"), (random.normal(size=(256, 64)), None)
    detector = hx.ood.fit(name, x, np.arange(1024) % 256, head=head)
    compiled = jax.jit(type(detector).score).lower(detector, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 256 * x.nbytes / 4


def test_gmm_refuses_covariances_that_the_device_cannot_hold():
    with on_a_small_device(2**16), pytest.raises(hx.UserError, match=r"7 classes.*mahalanobis"):
        hx.ood.fit("gmm", X, Y)


def test_relative_mahalanobis_weighs_unequal_classes_and_ignores_a_dead_column():
    def squares(offsets, rows):
        return np.sum(offsets @ np.linalg.inv(rows.T @ rows / len(rows)) * offsets, axis=-1)

    x, y, queries = X[:, :8].astype(float), np.minimum(Y, 2), QUERIES[:, :8]
    means = np.stack([x[y == label].mean(axis=0) for label in range(3)])
    expected = squares(queries[:, None] - means, x - means[y]).min(axis=1)
    expected -= squares(queries - x.mean(axis=0), x - x.mean(axis=0))
    detector = hx.ood.fit("relative_mahalanobis", np.c_[x, np.ones(len(x))], y)
    assert_close(detector.score(np.c_[queries, np.full(len(queries), 9)]), expected, 1e-4)


def test_fdbd_and_nci_are_finite_at_the_mean_and_with_equal_class_weights():
    x, head = np.array([[1.0, 0], [-1, 0]]), ([[1, 0], [1, 0], [-1, 0]], [0, 0, 1])
    # From (3, 4), which is 5 from the mean, the one boundary is at 2.5 and the other adds 0.
    for name, expected in (("fdbd", -2.5 / 2 / 5), ("nci", -3 / 5 - 0.07)):
        scores = hx.ood.fit(name, x, head=head).score([[3, 4], [0, 0]])
        assert scores[0] == pytest.approx(expected) and np.isfinite(scores[1])


@pytest.mark.parametrize("name", NAMES)
def test_a_detector_is_a_frozen_pytree_that_survives_its_file(name, tmp_path):
    words = np.array(list("abcdefg"))[Y]
    detector = hx.ood.fit(name, X, words, head=HEAD, calibration=QUERIES[:100])
    detector.save(tmp_path / "new" / "detector")
    for copy in (hx.ood.load(tmp_path / "new" / "detector"), jax.tree.map(jnp.asarray, detector)):
        assert_close(copy.score(QUERIES), detector.score(QUERIES), 1e-6)
        assert (copy.threshold, copy.options) == (detector.threshold, detector.options)
    assert detector.is_ood(QUERIES[:100]).sum() == 4  # The 96th smallest of 100 is accepted.
    assert detector.score(QUERIES[:0]).shape == (0,)
    assert_close(detector.score(QUERIES[7:8]), detector.score(QUERIES)[7:8], 1e-4)
    with pytest.raises(dataclasses.FrozenInstanceError):
        detector.threshold = 0


@pytest.mark.parametrize("name", NAMES)
def test_lone_examples_duplicates_and_dead_columns_give_finite_scores(name):
    x = np.concatenate([X[:6], X[:1], X[:1], X[9:10], 0 * X[:1]]) * (np.arange(32) > 0)
    detector = hx.ood.fit(with_k(name, 3), x, [0, 0, 0, 0, 1, 1, 2, 2, 3, 4], head=OwnHead(*HEAD))
    scores = detector.score(np.concatenate([x, QUERIES[:20], -1e4 * X[:2]]))
    assert np.isfinite(scores).all() and len(set(scores)) > 3


@pytest.mark.parametrize("name", ["mahalanobis", "ssd", "unit_mahalanobis", "gmm"])
def test_a_distant_point_is_ood_even_along_a_column_that_never_varied(name):
    x = np.random.default_rng(0).normal(size=(10, 64)) * (np.arange(64) > 0) + 5
    detector = hx.ood.fit(name, x, np.arange(10) % 2)
    distant = [x.mean(axis=0) + 1000 * np.eye(64)[0], -100 * x[0]]
    assert detector.score(distant).min() > detector.score(x).max()


def test_mahalanobis_takes_no_notice_of_a_columns_unit():
    units = np.where(np.arange(32) == 0, 1e7, 1)
    detector = hx.ood.fit("mahalanobis", X * units, Y)
    assert_close(detector.score(QUERIES * units), DATA["mahalanobis"], 1e-4)


def test_a_head_in_another_order_is_refused():
    with pytest.raises(hx.UserError, match="order of the sorted labels"):
        hx.ood.fit("she", X, Y, head=(HEAD[0][::-1], HEAD[1][::-1]))


def test_detectors_ask_only_for_what_they_use():
    for name, labels, head in [("knn", None, None), ("hac", Y, None), ("vim", None, HEAD)]:
        assert hx.ood.fit(name, X, labels, head=head).score(QUERIES).shape == (297,)


def test_confident_examples_do_not_tie():
    head, x = (np.array([[1.0], [-1.0]]), None), np.array([[9.0], [10.0], [11.0]])
    for name in ("msp", "gen", "entropy"):
        assert (np.diff(hx.ood.fit(name, x, head=head).score(x)) < 0).all()


def test_ash_p_and_s_and_gens_top_follow_their_formulas():
    pruned = np.where(np.sort(QUERIES)[:, [-8]] <= QUERIES, QUERIES, 0)
    gain = np.exp(QUERIES.sum(axis=1) / pruned.sum(axis=1))[:, None]
    for shaping, z in (("ash_p", pruned), ("ash_s", pruned * gain)):
        detector = hx.ood.fit("ash", X, head=HEAD, shaping=shaping, percentile=75)
        assert_close(detector.score(QUERIES), -logsumexp(z @ HEAD[0].T + HEAD[1], axis=1))
    z = QUERIES.astype(float) @ HEAD[0].T + HEAD[1]
    p = np.sort(np.exp(z - logsumexp(z, axis=1, keepdims=True)))[:, -3:]
    scores = hx.ood.fit("gen", X, head=HEAD, top=3, gamma=0.5).score(QUERIES)
    assert_close(scores, np.sqrt(p * (1 - p)).sum(axis=1))


def test_ssd_with_clusters_flags_the_gap_between_them():
    x = np.repeat(np.eye(3)[:2], 50, axis=0) + 0.01 * np.random.default_rng(0).normal(size=(100, 3))
    detector = hx.ood.fit("ssd", x, clusters=2)
    assert detector.score([[1, 1, 0]])[0] > 100 * detector.score(x).mean()


def test_shaping_warns_of_signed_features():
    with pytest.warns(UserWarning, match="never negative"):
        hx.ood.fit("knn", X - 1, shaping="react")


def test_a_threshold_needs_19_examples_at_95_percent():
    detector = hx.ood.fit("knn", X, calibration=QUERIES[:18])
    with pytest.raises(hx.UserError, match="at least 19 calibration examples"):
        detector.is_ood(QUERIES)
    with pytest.raises(hx.UserError, match="is 18, but must be 19"):
        detector.calibrate(QUERIES[:18])
    assert detector.calibrate(QUERIES[:19]).threshold == detector.score(QUERIES[:19]).max()
    assert detector.calibrate(QUERIES[:19], keep=0.5).is_ood(QUERIES[:19]).sum() == 9


@pytest.mark.parametrize("name", NAMES)
def test_a_traced_score_is_the_same_and_asks_for_the_highest_precision(name):
    detector = hx.ood.fit(name, X, Y, head=HEAD, calibration=QUERIES[:100])
    x = np.concatenate([QUERIES, np.nan * QUERIES[:1]])
    found = jax.jit(detector.score)(x)
    assert isinstance(found, jax.Array) and np.isnan(found[-1])
    assert_close(found[:-1], detector.score(QUERIES))
    assert_highest_precision(detector.score, QUERIES)


@pytest.mark.parametrize("name", ["hac_she", "knn", "scale", "msp"])
@pytest.mark.backend
def test_a_detector_is_an_argument_of_jit_and_takes_any_number_of_blocks(name):
    detector = hx.ood.fit(name, X, Y, head=HEAD, calibration=X[:100] + 0.1)
    x = np.tile(QUERIES, (5, 1))
    scores, flags = detector.score(x), detector.is_ood(x)
    with on_a_small_device():
        assert_close(detector.score(jnp.asarray(x)), scores)
        assert_close(jax.jit(type(detector).score)(detector, x), scores)
        assert jax.jit(detector.is_ood)(np.r_[x, np.inf * x[:1]]).tolist() == [*flags, True]


@needs_eight_devices
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * n.startswith("hac")) for n in NAMES]
)
def test_scores_are_the_same_on_one_device_and_on_eight(name):
    detector = hx.ood.fit(name, X, Y, head=HEAD)
    # A device takes a part only if each gets 64 examples.
    assert_close(detector.score(np.tile(QUERIES, (2, 1)))[297:], detector.score(QUERIES))


@needs_eight_devices
@pytest.mark.parametrize(
    "name",
    ["hac_she", "nnguide", "mahalanobis", "gmm", pytest.param("fdbd", marks=pytest.mark.long)],
)
def test_scores_are_the_same_under_pmap_on_a_users_mesh_and_with_float64(name):
    detector, x = hx.ood.fit(name, X, Y, head=HEAD), QUERIES[:64].astype("f")
    expected, spec = detector.score(x), jax.sharding.PartitionSpec("d")
    mesh = jax.sharding.Mesh(jax.devices(), ("d",))
    mapped = jax.jit(jax.shard_map(detector.score, mesh=mesh, in_specs=spec, out_specs=spec))
    assert_close(np.ravel(jax.pmap(detector.score)(x.reshape(8, 8, -1))), expected)
    assert_close(mapped(x), expected)
    with jax.set_mesh(jax.make_mesh((8,), ("d",))):  # Its axis is explicit.
        for score in (detector.score, jax.jit(detector.score)):
            assert_close(score(jax.device_put(x, spec)), expected)
    with jax.enable_x64():
        assert_close(hx.ood.fit(name, X, Y, head=HEAD).score(x), expected)


def test_a_users_scorer_is_traced_if_it_can_be():
    class Origin(hx.ood.Scorer):
        in_numpy: bool = struct.field(pytree_node=False)

        @classmethod
        def fit(cls, reference, *, in_numpy: bool = False):
            return cls(in_numpy)

        def score(self, x):
            return (np if self.in_numpy else jnp).linalg.norm(x, axis=1)

    hx.ood.register_detector("origin", Origin)
    assert jax.jit(hx.ood.fit("origin", [[0, 1]]).score)(np.array([[3, 4]])).tolist() == [5]
    with pytest.raises(hx.UserError, match=r"cannot be traced.*jax\.numpy"):
        jax.jit(hx.ood.fit("origin", [[0, 1]], in_numpy=True).score)(np.array([[3, 4]]))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("hack", {}, 'Did you mean "hac"'),
        ("hac(k)", {}, "Cannot read the detector"),
        ("hac", {"kk": 3}, 'no option "kk"'),
        ("energy", {"k": 3}, 'no option "k"'),
        ("hac", {"k": 2000}, "k is 2000.* 1043 examples"),
        ("hac", {"k": 2.5}, "k is 2.5"),
        ("hac", {"labels": None}, "needs the labels"),
        ("hac", {"labels": Y[1:]}, "1042 labels for 1043 examples"),
        ("hac", {"labels": np.arange(1043)}, "no cones"),
        ("hac", {"protocol": "paper"}, "calibration_labels"),
        ("hac", {"correct_only": True, "head": None}, "needs the head"),
        ("knn", {"features": X[:3], "k": 6}, "k is 6.* 3 examples"),
        ("knn", {"features": np.where(np.arange(1043)[:, None] == 5, np.nan, X)}, "row 5"),
        ("knn", {"calibration": X[:, :9]}, "calibration has 9 columns.*32"),
        ("knn", {"percentile": 80}, "no shaping"),
        ("knn", {"calibration": X, "calibration_labels": Y}, "has no effect"),
        ("knn", {"keep": 95}, "keep is 95"),
        ("msp", {"head": None}, "needs the head"),
        ("msp", {"head": (HEAD[0].T, HEAD[1])}, "transposed"),
        ("msp", {"head": HEAD[0]}, "must be a pair"),
        ("she", {"labels": np.where(Y == 0, 9, Y % 5)}, "head has 7 classes"),
        ("vim", {"dim": 32}, "dim is 32"),
        ("gmm", {"ridge": 0}, "ridge is 0"),
        ("nci", {"alpha": -1}, "alpha is -1"),
        ("dice", {"sparsity": 90}, "sparsity is 90.*fraction"),
        ("relative_mahalanobis", {"labels": 0 * Y}, "one class"),
    ],
)
def test_bad_input_is_named(name, changes, message):
    with pytest.raises(hx.UserError, match=message):
        hx.ood.fit(name, **{"features": X, "labels": Y, "head": HEAD} | changes)


class Box(hx.ood.Scorer):
    low: np.ndarray
    high: np.ndarray
    order: int = struct.field(pytree_node=False)

    @classmethod
    def fit(cls, reference, *, order: int = 2):
        return cls(reference.features.min(axis=0), reference.features.max(axis=0), order)

    def score(self, x):
        return np.linalg.norm(x - np.clip(x, self.low, self.high), self.order, axis=1)


def test_a_users_detector_saves_and_its_file_never_imports_it(tmp_path, monkeypatch):
    (tmp_path / "boxes.py").write_text("from tests.ood.test_detectors import Box")
    monkeypatch.syspath_prepend(tmp_path)
    hx.ood.fit("boxes:Box(order=1)", [[0, 0], [1, 1]]).save(tmp_path / "box.npz")
    hx.ood.registry.DETECTORS.users.clear()
    del sys.modules["boxes"]
    with pytest.raises(hx.UserError, match="never imports"):
        hx.ood.load(tmp_path / "box.npz")
    assert "boxes" not in sys.modules
    assert hx.ood.load(tmp_path / "box.npz", scorer=Box).score([[4, 5]]) == 7


def test_a_newer_damaged_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "detector.npz"
    hx.ood.fit("energy", X, head=HEAD).save(path)
    arrays = dict(np.load(path))
    newer = json.dumps(json.loads(str(arrays["header"])) | {"format_version": 99})
    for content, message in [
        (arrays | {"header": newer}, "version 99.*Upgrade"),
        ({"header": arrays["header"]}, "damaged"),
        (arrays | {"scorer.bias": np.array([print], object)}, "could run code"),
        ({"x_train": X}, "does not describe"),
    ]:
        np.savez(path, **content)
        with pytest.raises(hx.UserError, match=message):
            hx.ood.load(path)


@pytest.mark.long
def test_on_real_data_every_threshold_holds_and_hac_finds_the_ood_set():
    data = np.load(real_data("clinc150.npz"))
    x, y, test = data["x_train"], data["y_train"], data["x_test"]
    (ood,) = (data[name] for name in data if name.startswith("x_ood"))
    head, aurocs = fit_linear_head(x, y), {}
    for name in [*NAMES, "hac(k=50)"]:
        detector = hx.ood.fit(name, x, y, head=head, calibration=data["x_val"])
        scores = detector.score(test)
        assert 0.935 <= np.mean(scores <= detector.threshold) <= 0.965, name
        aurocs[name] = hx.metrics.auroc(scores, detector.score(ood))
    assert aurocs["hac(k=50)"] >= 0.95 and aurocs["hac"] >= 0.947
