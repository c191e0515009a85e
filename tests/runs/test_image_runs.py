import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data import cache, folders, opening
from hyperspace_jax.data.images import Images, ResizeCrop
from tests.formats import class_folders, picture, write_image
from tests.helpers import assert_same_bits, rewound, stored_arrays, tiny_config

pytestmark = pytest.mark.slow

SAVING = {"checkpoint.every_steps": 3, "checkpoint.keep": 9, "epochs": 6}


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "photos" / "test", count=2, first=20)
    return class_folders(tmp_path / "photos" / "train").parent


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(opening, "_MAX_KEPT_BYTES", 0)


def test_streamed_files_train_as_their_arrays_do(photos, streamed, tmp_path):
    config = tiny_config({"epochs": 3, "augment.flip": True}, "distarc:images")
    run = hx.train(config, tmp_path / "files", data=photos)
    paths = sorted(photos.glob("train/*/*"))
    pixels = np.array([np.asarray(Image.open(p)) for p in paths])
    arrays = {"x_train": pixels, "y_train": [path.parent.name for path in paths]}
    other = hx.train(config, tmp_path / "arrays", data=arrays)
    assert_same_bits(stored_arrays(run.workdir), stored_arrays(other.workdir))
    np.testing.assert_array_equal(other.embed(paths), run.embed(pixels))


def test_a_stream_with_crops_and_views_resumes_exactly(photos, streamed, tmp_path):
    augment = {"crop_area": 0.3, "color": (0.4, 0.4, 0.4, 0.1), "gray_fraction": 0.2}
    config = tiny_config({"augment": augment, "loss.name": "supcon", **SAVING}, "distarc:images")
    whole = hx.train(config, tmp_path / "whole", data=photos)
    resumed = hx.train(config, rewound(whole.workdir, tmp_path / "resumed", 3), data=photos)
    assert_same_bits(stored_arrays(whole.workdir), stored_arrays(resumed.workdir))


def test_an_image_outside_the_checked_sample_is_named_and_loses_no_work(
    photos, streamed, tmp_path, monkeypatch
):
    monkeypatch.setattr(opening, "_SAMPLE", 2)
    (photos / "train" / "dog" / "dog_0002.png").write_text("")
    config = tiny_config({"epochs": 1, "data.image_size": 8}, "distarc:images")
    with pytest.warns(UserWarning, match=r"dog_0002.png cannot be read, so a grey one"):
        run = hx.train(config, tmp_path / "run", data=photos)
    assert "accuracy" in run.results
    with pytest.raises(hx.UserError, match=r"dog_0002.png cannot be read"):
        opening.framed(folders.unlabelled(photos / "train")[0], ResizeCrop(4, 4))


def test_workers_give_the_same_bits_to_a_script_with_no_guard(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import multiprocessing, pathlib
import numpy as np
from hyperspace_jax.data import crops, folders, images, workers
print("started")
found = folders.unlabelled(pathlib.Path("{photos}/train"))[0]
found = images.Images(found.store, found.positions, images.ResizeCrop(9, 9), (9, 9, 3))
draws = np.random.default_rng(0).uniform(size=(len(found), 2, *crops.DRAWS))
here = found.read(), found.read_crops(draws, 0.3)
images._MIN_FOR_WORKERS, workers.count = 0, lambda: 2
there = found.read(), found.read_crops(draws, 0.3)
print(all(map(np.array_equal, here, there)), len(multiprocessing.active_children()))
""")
    printed = subprocess.check_output([sys.executable, script], text=True, timeout=120)
    assert printed.split() == ["started", "True", "2"]


def test_a_large_set_is_checked_once(photos, streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_ROWS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (photos / "train" / "dog" / "dog_0002.png").write_text("")
    images, opened, real = folders.unlabelled(photos / "train")[0], set(), Images.read
    monkeypatch.setattr(Images, "read", lambda self: opened.update(self.positions) or real(self))
    for expected in (set(range(24)), {9}):
        with pytest.warns(UserWarning, match=r"Skipped 1 of 24.*dog_0002"):
            opening.framed(images, ResizeCrop(4, 4), skip=True)
        assert opened == expected
        opened.clear()


def test_folders_go_through_every_command(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    class_folders(photos / "train", count=14)
    np.savez("grey.npz", x_test=np.array([picture(9, 7, seed)[..., 0] for seed in range(5)]))
    class_folders(tmp_path / "far", ["x"], shape=(40, 30))
    chosen = {"ood.detectors": "knn(k=1)", "ood.sets": "far,grey.npz", "ood.keep": 0.5}
    run = hx.train(tiny_config(chosen, "distarc:images"), "run", data="photos")
    assert run.results["accuracy"] == 1
    assert {name.split("/")[2] for name in run.results if "auroc" in name} == {"far", "grey"}
    assert run.evaluate("photos/test")["accuracy"] == 1
    class_folders(class_folders(tmp_path / "untested" / "train").with_name("val"))
    with pytest.raises(hx.UserError, match="Give the folder of the split to evaluate"):
        run.evaluate("untested")

    write_image(
        tmp_path / "new" / "=large.png", np.kron(picture(12, 12, 314), np.ones((5, 5, 1), "B"))
    )
    (tmp_path / "new" / "!.jpg").write_text("")
    assert main(["predict", "run", "new", "--out=p.csv"]) == 2
    assert main(["predict", "run", "new", "--out=p.csv", "--skip-unreadable"]) == 0
    assert "Skipped 1 of 2" in capsys.readouterr().err
    assert (tmp_path / "p.csv").read_text().splitlines()[1].startswith("'=large.png,dog,")
    (detector,) = (tmp_path / "run" / "detectors").glob("*.npz")
    assert main(["flag", str(detector), "far", "--out=f.csv"]) == 0
    assert main(["embed", "run", "photos", "--out=e.npz"]) == 0
    assert np.load("e.npz")["id_test"][0] == "test/cat/cat_0020.png"
    assert main(["evaluate", "run", "--against=run"]) == 0


def test_a_run_on_real_numbers_refuses_image_files(finished_run, photos):
    with pytest.raises(hx.UserError, match="not trained on 8-bit images"):
        finished_run.embed(sorted(photos.glob("test/*/*")))
