"""TFDS's own Fashion-MNIST builder, fed from archives in a local folder."""

import contextlib
import gzip
import importlib.util
import io
import shutil
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python import array_record_module
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image
from tensorflow_datasets.core.features import image_feature
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.image_classification import mnist

import hyperspace_jax as hx
from hyperspace_jax.data import sources, tfds_preparing, tfds_source
from hyperspace_jax.io import locks
from tests.helpers import run_python, tiny_config

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
LABELS = {"train": np.arange(40, dtype=np.uint8) % 10, "t10k": np.arange(10, dtype=np.uint8)}
IMAGES = {s: RANDOM.integers(0, 256, (len(y), 28, 28, 1), np.uint8) for s, y in LABELS.items()}
HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


@pytest.fixture(autouse=True)
def no_cloud_bucket(monkeypatch):
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)


def encode_png(encoder, image):
    buffer = io.BytesIO()
    Image.fromarray(image[..., 0]).save(buffer, "PNG")
    return buffer.getvalue()


@contextlib.contextmanager
def local_archives(folder):
    for split in LABELS:
        parts = (("images-idx3", 16, IMAGES[split]), ("labels-idx1", 8, LABELS[split]))
        for stem, header, content in parts:
            archive = gzip.compress(bytes(header) + content.tobytes())
            (folder / f"{split}-{stem}-ubyte.gz").write_bytes(archive)

    def extract(manager, urls):
        paths = {key: folder / url.rpartition("/")[2] for key, url in urls.items()}
        for path in paths.values():
            path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        return {key: path.with_suffix("") for key, path in paths.items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        patch.setattr(tfds.download.DownloadManager, "download_and_extract", extract)
        patch.setattr(mnist, "_TRAIN_EXAMPLES", 40)
        patch.setattr(mnist, "_TEST_EXAMPLES", 10)
        if not HAS_TENSORFLOW:  # The builder wants it only to open files and to write PNG.
            patch.setattr(image_feature._ImageEncoder, "_encode_image", encode_png)
            gfile = types.SimpleNamespace(GFile=open)
            patch.setattr(mnist, "tf", types.SimpleNamespace(io=types.SimpleNamespace(gfile=gfile)))
        yield


@pytest.fixture(scope="module")
def prepared_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    with local_archives(tmp_path_factory.mktemp("archives")):
        builder = tfds.builder("fashion_mnist", data_dir=root, file_format="array_record")
        builder.download_and_prepare()
    return root


def assert_is_the_source(arrays):
    order = np.argsort(arrays["y_test"])  # TFDS shuffles as it writes.
    np.testing.assert_array_equal(arrays["x_test"][order], IMAGES["t10k"])
    assert len(arrays["x_train"]) == 40
    assert arrays["class_names"][1] == "Trouser"


@pytest.mark.parametrize("name", ["fashion_mnist", "fashion_mnist:3.*.*"])
def test_a_prepared_data_set_opens_without_asking_the_bucket(prepared_dir, monkeypatch, name):
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *_: pytest.fail("asked the bucket"))
    assert_is_the_source(sources.read_source(name, tfds_dir=prepared_dir))


def test_reading_needs_no_tensorflow(prepared_dir):
    printed = run_python(f"""
import sys
from tensorflow_datasets.core.utils import gcs_utils
gcs_utils._is_gcs_disabled = True
from hyperspace_jax.data import sources
print(sources.read_source("fashion_mnist", tfds_dir={str(prepared_dir)!r})["x_train"].shape)
print("tensorflow" in sys.modules)
""")
    assert printed.splitlines() == ["(40, 28, 28, 1)", "False"]


def test_a_run_trains_on_a_data_set_by_name(prepared_dir, tmp_path):
    config = tiny_config({"data.tfds_dir": prepared_dir, "epochs": 1}, "virtual_softmax:images")
    run = hx.train(config, tmp_path, data="fashion_mnist")
    assert run.class_names[-1] == "Ankle boot"
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs the tensorflow extra")
def test_a_missing_data_set_is_prepared(tmp_path):
    with local_archives(tmp_path):
        assert_is_the_source(sources.read_source("fashion_mnist", tfds_dir=tmp_path / "tfds"))


@pytest.mark.skipif(HAS_TENSORFLOW, reason="needs TensorFlow to be absent")
def test_preparing_without_tensorflow_names_the_extra(tmp_path):
    with pytest.raises(hx.UserError, match=r'"cifar10".*\.\[tensorflow\]'):
        sources.read_source("cifar10", tfds_dir=tmp_path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """fsspec's memory. ArrayRecord, which has its own client, reads a local copy of each shard."""

    class Bucket(MemoryFileSystem):
        protocol, store, pseudo_dirs, stale = "gs", {}, [""], set()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

        def glob(self, path):
            """As in gcsfs, a listing is kept until it is invalidated, and has no leading slash."""
            return [] if self.stale else [found[1:] for found in super().glob(path)]

        def invalidate_cache(self, path=None):
            self.stale.clear()

    def reader(path, *rest, real=array_record_module.ArrayRecordReader, **options):
        if "://" not in path:
            return real(path, *rest, **options)
        (copy := tmp_path / path.rpartition("/")[2]).write_bytes(Bucket().cat(path))
        return real(str(copy), *rest, **options)

    def writer(path, *rest, real=array_record_module.ArrayRecordWriter):
        assert "://" not in path  # It has no client for buckets.
        return real(path, *rest)

    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda name: Bucket())
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr(array_record_module, "ArrayRecordReader", reader)
    monkeypatch.setattr(array_record_module, "ArrayRecordWriter", writer)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.05)
    return Bucket()


def test_a_data_set_is_prepared_into_a_bucket_and_read_from_it(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_preparing, "_is_installed", lambda module: True)
    with local_archives(tmp_path):
        assert_is_the_source(sources.read_source("fashion_mnist", tfds_dir="gs://bucket/tfds"))
    assert list(bucket.store)[-1] == "/bucket/tfds/fashion_mnist/3.0.1/features.json"
    assert all(name.startswith("/bucket/tfds/fashion_mnist/3.0.1/") for name in bucket.store)


def test_a_run_streams_from_the_bucket_in_the_environment(
    bucket, prepared_dir, tmp_path, monkeypatch
):
    for path in prepared_dir.glob("fashion_mnist/*/*"):
        bucket.pipe(f"gs://bucket/tfds/{path.relative_to(prepared_dir)}", path.read_bytes())
    bucket.stale.add("listing")
    monkeypatch.setattr(tfds_source, "MAX_HELD_BYTES", 0)
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds")
    config = tiny_config({"epochs": 1})
    run = hx.train(config, tmp_path / "run", data="fashion_mnist")
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared_dir))  # The same data, wherever it lies.
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)


def test_a_misspelt_name_gets_the_nearest(tmp_path):
    with pytest.raises(hx.UserError, match='Did you mean "digits"'):
        sources.read_source("digts", tfds_dir=tmp_path)


def test_a_data_set_cannot_name_code_to_import(prepared_dir, tmp_path):
    shutil.copytree(prepared_dir / "fashion_mnist", tmp_path / "fashion_mnist")
    (features,) = tmp_path.glob("*/*/features.json")
    known = "tensorflow_datasets.core.features.image_feature.Image"
    features.write_text(features.read_text().replace(known, "my_features.Image"))
    with pytest.raises(hx.UserError, match=r"my_features\.Image.*would import"):
        sources.read_source("fashion_mnist", tfds_dir=tmp_path)
