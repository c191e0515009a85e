import itertools
import math

import numpy as np
import pytest
from sklearn import cluster, decomposition, preprocessing

import hyperspace_jax as hx
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.evaluation.count_choice import choose_count
from tests.helpers import assert_close


def corners(count, dim=32, spread=0.02, size=600):
    """Points around orthogonal directions, and pairs of them."""
    random, labels = np.random.default_rng(0), np.arange(size) % count
    axes = np.linalg.qr(random.normal(size=(dim, dim)))[0]
    points = axes[labels] + spread * random.normal(size=(size, dim))
    return points, labels, Pairs.from_table(hx.clustering.sample_pairs(labels, 3000))


def unlinked(pairs):
    return pairs.rows[~pairs.linked]


def test_the_bound_on_omega_is_that_of_the_simplex():
    assert [hx.clustering.omega_bound(count) for count in (2, 3)] == pytest.approx([1, 1.5])
    assert math.degrees(math.pi / hx.clustering.omega_bound(4)) == pytest.approx(109.4712)
    assert 1.99 < hx.clustering.omega_bound(1000) < 2


def test_the_curve_is_that_of_scikit_learns_pca(monkeypatch):
    monkeypatch.setattr("hyperspace_jax.clustering.count._BLOCK", 500)
    points, _, pairs = corners(5, dim=8, spread=0.2)
    apart, unit = unlinked(pairs), preprocessing.normalize(points)
    expected = []
    for dim in range(1, 9):
        model = decomposition.PCA(dim).fit(unit[np.unique(apart)])
        first, second = preprocessing.normalize(model.transform(unit))[apart.T]
        angles = np.sort(np.arccos(np.clip((first * second).sum(1), -1, 1)))
        expected.append(angles[: math.ceil(0.1 * len(apart))].mean())
    assert_close(hx.clustering.infer_count(3 * points, apart, tail_fraction=0.1).curve, expected)


@pytest.mark.parametrize("count", [2, 3, 7, 12, 20])
def test_the_knee_gives_the_number_of_corners(count):
    points, _, pairs = corners(count)
    assert hx.clustering.infer_count(points, unlinked(pairs)).count == count


def test_there_is_no_knee_in_noise_in_too_few_dimensions_or_in_one_point():
    points, _, pairs = corners(10, dim=10)
    assert "too few" in hx.clustering.infer_count(points, unlinked(pairs)).reason
    noise = np.random.default_rng(0).normal(size=(600, 64))
    for x in (points, noise, noise[:, :16], noise * 0.8 ** np.arange(64), 0 * noise + 1):
        estimate = hx.clustering.infer_count(x, unlinked(pairs))
        assert estimate.count is None and estimate.reason.startswith("No clear knee")


def test_with_no_knee_k_is_the_best_for_held_out_pairs_and_is_flagged():
    points, _, pairs = corners(23, dim=23)
    split = Constraints(pairs.take(slice(2000, None)), pairs.take(slice(2000)))
    with pytest.warns(UserWarning, match="No clear knee.* K = 23 .* 2000 held-out pairs"):
        assert choose_count(points, split, on_sphere=True, tail_fraction=0.05, seed=0).count == 23


def test_a_knee_that_comes_too_early_is_overruled_by_the_pairs():
    points, labels, pairs = corners(6)
    octahedron = np.pad(np.r_[np.eye(3), -np.eye(3)], [(0, 0), (0, 29)])[labels] + 0.01 * points
    assert hx.clustering.infer_count(octahedron, unlinked(pairs)).count == 4
    given = Constraints(pairs, pairs.take(slice(0)))
    with pytest.warns(UserWarning, match="suggests K = 4.* K = 6 breaks 0"):
        choice = choose_count(octahedron, given, on_sphere=True, tail_fraction=0.05, seed=0)
    assert (choice.count, choice.is_knee) == (6, False)


@pytest.mark.parametrize("starts", [1, 7])
def test_kmeans_takes_its_starts_as_scikit_learn_does(starts):
    x = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    theirs = cluster.KMeans(9, n_init=starts, random_state=0).fit_predict(x)
    ours = hx.clustering.fit(x, 9, metric="euclidean", starts=starts).assign(x)
    assert hx.metrics.ari(ours, theirs) > 0.97


@pytest.mark.parametrize("method", ["kmeans", "hierarchical"])
def test_clusters_go_by_angle_and_by_size_and_take_new_examples(method):
    points, labels, _ = corners(4)
    lengths = np.random.default_rng(0).uniform(0.01, 100, (600, 1))
    seen = np.arange(600) < 100 * (4 - labels)
    found = hx.clustering.fit((points * lengths)[seen], 4, method=method)
    assert (found.assign(points / lengths) == labels).all()
    assert_close(np.linalg.norm(found.centers, axis=1), np.ones(4))


def test_hierarchical_centres_are_those_of_scikit_learns_ward():
    points = np.random.default_rng(0).normal(size=(80, 3))
    labels = cluster.AgglomerativeClustering(5).fit_predict(points)
    found = hx.clustering.fit(points, 5, method="hierarchical", metric="euclidean")
    assert_close(
        np.sort(found.centers, 0), np.sort([points[labels == k].mean(0) for k in range(5)], 0)
    )


def test_more_clusters_than_examples_are_refused_and_equal_examples_make_one():
    with pytest.raises(hx.UserError, match=r"count is 4, .* at most the 3 examples"):
        hx.clustering.fit(np.eye(3), 4)
    assert len(hx.clustering.fit(np.ones((5, 2)), 3).centers) == 1


@pytest.mark.parametrize("seed", range(4))
def test_accuracy_is_the_best_of_all_matchings(seed):
    clusters, labels = np.random.default_rng(seed).integers([[3 + seed % 3], [4]], size=(2, 40))
    best = max(np.mean(np.array(m)[clusters] == labels) for m in itertools.permutations(range(5)))
    assert hx.metrics.cluster_accuracy(clusters, labels) == pytest.approx(best)


def test_nmi_and_ari_match_a_case_worked_by_hand():
    clusters, labels = [0, 0, 1, 2], ["a", "a", "b", "b"]
    assert hx.metrics.nmi(clusters, labels) == pytest.approx(1 / 1.25)  # 1 bit; 1.5 and 1 bits.
    assert hx.metrics.ari(clusters, labels) == pytest.approx((1 - 1 / 3) / (1.5 - 1 / 3))
    with pytest.raises(hx.UserError, match=r"\(4,\) and \(3,\)"):
        hx.metrics.nmi(clusters, labels[:3])
