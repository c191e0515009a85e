import numpy as np
import pytest
from sklearn.datasets import load_digits

from hyperspace_jax import UserError
from hyperspace_jax.data import arrays, sources
from hyperspace_jax.data.holding_out import hold_out, with_held_out
from tests.helpers import blobs


def load(name, fraction=0.1, seed=0):
    found = sources.read_source(str(name))
    return with_held_out(arrays.build_dataset(found, str(name)), "val", fraction, seed)


def saved(tmp_path, **changes):
    content = {name: values for name, values in (blobs() | changes).items() if values is not None}
    np.savez(tmp_path / "data.npz", **content)
    return tmp_path / "data.npz"


def with_value(name, row, value):
    values = blobs()[name].astype(type(value))
    values[row] = value
    return {name: values}


def test_digits_are_split_without_overlap_or_loss():
    digits = load("digits")
    splits = [digits.train, digits.val, digits.test]
    assert [len(split) for split in splits] == [1294, 144, 359]
    values = np.concatenate([split.inputs for split in splits])
    assert sorted(values.tolist()) == sorted(load_digits().data.tolist())


def test_the_split_seed_moves_validation_examples_but_no_test_example():
    first, second = load("digits"), load("digits", seed=1)
    np.testing.assert_array_equal(first.test.inputs, second.test.inputs)
    assert first.fingerprint() != second.fingerprint()
    assert load("digits", fraction=0).val is None


@pytest.mark.parametrize("seed", range(20))
def test_holding_out_is_stratified_and_leaves_every_class_an_example(seed):
    random = np.random.default_rng(seed)
    sizes, fraction = random.integers(1, 60, 12), random.uniform(0.05, 0.5)
    labels = random.permutation(np.repeat(np.arange(12), sizes))
    held = np.bincount(labels[hold_out(labels, fraction, seed)], minlength=12)
    assert held.sum() == round(fraction * len(labels))
    assert (held < sizes).all()
    assert np.abs(held - fraction * sizes).max() < 2


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        ([1, 5, 9], None, ("1", "5", "9")),
        ([1.0, 5.0, 9.0], ["a", "b", "c"], ("a", "b", "c")),
        ([0, 1, 3], ["a", "b", "c", "d"], ("a", "b", "c", "d")),
        (["dog", "cat", "猫"], None, ("cat", "dog", "猫")),
        ([True, False], None, ("False", "True")),
    ],
)
def test_labels_come_back_as_given(tmp_path, labels, names, expected):
    data = blobs(labels)
    dataset = load(saved(tmp_path, **data, class_names=names))
    assert dataset.classes.names == expected
    np.testing.assert_array_equal(dataset.classes.decode(dataset.test.labels), data["y_test"])


def test_a_class_absent_from_the_test_examples_shifts_no_other(tmp_path):
    data = blobs(["a", "b", "c"]) | {"x_test": np.ones((2, 6)), "y_test": np.array(["a", "c"])}
    assert load(saved(tmp_path, **data)).test.labels.tolist() == [0, 2]


def test_capital_x_and_unrelated_arrays_are_accepted(tmp_path):
    path = saved(tmp_path, x_train=None, X_train=blobs()["x_train"], notes=np.array([{}]))
    assert len(load(path).train) == 108


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_value("x_train", 7, np.nan), "x_train, row 7: a value is NaN"),
        (with_value("x_test", 3, 1e300), "x_test, row 3.*too large for float32"),
        (with_value("y_train", 5, 0.5), "y_train, row 5: the label 0.5"),
        (with_value("y_train", 5, np.nan), "y_train, row 5: the label nan"),
        (with_value("y_test", 2, 7), "y_test, row 2: the label 7 is not among"),
        (with_value("y_train", 2, 3) | {"class_names": list("abc")}, "label 3.*names 3 classes"),
        ({"y_train": np.arange(5)}, "x_train has 120 rows, but y_train has 5"),
        ({"y_train": np.zeros(120)}, "at least two classes"),
        ({"y_train": np.eye(120)}, "one-hot"),
        ({"y_test": None}, "lacks y_test"),
        ({"x_test": np.ones((39, 5))}, r"x_test has shape \(39, 5\).*\(rows, 6\)"),
        ({"x_ood_noise": np.ones((3, 5))}, "x_ood_noise has shape"),
        ({"x_train": np.ones(120)}, r"shape \(120,\)"),
        ({"x_train": np.full((120, 6), "a")}, "not an array of real numbers"),
        ({"x_valid": np.ones((3, 6))}, '"x_valid".*Did you mean "x_val"'),
        ({"class_names": list("aab")}, "repeats a"),
    ],
)
def test_faulty_arrays_are_named(tmp_path, changes, message):
    with pytest.raises(UserError, match=rf"data\.npz.*{message}"):
        load(saved(tmp_path, **changes))


def test_a_pickle_inside_an_archive_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(UserError, match="could run code"):
        load(saved(tmp_path, y_train=np.array([Touch()])))
    assert not (tmp_path / "ran").exists()


def test_damage_anywhere_in_a_file_is_a_user_error(tmp_path):
    path = saved(tmp_path)
    whole, fingerprint = path.read_bytes(), load(path).fingerprint()
    for position in range(0, len(whole), 23):
        flipped = whole[:position] + bytes([whole[position] ^ 0xFF]) + whole[position + 1 :]
        for content in (whole[:position], flipped):
            path.write_bytes(content)
            try:
                assert load(path).fingerprint() == fingerprint  # A byte that nothing reads.
            except UserError as error:
                assert "data.npz" in str(error)


@pytest.mark.parametrize("name", ["absent.npz", "absent.csv", "absent.h5"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(UserError, match=name):
        load(tmp_path / name)


@pytest.mark.parametrize("header", ["", "Index", "image_id", "number"])
def test_a_tables_id_column_never_becomes_a_feature(tmp_path, header):
    lines = [f"{header},width,label", *(f"{row},{row / 4},{'ab'[row % 2]}" for row in range(12))]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="column 1 .* row ids"):
        dataset = load(tmp_path / "rows.csv", fraction=0)
    np.testing.assert_array_equal(dataset.train.inputs, np.arange(12)[:, None] / 4)
    assert dataset.classes.labels == ("a", "b")
