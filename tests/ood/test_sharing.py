"""Detectors that are saved together keep the training embeddings once.

Never write `tests/stored/detectors_2` again. `python -m tests.ood.test_sharing FOLDER` made it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.evaluation.detectors import fit_each, plan, share_embeddings
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.ood.detector import save_sharing
from tests.helpers import ROOT, assert_close, blobs, labelled_dataset, reference, tiny_config

STORED = ROOT / "tests" / "stored" / "detectors_2"
BULKY = ["hac", "hac_react", "hac_ash", "hac_she", "knn", "nnguide", "gmm"]
DATA = reference("ood")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:A threshold needs")]


def write(folder):
    data = {name: np.abs(part) for name, part in blobs(train_rows=240).items()}
    names = [*BULKY, "entropy", "relative_mahalanobis", "unit_mahalanobis", "fdbd", "nci", "dice"]
    with tempfile.TemporaryDirectory() as out:
        hx.compare_detectors(data, out, detectors=names)
        shutil.copytree(Path(out) / "detectors", folder / "detectors")
    rows = np.abs(data["x_test"][:9] + np.random.default_rng(0).normal(size=(9, 6)))
    scores = {name: hx.ood.load(folder / f"detectors/{name}.npz").score(rows) for name in names}
    np.savez(folder / "answers.npz", rows=rows, **scores)


def header_of(path):
    return json.loads(str(np.load(path)["header"]))


def test_detectors_share_one_copy_and_get_back_every_array(tmp_path):
    # The last class has one example, and so no cone.
    data = {"x_train": DATA["features"], "y_train": np.r_[DATA["labels"][:-1], 7]}
    dataset = labelled_dataset(tiny_config({"data.validation_fraction": 0}), data)
    head = np.r_[DATA["weights"], np.zeros((1, 32))], np.r_[DATA["bias"], 0]
    specs = [*BULKY, "hac(normalize=true,correct_only=true)", "knn(shaping=scale)", "energy"]
    chosen = plan(specs, dataset, 32, keep=0.95)
    digest = share_embeddings(chosen, dataset, tmp_path)
    for name, detector in fit_each(chosen, EvalContext(dataset), head):
        save_sharing(detector, path := tmp_path / f"{name}.npz", digest)
        assert path.stat().st_size < data["x_train"].nbytes / 3
        jax.tree.map(np.testing.assert_array_equal, hx.ood.load(path), detector)
    (shared,) = tmp_path.glob("*.npy")
    np.testing.assert_array_equal(np.load(shared), data["x_train"])


def test_a_detector_stands_alone_if_sharing_saves_nothing_or_once_it_is_saved_anew(tmp_path):
    hx.compare_detectors({"x_train": DATA["features"]}, tmp_path, detectors=["knn", "ssd"])
    assert {path.name for path in (tmp_path / "detectors").iterdir()} == {"knn.npz", "ssd.npz"}
    hx.ood.load(STORED / "detectors/knn.npz").save(tmp_path / "alone.npz")
    answers = np.load(STORED / "answers.npz")
    assert_close(hx.ood.load(tmp_path / "alone.npz").score(answers["rows"]), answers["knn"], 1e-4)
    paths = tmp_path / "alone.npz", tmp_path / "detectors/knn.npz", STORED / "detectors/knn.npz"
    assert [header_of(path)["format_version"] for path in paths] == [3, 3, 2]


def test_a_stored_folder_gives_the_answers_that_it_gave():
    answers = dict(np.load(STORED / "answers.npz"))
    rows = answers.pop("rows")
    for name, expected in answers.items():
        assert_close(hx.ood.load(STORED / f"detectors/{name}.npz").score(rows), expected, 1e-4)


def test_missing_altered_or_misnamed_embeddings_are_refused(tmp_path):
    folder = shutil.copytree(STORED / "detectors", tmp_path / "copy")
    (shared,), path = folder.glob("*.npy"), folder / "knn.npz"

    def refused(message):
        with pytest.raises(hx.UserError, match=message):
            hx.ood.load(path)

    np.save(shared, np.load(shared)[::-1])
    refused(r"has changed since knn\.npz was saved")
    np.save(shared, np.array([print], object))
    refused("Python objects")
    shared.unlink()
    refused(f"needs the training embeddings in {shared.name}")
    assert hx.ood.load(folder / "entropy.npz").name == "entropy"
    header = json.dumps(header_of(path) | {"embeddings": "/../../other"})
    np.savez(path, **dict(np.load(path)) | {"header": header})
    refused("damaged")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
