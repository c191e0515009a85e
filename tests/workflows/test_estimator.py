import pickle

import numpy as np
import pytest
from sklearn import base, exceptions, pipeline, preprocessing
from sklearn.utils import estimator_checks

import hyperspace_jax as hx
from tests.helpers import PAIR_TINY, blobs

pytestmark = pytest.mark.slow

DATA = blobs()
PAIRS = hx.clustering.sample_pairs(DATA["y_train"], 300)
LINKS = {"must_link": PAIRS[PAIRS[:, 2] == 1, :2], "cannot_link": PAIRS[PAIRS[:, 2] == 0, :2]}


def tiny(**parameters):
    own = ("epochs", "model.embedding_dim", "logging.")
    options = {name: value for name, value in PAIR_TINY.items() if not name.startswith(own)}
    shared = {"embedding_dim": 8, "epochs": 12, "options": options, "random_state": 0}
    return hx.SpherePairClustering(**shared | parameters)


def test_it_clusters_in_a_pipeline_and_a_clone_and_a_pickle_agree():
    steps = pipeline.Pipeline([("scale", preprocessing.MinMaxScaler()), ("pairs", tiny())])
    links = {f"pairs__{name}": [tuple(pair) for pair in pairs] for name, pairs in LINKS.items()}
    labels = steps.fit_predict(DATA["x_train"], **links)
    assert steps[-1].n_clusters_ == 3 and hx.metrics.ari(labels, DATA["y_train"]) == 1
    assert (steps.predict(DATA["x_train"]) == labels).all()
    assert hx.metrics.ari(steps.predict(DATA["x_test"]), DATA["y_test"]) == 1

    embeddings = steps.transform(DATA["x_test"])
    assert (pickle.loads(pickle.dumps(steps)).transform(DATA["x_test"]) == embeddings).all()
    again = base.clone(steps).fit(DATA["x_train"], **links)
    assert (again.transform(DATA["x_test"]) == embeddings).all()
    with pytest.raises(ValueError, match="expecting 6 features"):
        steps[-1].predict(np.ones((2, 5)))


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_parameters_default_constructible,
    ],
)
def test_it_passes_scikit_learns_checks_of_parameters(check):
    assert check("SpherePairClustering", hx.SpherePairClustering()) is None


@pytest.mark.parametrize(
    ("parameters", "links", "message"),
    [
        ({}, {}, "there is no pair"),
        ({}, {"must_link": [(0, 1)], "cannot_link": []}, "there is no unlinked pair"),
        (
            {},
            LINKS | {"must_link": [(0, 3), (2, 500)]},
            r'must_link\[1\]: there is no example "500"',
        ),
        ({"n_clusters": 121}, LINKS, "at most the 120 examples"),
        ({"options": {"loss.omega": 1}}, LINKS, "Use the parameter omega"),
        ({"options": {"loss.name": "sdec"}}, LINKS, "not for the estimator"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(parameters, links, message):
    model = tiny(**parameters)
    with pytest.raises(hx.UserError, match=message):
        model.fit(DATA["x_train"], **links)
    with pytest.raises(exceptions.NotFittedError):
        model.predict(DATA["x_test"])
