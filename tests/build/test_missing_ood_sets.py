"""Downloads are announced, and a run goes on without the OOD sets that are not to be had."""

import json
import shutil
import sys
import warnings

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

import hyperspace_jax as hx
from hyperspace_jax.data import tfds_preparing
from hyperspace_jax.runs.folder import RunFolder
from tests import formats
from tests.helpers import ROOT, TWO_DEVICES, free_address, loaded, rewound, started, tiny_config

pytestmark = pytest.mark.slow

OPTIONS = {"epochs": 2, "batch_size": 4, "data.validation_fraction": 0.25, "data.tfds_dir": "tfds"}
OPTIONS |= {"data.name": "photos", "ood.detectors": "energy", "ood.keep": 0.5}
REAL_PREPARE = tfds.core.DatasetBuilder.download_and_prepare


@pytest.fixture(autouse=True)
def attempts(tmp_path, monkeypatch, capsys):
    """A machine with TensorFlow and no network. Gives each download, and what was said before."""

    def offline(builder, **options):
        if "_split_generators" in vars(builder):  # That of `formats.tfds_set`.
            return REAL_PREPARE(builder, **options)
        made.append((builder.name, capsys.readouterr().err))
        raise ConnectionError("Network is unreachable")

    made = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds_preparing, "_is_installed", lambda module: True)
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", offline)
    formats.class_folders(tmp_path / "photos")
    formats.class_folders(tmp_path / "data/iSUN", ["images"], 3)
    return made


def config(sets, **more):
    return tiny_config(OPTIONS | {"ood.sets": sets} | more)


def add_lsun(tmp_path):
    formats.class_folders(tmp_path / "data/LSUN", ["rooms"], 3)


def scored(results):
    return {name.split("/")[2] for name in results if name.endswith("/auroc")}


def recorded(workdir):
    return {name.rpartition("/")[2] for name in RunFolder(workdir).manifest().data.ood_sets}


def test_every_download_is_announced_before_the_first(attempts, monkeypatch):
    monkeypatch.setattr("hyperspace_jax.data.hub.load", lambda name: None)
    with pytest.raises(hx.UserError, match='Could not prepare the TFDS data set "cifar10"'):
        loaded(hx.get_config("hypstructure:cifar10", {"data.tfds_dir": "tfds"}), None)
    ((_, said),) = attempts
    for words in ("cifar10: 170 MB", "svhn_cropped: 1.6 GB", "dtd: 625 MB"):
        assert words in said
    assert "--config.ood.sets=[]" in said and config("[]").ood.sets == ()


@pytest.mark.parametrize(
    ("wrong", "fault"),
    [
        ({"ood.sets": "dtd,data/LSUM"}, "LSUM does not exist"),
        ({"ood.sets": "dtd,data/iSUN/imags"}, "imags does not exist"),
        ({"ood.sets": "dtd,places365_smal"}, 'Did you mean "places365_small"'),
        ({"ood.sets": "dtd,imagenet_resized/33x32"}, 'Did you mean "32x32"'),
        ({"ood.sets": "dtd,mnist:9.0.0"}, "no version 9.0.0"),
        ({"ood.sets": "dtd,data/LSUN,data/other/LSUN"}, 'two OOD sets are named "LSUN"'),
        ({"data.name": "data/tiny-imagenet-200"}, "does not exist. Get tiny"),
        ({"ood.detectors": ()}, "ood.sets has no effect"),
    ],
)
def test_a_mistake_is_an_error_before_any_download(attempts, wrong, fault):
    with pytest.raises(hx.UserError, match=fault):
        loaded(config("dtd", **wrong), None)
    assert not attempts


def test_without_tensorflow_a_set_is_left_out_and_no_download_is_announced(monkeypatch, capsys):
    monkeypatch.setattr(tfds_preparing, "_is_installed", lambda module: False)
    with pytest.warns(UserWarning, match=r"(?s)without the OOD sets dtd\..*needs tensorflow"):
        assert loaded(config("dtd"), None)[1].spec.ood_sets == ()
    assert "download" not in capsys.readouterr().err


def test_a_run_goes_on_without_sets_and_gains_them_later_without_training(tmp_path):
    asked = config("dtd,data/LSUN,data/iSUN")
    with pytest.warns(UserWarning) as caught:
        run = hx.train(asked, "run")
    (warning,) = (str(w.message) for w in caught if "OOD sets" in str(w.message))
    for words in ("dtd, LSUN.", "without training", "Network is unreachable", "ODIN"):
        assert words in warning
    assert scored(run.results) == recorded("run") == {"iSUN"}
    log = (tmp_path / "run/metrics.jsonl").read_bytes()
    add_lsun(tmp_path)
    formats.tfds_set(tmp_path / "tfds", "dtd", {"test": 1})
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)
    later = hx.train(asked, "run")
    assert scored(later.results) == recorded("run") == {"dtd", "LSUN", "iSUN"}
    assert later.evaluate() == pytest.approx(later.results, abs=1e-5)
    shutil.rmtree(tmp_path / "data/LSUN")
    with pytest.raises(hx.UserError, match=r"LSUN does not exist\. Get LSUN"):
        later.evaluate()
    with pytest.warns(UserWarning, match="without the OOD sets LSUN"):
        assert hx.train(asked, "run").results == pytest.approx(later.results, abs=1e-5)
    assert (tmp_path / "run/metrics.jsonl").read_bytes() == log


@pytest.mark.filterwarnings("ignore:Going on without")
def test_a_broken_run_resumes_whether_a_set_has_come_or_gone(tmp_path):
    asked = config("data/LSUN", **{"checkpoint.every_steps": 4})
    without = hx.train(asked, "without")
    add_lsun(tmp_path)
    come = hx.train(asked, rewound(tmp_path / "without", tmp_path / "come", without.step - 1))
    shutil.rmtree(tmp_path / "data/LSUN")
    gone = hx.train(asked, rewound(tmp_path / "come", tmp_path / "gone", without.step - 1))
    assert (scored(come.results), recorded("come")) == ({"LSUN"}, {"LSUN"})
    assert not recorded("gone") and gone.results == pytest.approx(without.results, abs=1e-5)


def test_a_sweep_tries_and_warns_once_and_gains_a_set_later(tmp_path, attempts):
    asked = config("dtd,data/LSUN")
    with warnings.catch_warnings(record=True, action="always") as caught:
        hx.sweep(asked, "sweep", seeds=[0, 1])
    assert len(attempts) == sum("OOD sets" in str(w.message) for w in caught) == 1
    add_lsun(tmp_path)
    with pytest.warns(UserWarning, match=r"without the OOD sets dtd\."):
        hx.sweep(asked, "sweep", seeds=[0, 1])
    runs = [hx.load_run(path.parent) for path in tmp_path.glob("sweep/**/run.json")]
    assert [scored(run.results) for run in runs] == [{"LSUN"}] * 2


def test_a_folder_of_the_first_release_needs_all_its_sets(tmp_path):
    asked = config("data/LSUN,data/iSUN")
    add_lsun(tmp_path)
    hx.sweep(asked, "sweep", seeds=[0])
    (path,) = tmp_path.glob("sweep/**/run.json")
    content = json.loads(path.read_text())
    content["splits_fingerprint"] = None  # As it is after the migration.
    path.write_text(json.dumps(content))
    assert scored(hx.train(asked, path.parent).results) == {"LSUN", "iSUN"}
    shutil.rmtree(tmp_path / "data/LSUN")
    fault = r"(?s)earlier release.*all its OOD sets.*Get LSUN"
    with pytest.raises(hx.UserError, match=fault):
        hx.sweep(asked, "sweep", seeds=[0])
    with pytest.raises(hx.UserError, match=fault):
        hx.train(asked, path.parent)
    assert json.loads(path.read_text()) == content


def test_hosts_with_a_disk_each_all_prepare_and_keep_the_sets_that_all_have(tmp_path):
    for host in "01":
        shutil.copytree(tmp_path / "photos", tmp_path / host / "photos")
        shutil.copytree(tmp_path / "data", tmp_path / host / "data")
    add_lsun(tmp_path / "0")
    formats.tfds_set(tmp_path / "download", "dtd", {"test": 1})
    code = f"""
import os, shutil, sys, time
from hyperspace_jax.distributed import hosts, launch
launch.connect("{free_address()}", 2, int(sys.argv[1]))
from jax.experimental import multihost_utils
from tensorflow_datasets.core.utils import gcs_utils
from hyperspace_jax.data import tfds_preparing
from tests.helpers import loaded, tiny_config
os.chdir(os.path.join({str(tmp_path)!r}, sys.argv[1]))

def build(name, root):
    time.sleep(3 * hosts.index())
    shutil.copytree("../download", root, dirs_exist_ok=True)

gcs_utils._is_gcs_disabled = True
tfds_preparing._is_installed, tfds_preparing._build = bool, build

def gather(values, real=multihost_utils.process_allgather):
    assert os.path.exists("../1/tfds/dtd"), "A collective would time out on the slower host."
    return real(values)

multihost_utils.process_allgather = gather
request, dataset = loaded(tiny_config({OPTIONS} | {{"ood.sets": "dtd,data/LSUN,data/iSUN"}}), None)
print(sorted(dataset.ood_sets), os.path.exists("tfds/dtd"), request.manifest.identity)
"""
    commands = [[sys.executable, "-c", code, host] for host in "01"]
    with started(*commands, env=TWO_DEVICES, cwd=ROOT) as both:
        (first, warned), (second, silent) = (host.communicate(timeout=120) for host in both)
    assert "['dtd', 'iSUN'] True" in first, warned
    assert first.splitlines()[-1] == second.splitlines()[-1]
    assert "without the OOD sets LSUN" in warned and "without the OOD sets" not in silent
