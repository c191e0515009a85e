import jax.numpy as jnp
import pytest
from flax import nnx

import hyperspace_jax as hx
from tests.helpers import PAIR_TINY, assert_close, blobs, first_step, prepared, stored_arrays
from tests.own_parts import config

pytestmark = pytest.mark.slow

DATA = blobs(labels=(0, 1, 2, 3))
TREE = hx.LabelTree.from_paths(["a/0", "a/1", "b/2", "b/3"], ["0", "1", "2", "3"])
PAIRS = PAIR_TINY | {"pairs.count": 99, "clusters.count": 4}


@pytest.mark.parametrize(
    ("listed", "built_in"),
    [
        (["center(weight=0.1)"], {"loss.name": "center", "loss.center_weight": 0.1}),
        (
            ["orthogonal_projection(gamma=0.2)"],
            {"loss.name": "orthogonal_projection", "loss.gamma": 0.2},
        ),
        pytest.param(
            ["hyp_cpcc", "hyp_center"], {"tree_loss.name": "hypstructure"}, marks=pytest.mark.long
        ),
        (["l2_cpcc(weight=2)"], {"tree_loss.name": "l2_cpcc", "tree_loss.cpcc_weight": 2}),
    ],
)
def test_each_trains_as_the_loss_that_has_it_built_in(tmp_path, listed, built_in):
    ours, theirs = (
        hx.train(config(chosen | {"epochs": 2}), tmp_path / name, data=DATA, tree=TREE)
        for name, chosen in (("listed", {"regularizers": listed}), ("built_in", built_in))
    )
    assert ours.history[-1]["loss"] == pytest.approx(theirs.history[-1]["loss"], rel=1e-4)
    assert_close(ours.embed(DATA["x_test"]), theirs.embed(DATA["x_test"]), 1e-3)


def test_terms_add_to_any_loss_by_their_weights_and_are_logged_without_them():
    hx.register_regularizer("sum", lambda embeddings, labels, *, of=1: jnp.full(len(labels), of))
    hx.register_regularizer("own_weight", lambda embeddings, labels, weight=1.0: jnp.sqrt(weight))
    listed = "sum(weight=0.5,of=6),own_weight(weight=4),center(weight=0.1)"
    chosen = {"loss.name": "arcface", "regularizers": listed, "tree_loss.name": "hypstructure"}
    _, found = first_step(prepared(config(chosen), DATA, TREE))
    assert (found["loss/sum"], found["loss/own_weight"]) == (6, 2)
    added = 3 + 2 + found["loss/cpcc"] + 0.01 * found["loss/center"] + 0.1 * found["loss/center_5"]
    assert found["loss"] == pytest.approx(found["loss/base"] + added)


def test_a_module_learns_and_is_saved(tmp_path):
    class Pull(nnx.Module):
        def __init__(self, task, rngs, *, to=1.0):
            self.value, self.to = nnx.Param(jnp.zeros(())), to

        def __call__(self, batch):
            return (self.value[...] - self.to) ** 2

    hx.register_regularizer("pull", Pull)
    hx.train(config({"regularizers": ["pull(to=0.3)"]}), tmp_path, data=DATA)
    learnt = stored_arrays(tmp_path)["params.regularizers.terms.0.value"]
    assert learnt == pytest.approx(0.3, abs=0.01)


def test_a_loss_on_pairs_takes_those_that_need_no_labels():
    hx.register_regularizer("length", lambda x, labels: jnp.sum(x**2, axis=1))
    chosen = hx.get_config("sphere_pair:vectors", PAIRS | {"regularizers": ["length(weight=2)"]})
    _, found = first_step(prepared(chosen, DATA))
    assert found["loss"] == pytest.approx(found["loss/base"] + 2)
    chosen.regularizers = ("center",)
    with pytest.raises(hx.UserError, match='"center" needs labels'):
        prepared(chosen, DATA)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("centre", 'Did you mean "center"'),
        ("center(wieght=1)", 'Did you mean "weight"'),
        ("center(weight=-1)", "For center, weight is -1.0, but must be at least 0"),
        ("hyp_cpcc", "needs a label tree"),
        ("whole", r'"whole" returned float32 values of shape \(16, 4\)'),
    ],
)
def test_bad_regularizers_are_refused_before_the_folder_exists(tmp_path, spec, message):
    hx.register_regularizer("whole", lambda embeddings, labels: embeddings)
    with pytest.raises(hx.UserError, match=message):
        hx.train(config({"regularizers": [spec]}), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()
