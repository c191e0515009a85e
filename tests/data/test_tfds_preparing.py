"""What happens before and around a download. Nothing is downloaded."""

import configparser
import errno
import fcntl
import inspect
import os
import re
import sys
import threading
import time
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

import hyperspace_jax as hx
from hyperspace_jax.data import known, sources, tfds_folders, tfds_preparing
from hyperspace_jax.io import locks
from hyperspace_jax.options import recipes
from tests.helpers import ONE_DEVICE, ROOT, run_python, started

pytestmark = pytest.mark.slow

# As documented: the first operation takes the visible devices, which then cannot be changed.
TENSORFLOW = """
import types
__version__, visible, taken = "2.18.0", {"CPU", "GPU", "TPU"}, None

def set_visible_devices(devices, kind):
    if taken is not None:
        raise RuntimeError("Visible devices cannot be modified after being initialized")
    visible.discard(kind)

def constant(value):
    global taken
    taken = taken or sorted(visible)

config = types.SimpleNamespace(set_visible_devices=set_visible_devices)
dtypes = types.SimpleNamespace(DType=type("DType", (), {}))
"""
PREPARER = """
import os, pathlib, sys, time
sys.path.insert(0, {folder!r})
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils, lazy_imports_utils
gcs_utils._is_gcs_disabled = True
from hyperspace_jax.data import tfds_preparing
from hyperspace_jax.io import locks
locks._BEAT_SECONDS, folder = 0.05, pathlib.Path({folder!r})

{before}

def prepare(builder, **options):
    lazy_imports_utils.tensorflow.constant(0)
    (folder / f"began_{{os.getpid()}}").touch()
    while (folder / "hold").exists():
        time.sleep(0.02)
    builder.data_path.mkdir(parents=True)
    (builder.data_path / "features.json").touch()

tfds.core.DatasetBuilder.download_and_prepare = prepare
tfds_preparing.prepare(["mnist"], [], str(folder / "tfds"))
print(getattr(sys.modules.get("tensorflow"), "taken", "not imported"))
"""


@pytest.fixture(autouse=True)
def no_cloud_bucket(monkeypatch):
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)


def preparer(folder, before=""):
    (folder / "tensorflow.py").write_text(TENSORFLOW)
    return PREPARER.format(folder=str(folder), before=before)


@pytest.mark.parametrize(
    ("before", "taken"),
    [
        ("", ["CPU"]),
        ("import tensorflow", ["CPU"]),
        ("import tensorflow; tensorflow.constant(0)", ["CPU", "GPU", "TPU"]),
    ],
    ids=["unimported", "imported", "initialised"],
)
def test_tensorflow_takes_no_accelerator_unless_the_user_gave_it_one(tmp_path, before, taken):
    assert run_python(preparer(tmp_path, before)).strip() == str(taken)


def test_one_process_prepares_and_another_takes_over_when_it_dies(tmp_path):
    def began():
        return [int(path.name[6:]) for path in tmp_path.glob("began_*")]

    (tmp_path / "hold").touch()
    with started(*[[sys.executable, "-c", preparer(tmp_path)]] * 3, env=ONE_DEVICE) as processes:
        while not began():
            assert all(process.poll() is None for process in processes)
            time.sleep(0.05)
        (first,) = (process for process in processes if process.pid == began()[0])
        others = [process for process in processes if process is not first]
        for process in others:
            while "Waiting for another process" not in process.stderr.readline():
                assert began() == [first.pid] and process.poll() is None
        first.kill()
        first.wait()
        (tmp_path / "hold").unlink()
        printed = sorted(process.communicate(timeout=60)[0].strip() for process in others)
    assert printed == ["['CPU']", "not imported"] and len(began()) == 2


def test_with_no_file_locks_a_live_lease_is_awaited_and_a_dead_one_taken(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def wait():
        with locks.awaited(tmp_path, unless=lambda: False, notice=""):
            order.append("second")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.1)
    (tmp_path / ".lease").write_text("left by the dead")
    order, waiter = [], threading.Thread(target=wait, daemon=True)
    with locks.awaited(tmp_path, unless=lambda: False, notice=""):
        waiter.start()
        time.sleep(1)
        order.append("first")
    waiter.join(10)
    assert order == ["first", "second"]


def test_a_folder_that_nfs_remembers_as_absent_is_found(tmp_path, monkeypatch):
    (folder := tmp_path / "mnist" / "3.0.1").mkdir(parents=True)
    (folder / "features.json").touch()
    absent, stat, scandir = {folder.parent, folder}, os.stat, os.scandir

    def cached_stat(path, **options):
        if path in absent:
            raise FileNotFoundError(errno.ENOENT, "cached")
        return stat(path, **options)

    def listing(path):
        absent.difference_update(Path(entry) for entry in scandir(path))
        return scandir(path)

    monkeypatch.setattr(os, "stat", cached_stat)
    monkeypatch.setattr(os, "scandir", listing)
    assert tfds_folders.find("mnist:3.0.1", tmp_path) == folder


def test_cub_asks_for_opencv_before_its_download(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text(TENSORFLOW)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(tfds, "builder", lambda *_, **__: pytest.fail("began"))
    with pytest.raises(hx.UserError, match=r"needs cv2\. .*\.\[tensorflow\]"):
        sources.read_source("caltech_birds2011", tfds_dir=tmp_path / "tfds")


def test_all_that_the_recipes_builders_import_is_installed_and_checked():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert "scipy" in setup["options"]["install_requires"]
    assert "opencv-python-headless" in setup["options.extras_require"]["tensorflow"]
    configs = [hx.get_config(f"{p}:{n}") for p, named in recipes.papers().items() for n in named]
    names = {name for config in configs for name in (config.data.name, *config.ood.sets) if name}
    for name in filter(sources.is_tfds, names):
        builder = tfds.builder_cls(tfds_preparing.stored_as(name).partition("/")[0])
        source = inspect.getsource(inspect.getmodule(builder))
        lazy = {*re.findall(r"lazy_imports(?:\.|_utils import )(\w+)", source)}
        assert lazy - {"tensorflow", "scipy"} == {*known.IMPORTS.get(builder.name, ())} <= {"cv2"}
