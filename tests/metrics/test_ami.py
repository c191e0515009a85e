import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import hyperspace_jax as hx
from hyperspace_jax.evaluation import agreement


@pytest.mark.parametrize(("examples", "groups"), [(7, 3), (300, 100), (5000, 2), (5000, 40)])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_ami_matches_scikit_learn(examples, groups, kept):
    random = np.random.default_rng(0)
    labels = (groups * random.random(examples) ** 3).astype(int)  # Classes of unequal sizes.
    clusters = np.where(random.random(examples) < kept, labels, random.integers(0, 9, examples))
    expected = pytest.approx(adjusted_mutual_info_score(labels, clusters), abs=1e-9)
    assert hx.metrics.ami(clusters, labels.astype(str)) == expected
    assert agreement.against_labels(clusters, labels)["ami"] == expected


def test_trivial_partitions_agree_with_themselves_and_with_no_other():
    one, each, two = [0, 0, 0, 0], [0, 1, 2, 3], list("aabb")
    assert [hx.metrics.ami(same, same) for same in (one, each, two)] == [1, 1, 1]
    for pair in ((one, each), (one, two), (each, two)):
        assert hx.metrics.ami(*pair) == pytest.approx(0, abs=1e-12)


def test_random_partitions_into_thousands_of_clusters_score_nothing():
    clusters, labels = np.random.default_rng(0).integers(0, 12_000, (2, 60_000))
    assert abs(hx.metrics.ami(clusters, labels)) < 1e-3 and hx.metrics.nmi(clusters, labels) > 0.8
