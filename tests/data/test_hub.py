"""Hugging Face's data sets and our named ones, through the real library on local copies."""

import socket
import sys

import datasets
import numpy as np
import pytest
import scipy.io
from PIL import Image

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data import loading, opening
from hyperspace_jax.data.images import is_streamed
from hyperspace_jax.data.named import catalog, making
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.trees import reading
from tests import hub_copies, text_models
from tests.helpers import cached_weights, real_data, tiny_config
from tests.hub_copies import split

pytestmark = pytest.mark.slow

PETS = ["owl", "cat", "dog"]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """`load_dataset("OWNER/NAME")` opens that folder if there is one, as its docstring says."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYPERSPACE_DATA_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "hub_cache")
    for module in ("datasets.config", "huggingface_hub.constants"):
        monkeypatch.setattr(f"{module}.HF_HUB_OFFLINE", True)


def pixels(count, shape=(8, 8, 3), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def pets(count, seed=0, labels=None):
    labels = np.arange(count) % 3 if labels is None else labels
    classes = {"kind": ["bird", "mammal"], "species": PETS}
    return split(classes, img=pixels(count, seed=seed), kind=np.minimum(labels, 1), species=labels)


def loaded(data):
    return loading.load_dataset(data, DataSpec(validation_fraction=None))


def test_a_name_a_folder_a_file_and_an_object_give_the_same_examples(tmp_path):
    splits = {"train": pets(12), "valid": pets(6, 1), "test": pets(3, 2)}
    folder = hub_copies.write(tmp_path / "someone/pets", splits)
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    for data in ("hf:someone/pets", folder, tmp_path / "saved", datasets.DatasetDict(splits)):
        dataset = loaded(data)
        assert dataset.classes.names == tuple(PETS)
        assert dataset.val.labels.tolist() == [0, 1, 2] * 2
        np.testing.assert_array_equal(dataset.test.inputs, pixels(3, seed=2))
    for data in (splits["train"], folder / "data/train-00000-of-00001.parquet"):
        assert loaded(data).classes.names == tuple(PETS)
    assert len(loaded("hf:someone/pets::train+test").train) == 15


def test_a_shuffled_selection_keeps_each_image_with_its_label():
    dataset = loaded(pets(12).select([7, 2, 9, 0]))
    assert dataset.train.labels.tolist() == [1, 2, 0, 0]
    np.testing.assert_array_equal(dataset.train.inputs, pixels(12)[[7, 2, 9, 0]])


def test_a_large_set_is_streamed_and_trains_with_another_as_its_ood_set(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_MAX_KEPT_BYTES", 0)
    hub_copies.write(tmp_path / "someone/pets", {"train": pets(48), "test": pets(9, 1)}, "small")
    hub_copies.write(tmp_path / "someone/noise", {"train": split(image=pixels(5, seed=2))})
    assert is_streamed(loaded("hf:someone/pets:small").train.inputs)
    options = {"ood.detectors": ["energy"], "ood.sets": ["hf:someone/noise", "hf:someone/absent"]}
    with pytest.warns(UserWarning, match="without the OOD sets absent"):
        run = hx.train(tiny_config(options), tmp_path / "run", data="hf:someone/pets:small")
    monkeypatch.chdir(tmp_path / "run")
    assert run.class_names == tuple(PETS)
    assert run.evaluate()["ood/energy/noise/auroc"] == run.results["ood/energy/noise/auroc"]


def test_withheld_test_labels_make_the_validation_split_the_test_split():
    splits = {"train": pets(6), "validation": pets(3, 1), "test": pets(4, 2, np.full(4, -1))}
    with pytest.warns(UserWarning, match="left out test, extra.*validation split is the test"):
        dataset = loaded(splits | {"extra": pets(3, 3)})
    assert (dataset.val, len(dataset.test)) == (None, 3)


def test_products_come_before_their_categories():
    products = split(
        {"category": "ab"}, image=pixels(6), item_id=[5, 5, 6, 6, 7, 7], category=[0, 0, 0, 0, 1, 1]
    )
    assert loaded(products).classes.names == ("5", "6", "7")


def test_what_cannot_be_read_as_it_is_meant_is_refused(monkeypatch):
    for data, message in (
        (pets(3).to_iterable_dataset(), "without streaming=True"),
        (pets(3).with_transform(lambda batch: batch), "has a transform"),
        ({"a": pets(3), "b": pets(3)}, "splits a, b, and none is train"),
        ("hf:mnist", "hf:OWNER/NAME"),
        ("hf:someone/absent", "cannot be loaded.*Check the name and the network"),
    ):
        with pytest.raises(hx.UserError, match=message):
            loaded(data)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(hx.UserError, match=r'pip install "\.\[datasets\]"'):
        hx.load_data("mnist")


def write_images(repository, column, label, names, shape, **more):
    x = {"train": pixels(6, shape), "test": pixels(4, shape, 1)}
    splits = {
        name: split(
            {label: names, **more},
            **{column: own},
            **{n: np.zeros(len(own), int) for n in more},
            **{label: np.arange(len(own))},
        )
        for name, own in x.items()
    }
    hub_copies.write(repository, splits)
    return x


FASHION = ["T - shirt / top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt"]
CIFAR100 = reading.leaves("cifar100")
IMAGE_SETS = {
    "mnist": ("image", "label", range(10), (28, 28, 1)),
    "fashion_mnist": ("image", "label", FASHION, (28, 28, 1)),
    "cifar10": ("img", "label", reading.leaves("cifar10"), (32, 32, 3)),
    "cifar100": ("img", "fine_label", [n.replace("crab", "cra") for n in CIFAR100], (32, 32, 3)),
}


def copy_of(name, folder):
    more = {"coarse_label": ["things"]} if name == "cifar100" else {}
    return write_images(folder / catalog.SETS[name].source[3:], *IMAGE_SETS[name], **more)


@pytest.mark.parametrize("name", IMAGE_SETS)
def test_a_set_of_images_is_made_once_and_says_what_it_fetches(tmp_path, capsys, name):
    x = copy_of(name, tmp_path)
    data = hx.load_data(name)
    assert f"{catalog.SETS[name].source} ({catalog.SETS[name].licence})" in capsys.readouterr().err
    np.testing.assert_array_equal(data["x_test"], x["test"])
    assert data["y_train"].tolist() == [*range(6)]
    expected = {"fashion_mnist": ["T-shirt/top", *FASHION[1:]], "cifar100": CIFAR100}
    assert [*data["class_names"]] == [*map(str, expected.get(name, IMAGE_SETS[name][2]))]
    assert (tmp_path / f"cache/hyperspace_jax/data/{name}.npz").exists()
    np.testing.assert_array_equal(loaded(f"named:{name}").train.inputs, x["train"])
    assert "Making" not in capsys.readouterr().err


def test_image_features_are_our_backbones(tmp_path):
    cached_weights(weights := catalog.SETS["cifar100_features"].source)
    x = {name: copy_of(name, tmp_path) for name in IMAGE_SETS}
    data, backbone = hx.load_data("cifar100_features"), hx.load_backbone(weights, image_size=128)
    for array, name in (("x_test", "cifar100"), ("x_ood_fashion", "fashion_mnist")):
        np.testing.assert_allclose(data[array], backbone.embed(x[name]["test"]), atol=1e-4)
    assert {"x_ood_cifar10", "x_ood_mnist", "class_names", "y_test"} <= {*data}


def test_clinc150_as_text_and_as_embeddings(tmp_path, monkeypatch):
    weights = text_models.write(tmp_path / "weights")
    monkeypatch.setitem(
        catalog.SETS, "clinc150", catalog.SETS["clinc150"]._replace(source=str(weights))
    )
    intents = {"intent": ["weather", "oos", "alarm"]}
    splits = {
        name: split(intents, text=[f"rain, {name}", f"so {name}", f"book {name}"], intent=[0, 1, 2])
        for name in ("train", "validation", "test")
    }
    hub_copies.write(tmp_path / "clinc/clinc_oos", splits, "plus")
    data, text = hx.load_data("clinc150"), hx.load_data("clinc150_text")
    assert {
        name: values.tolist() for name, values in text.items() if "test" in name or "ood" in name
    } == {
        "x_test": ["rain, test", "book test"],
        "y_test": ["weather", "alarm"],
        "x_ood_out_of_scope": ["so test"],
    }
    assert data["class_names"][data["y_val"]].tolist() == ["weather", "alarm"]
    for name in ("x_train", "x_ood_out_of_scope"):
        np.testing.assert_allclose(
            data[name], hx.load_backbone(weights).embed(text[name]), atol=1e-5
        )


@pytest.mark.parametrize("has_names", [True, False])
def test_omniglot_is_inverted_shrunk_and_named_as_its_tree(tmp_path, has_names):
    """TFDS's builder, which the hub's copy follows, numbers characters by their files' names."""
    x, alphabets = pixels(3, (105, 105)), ["Alphabet_of_the_Magi", "Angelic", "Anglo-Saxon_Futhorc"]
    classes = {"alphabet": alphabets} if has_names else {}
    splits = {
        "train": split(
            classes, image=x, alphabet=[2, 0, 0], alphabet_char_id=[0, 1, 0], label=[295, 709, 708]
        ),
        "test": split(classes, image=x[:1], alphabet=[1], alphabet_char_id=[0], label=[964]),
    }
    hub_copies.write(tmp_path / "dpdl-benchmark/omniglot", splits | {"small1": splits["train"]})
    data = hx.load_data("omniglot")
    assert data["class_names"][[*data["y_train"], *data["y_test"]]].tolist() == [
        "Anglo-Saxon_Futhorc/character01",
        "Alphabet_of_the_Magi/character02",
        "Alphabet_of_the_Magi/character01",
        "Angelic/character01",
    ]
    expected = Image.fromarray(255 - x[0]).resize((28, 28), Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(data["x_test"][0], expected)


def test_the_few_shot_split_of_omniglot_has_the_published_sizes(tmp_path, monkeypatch):
    monkeypatch.undo()
    (tmp_path / "omniglot.npz").symlink_to(real_data("omniglot.npz"))
    monkeypatch.setenv("HYPERSPACE_DATA_DIR", str(tmp_path))
    data = hx.load_data("omniglot_few_shot")
    classes = [set(data[f"y_{split}"]) for split in ("train", "val", "test")]
    assert [*map(len, classes), len(set.union(*classes))] == [4112, 688, 1692, 4 * 1623]
    upright, turned = (data["x_val"][data["y_val"] == f"Hebrew/character01/{n}"] for n in (0, 90))
    np.testing.assert_array_equal(np.rot90(upright[0]), turned[0])


def test_orl_faces_come_through_scikit_learn(tmp_path, monkeypatch):
    faces = pixels(400, (64, 64))

    def download(remote, dirname, **options):
        scipy.io.savemat(
            path := f"{dirname}/faces.mat", {"faces": faces.swapaxes(1, 2).reshape(400, -1).T}
        )
        return path

    monkeypatch.setattr("sklearn.datasets._olivetti_faces._fetch_remote", download)
    data = hx.load_data("orl_faces")
    np.testing.assert_array_equal(data["x_train"][..., 0], faces)
    assert data["y_train"][[9, 10]].tolist() == ["s01", "s02"]


def test_a_failure_leaves_nothing_half_written(tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise socket.gaierror("no network")

    def write_half(file, **_):
        file.write(b"PK")
        raise KeyboardInterrupt

    monkeypatch.setenv("HYPERSPACE_DATA_DIR", str(tmp_path / "mine"))
    monkeypatch.setattr("sklearn.datasets._olivetti_faces._fetch_remote", fail)
    for name in ("orl_faces", "cifar100_features"):
        assert main(["data", name]) == 2
        assert "the network" in capsys.readouterr().err.splitlines()[-1]
    copy_of("mnist", tmp_path)
    monkeypatch.setattr(making.np, "savez", write_half)
    assert main(["data", "mnist"]) == 130
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [".lock"]


def test_the_command_lists_the_sets_and_checks_all_names_first(capsys):
    assert main(["data"]) == 0
    listed = capsys.readouterr().out
    assert all(name in listed for name in catalog.SETS)
    assert main(["data", "mnist", "clinc15"]) == main(["data", "cifar100_densenet"]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert 'Did you mean "clinc150"' in first and "no command can make it" in second
