import copy
import pickle
import shutil

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.options import checking, recipes
from tests.helpers import ROOT


def test_every_paper_has_the_three_generic_recipes():
    for paper in recipes.papers():
        sources = [hx.get_config(f"{paper}:{r}").data.name for r in ("digits", "vectors", "images")]
        assert sources == ["digits", None, None]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("optimizer.learning_rate", "1", 1.0),
        ("optimizer.learning_rate", "1e-3", 0.001),
        ("optimizer.clip_norm", "5", 5.0),
        ("optimizer.clip_norm", "None", None),
        ("checkpoint.every_steps", "1e3", 1000),
        ("augment.flip", "False", False),
        ("data.name", "2026", "2026"),
        ("loss.radii", "1,2.5", (1.0, 2.5)),
        ("loss.radii", "(1, 2)", (1.0, 2.0)),
        ("loss.radii", "7", (7.0,)),
        ("loss.radii", np.arange(1, 3), (1.0, 2.0)),
        ("model.hidden", "[]", ()),
        ("seed", np.int64(3), 3),
    ],
)
def test_an_override_takes_the_options_type(name, given, expected):
    assert repr(hx.get_config("distarc:digits", {name: given})[name]) == repr(expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epoch": 1}, 'Did you mean "epochs"'),
        ({"learning_rate": 1}, 'Did you mean "optimizer.learning_rate"'),
        ({"loss.margn": 1}, 'Did you mean "loss.margin"'),
        ({"loss": "distarc"}, "loss.name"),
        ({"loss.name": "distark"}, 'Did you mean "distarc"'),
        ({"loss.name": "virtual_softmax", "loss.margin": 1}, "no effect.*belongs to distarc"),
        ({"optimizer.momentum": 0.5}, 'no effect when optimizer.name is "adamw"'),
        ({"model.name": "lstm"}, "Choose from: mlp, cnn"),
        ({"epochs": "2.5"}, "epochs is '2.5', but must be a whole number"),
        ({"batch_size": 0}, "above 0"),
        ({"batch_size": None}, "whole number"),
        ({"optimizer.learning_rate": "nan"}, "finite number"),
        ({"augment.flip": "maybe"}, "true or false"),
        ({"loss.radii": "1,x"}, "a list such as"),
        ({"compute_dtype": "float16"}, "float32 or bfloat16"),
    ],
)
def test_a_bad_override_is_named(overrides, message):
    with pytest.raises(hx.UserError, match=message):
        hx.get_config("distarc:digits", overrides)


def test_naming_another_loss_resets_its_options_before_other_overrides_apply():
    config = hx.get_config("virtual_softmax:digits", {"loss.margin": 0.1, "loss.name": "distarc"})
    assert (config.loss.margin, config.loss.scale) == (0.1, 1.0)
    same = checking.override(checking.check(config), {"loss.name": "distarc"})
    assert same.flat["loss.margin"] == 0.1


@pytest.mark.parametrize(
    "clone", [lambda c: c, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_assigning_a_name_in_python_resets_options_too(clone):
    config = clone(hx.get_config("distarc:digits"))
    config.loss.name = "cross_entropy"
    config.model.name = "cnn"
    assert config.loss.to_dict() == {"name": "cross_entropy", "bias": True}
    assert config.model.embedding_dim == 2
    with pytest.raises(AttributeError, match="margin"):
        config.loss.margin = 0.3


def test_a_copy_of_a_papers_config_works_anywhere(tmp_path):
    path = shutil.copy(ROOT / "configs" / "distarc.py", tmp_path / "mine.py")
    assert hx.get_config(f"{path}:images") == hx.get_config("distarc:images")
    with pytest.raises(hx.UserError, match="digits, vectors, images"):
        hx.get_config(path)


def test_a_users_config_file_is_checked(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("def get_config():\n    return {'loss': {'name': 'distarc', 'margin': 1}}")
    assert hx.get_config(path).loss.margin == 1.0
    path.write_text("def get_config():\n    return {'epocs': 1}")
    with pytest.raises(hx.UserError, match='Did you mean "epochs"'):
        hx.get_config(path)


@pytest.mark.parametrize("name", ["distarc", "distarc:digit", "absent.py"])
def test_an_unknown_config_is_named(name):
    with pytest.raises(hx.UserError, match=name):
        hx.get_config(name)
