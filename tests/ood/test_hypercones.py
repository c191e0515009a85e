import jax
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary
from hyperspace_jax.ood.hypercones import OUTSIDE
from tests.helpers import assert_close, real_data, reference
from tests.ood.definition import hypercone_scores, unit

DATA = reference("ood")
X, Y, QUERIES = DATA["features"], DATA["labels"], DATA["queries"]
HEAD = DATA["weights"], DATA["bias"]


def assert_as_defined(scores, expected):
    np.testing.assert_allclose(scores, np.minimum(expected, OUTSIDE), rtol=1e-4)


def classes_of(sizes, dim, seed=0):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = random.normal(size=(len(sizes), dim))
    queries = centres[random.integers(len(sizes), size=300)] + 1.5 * random.normal(size=(300, dim))
    rows = centres[labels] + random.normal(size=(len(labels), dim))
    return np.float32(rows), labels, np.float32(queries)


@pytest.mark.parametrize(("dim", "k"), [(2, 3), (5, 1), (40, 1), (40, 25)])
def test_the_pruned_search_gives_the_plain_definitions_scores_on_uneven_classes(dim, k):
    x, y, queries = classes_of([1, 3, 5, 1, 40, 41, 300, 1100, 1], dim)
    found = hx.ood.fit("hac", x, y, k=k).explain(queries)
    scores, rows = hypercone_scores(x, y, queries, k)
    assert_as_defined(found.scores, scores)
    assert found.labels.tolist() == [None if row < 0 else y[row] for row in rows]
    assert (y[found.rows] == y[rows]).all() and ((found.rows < 0) == (rows < 0)).all()


def test_a_query_is_explained_by_the_users_label_and_the_example_on_the_axis():
    arms = np.array([[4.0, 0], [0, 1], [-3, 0], [0, -1], [-0.5, 0.1], [-0.5, -0.1]])
    detector = hx.ood.fit("hac", [*arms, [50, 50]], ["star"] * 6 + ["dot"], k=1, deviations=0)
    found = detector.explain([[5, 0.1], [0, 0], [50, 50]])
    assert found.labels.tolist() == ["star", "star", "dot"]
    # The first arm's cone opens to a right angle, and so holds lengths 4, 1 and 1.
    assert found.rows.tolist() == [0, -1, -1]
    assert_close(found.scores, [np.hypot(5, 0.1) / 2, 0, 0])


def test_the_optional_steps_and_the_height_rule_follow_their_definitions():
    def ours(**options):
        return hx.ood.fit(
            "hac", X, Y, head=(HEAD[0], HEAD[1] + [3, 0, 0, 0, 0, 0, 0]), k=10, **options
        )

    def check(detector, *arguments, **options):
        assert_as_defined(detector.score(QUERIES), hypercone_scores(*arguments, 10, **options)[0])

    right = (X @ HEAD[0].T + HEAD[1] + [3, 0, 0, 0, 0, 0, 0]).argmax(axis=1) == Y
    assert not right.all()
    check(ours(correct_only=True), X[right], Y[right], QUERIES)
    check(ours(normalize=True), unit(X), Y, unit(QUERIES))
    check(ours(snap_centroids=True), X, Y, QUERIES, snap=True)
    check(ours(deviations=0.5), X, Y, QUERIES, deviations=0.5)
    more = 1.1 * X[::3], Y[::3]
    leaky = ours(protocol="paper", calibration=more[0], calibration_labels=more[1])
    check(leaky, X, Y, QUERIES, more=more)
    check(ours(calibration=more[0]), X, Y, QUERIES)


def test_k_may_be_a_fraction_of_each_class():
    x, y, queries = classes_of([50, 50], 8)
    assert_as_defined(
        hx.ood.fit("hac", x, y, k=0.2).score(queries), hypercone_scores(x, y, queries, 10)[0]
    )


def test_the_adaptive_k_is_a_damped_half_for_a_uniform_class_and_less_for_a_flat_one():
    uniform = np.random.default_rng(0).uniform(-1, 1, size=(800, 20))
    flat = uniform * (np.arange(20) < 2)
    ks = hx.ood.fit("hac", [*uniform, *flat], np.repeat([0, 1], 800))._scorer.ks
    assert ks[0] == pytest.approx(400 / (1 + np.log(800 / 20)), abs=2)
    assert 1 <= ks[1] < ks[0] / 2


def test_the_adaptive_k_does_not_depend_on_where_a_class_lies():
    uniform = np.random.default_rng(0).uniform(-1, 1, size=(400, 40))
    flat, offset = uniform * (np.arange(40) < 4), 50 * (np.arange(40) == 9)
    x = np.concatenate([uniform, flat, flat + offset])
    ks = hx.ood.fit("hac", x, np.repeat([0, 1, 2], 400), normalize=False)._scorer.ks
    assert ks[1] == ks[2] < 0.7 * ks[0]


def features_of(kind, dim=64, count=600):
    """Three classes, whose lengths are a nuisance, carry the class, or vary only by noise."""
    random, labels = np.random.default_rng(0), np.arange(count) % 3
    x = 2 * random.normal(size=(3, dim))[labels] + random.normal(size=(count, dim))
    gains = random.uniform(0.6, 1.4, size=(count, 1))
    return {
        "activations": x * gains,
        "spheres": unit(x) * gains**0.5 * 10 * (1 + labels[:, None]),
        "noise": x,
        "unit": unit(x),
        "mixed units": x * gains * 1000 ** (np.arange(dim) < 3),
    }[kind], labels


@pytest.mark.parametrize("name", ["hac", "class_spheres"])
@pytest.mark.parametrize(
    ("kind", "dim", "expected"),
    [
        ("activations", 64, True),
        ("activations", 12, False),
        *((kind, 64, False) for kind in ("spheres", "noise", "unit", "mixed units")),
    ],
)
def test_lengths_are_dropped_only_as_a_nuisance_and_a_far_point_is_flagged(
    name, kind, dim, expected
):
    x, y = features_of(kind, dim)
    detector = hx.ood.fit(name, x[:450], y[:450], calibration=x[450:])
    assert dict(detector.options)["normalize"] is expected
    assert ("normalised" in repr(detector)) is expected
    told = hx.ood.fit(name, x[:450], y[:450], normalize=expected)
    np.testing.assert_array_equal(detector.score(x), told.score(x))
    assert detector.is_ood(np.concatenate([20 * x[:9], 0 * x[:1]])[: 10 if expected else 9]).all()


def test_a_point_between_the_spheres_of_its_class_and_another_is_flagged():
    x, y = features_of("spheres")
    detector = hx.ood.fit("hac", x[:450], y[:450], calibration=x[450:])
    assert detector.is_ood(25 * unit(x[y == 0])).all()


def test_a_detector_that_is_told_to_normalise_ignores_usual_lengths_and_a_saved_one_does_not(
    tmp_path,
):
    x, y = features_of("activations")
    told = hx.ood.fit("hac", x, y, normalize=True, k=10)
    assert_close(told.score(5 * x[:9]), told.score(x[:9]))
    hx.ood.fit("hac", x, y).save(tmp_path / "hac.npz")
    found = hx.ood.load(tmp_path / "hac.npz").explain(100 * x[:2])
    assert [part.tolist() for part in found] == [[OUTSIDE] * 2, [None] * 2, [-1] * 2]


def test_a_comparison_says_what_was_decided(tmp_path):
    x, y = features_of("activations")
    detectors = ["hac", "hac(normalize=false)", "knn"]
    results = hx.compare_detectors(
        {"x_train": x, "y_train": y, "x_test": x}, tmp_path, detectors=detectors
    )
    said = {row["detector"]: row.get("normalised") for row in summary.of_detectors(results)}
    assert said == {"hac": "yes", "hac(normalize=false)": "no", "knn": None}


def test_class_spheres_follow_their_definition():
    x, y, queries = classes_of([1, 30, 50, 7], 9)
    each = []
    for own in (x[y == label].astype(float) for label in (1, 2, 3)):
        lengths = np.linalg.norm(own - own.mean(axis=0), axis=1)
        radius = lengths.mean() + 1.5 * lengths.std()
        each.append(np.linalg.norm(queries - own.mean(axis=0), axis=1) / radius)
    detector = hx.ood.fit("class_spheres", x, y, deviations=1.5)
    assert_close(detector.score(queries), np.min(each, axis=0))


@pytest.mark.long
def test_on_a_trained_networks_features_the_default_is_not_behind_knn(tmp_path):
    found = hx.compare_detectors(
        real_data("cifar100_densenet.npz"), tmp_path, detectors=["hac", "knn"]
    )
    assert [row["detector"] for row in summary.of_detectors(found)] == ["hac", "knn"]


def test_it_accepts_what_it_promises_even_if_most_calibration_examples_lie_in_no_cone():
    x, y, queries = classes_of([30], 200)
    detector = hx.ood.fit("hac", x, y, k=1, calibration=queries)
    assert np.isinf(hypercone_scores(x, y, queries, 1)[0]).mean() > 0.05
    assert detector.is_ood(queries).mean() <= 0.05 and detector.is_ood(queries + 1000).all()


@pytest.mark.parametrize("partner", ["she", "fdbd"])
def test_a_combination_sums_the_two_standardised_scores(partner):
    parts = [hx.ood.fit(name, X, Y, head=HEAD) for name in ("hac(k=10)", partner)]
    expected = sum((p.score(QUERIES) - p.score(X).mean()) / p.score(X).std() for p in parts)
    assert_close(hx.ood.fit(f"hac_{partner}", X, Y, head=HEAD, k=10).score(QUERIES), expected)


def test_hac_with_react_is_hac_on_capped_features():
    cap = np.percentile(X, 90)
    expected = hypercone_scores(np.minimum(X, cap), Y, np.minimum(QUERIES, cap), 10)[0]
    assert_as_defined(hx.ood.fit("hac_react", X, Y, k=10).score(QUERIES), expected)


def test_sixty_sizes_of_class_do_not_cause_sixty_compilations(caplog):
    x, y, queries = classes_of(range(5, 305, 5), 19)
    with jax.log_compiles():
        hx.ood.fit("hac", x, y).score(queries)
    assert 0 < caplog.text.count("Compiling jit(") < 20
