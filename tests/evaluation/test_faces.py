import codecs
import contextlib
import itertools
import json
import os
import pickle

import numpy as np
import pytest
from sklearn.metrics import roc_curve

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data.faces import benchmarks, bins, pair_lists
from tests.formats import class_folders
from tests.helpers import real_data, tiny_config

pytestmark = pytest.mark.slow

LFW = "2\t1\nann\t1\t2\nann\t1\tbob\t2\nbob\t1\t3\nbob\t3\tcy\t1\n"
ENDS = [
    ("ann", 1),
    ("ann", 2),
    ("ann", 1),
    ("bob", 2),
    ("bob", 1),
    ("bob", 3),
    ("bob", 3),
    ("cy", 1),
]
PATHS = [f"{name}/{name}_{number:04d}.jpg" for name, number in ENDS]
TABLE = "First;Second;Linked\n" + "".join(
    f"{PATHS[2 * at]};{PATHS[2 * at + 1]};{word}\n" for at, word in enumerate(["same", "no"] * 2)
)


@pytest.fixture
def people(tmp_path):
    return class_folders(tmp_path / "people", ("ann", "bob", "cy"), 3)


def test_well_parted_pairs_are_all_right_although_thresholds_share_one_far():
    scores, same = np.tile([0.9, 0.1], 300), np.tile([True, False], 300)
    found = hx.metrics.verify(scores, same)
    assert (found.accuracy, found.spread, found.thresholds.tolist()) == (1, 0, [0.5] * 10)
    assert hx.metrics.tar_at_far(scores, same, far=0.001) == 1
    assert hx.metrics.tar_at_far(0 * scores, same, far=0.5) == 0


def test_a_fold_is_evaluated_at_the_threshold_of_the_others():
    found = hx.metrics.verify([1, 3, 11, 13], [0, 1, 0, 1], folds=["a", "a", "b", "b"])
    assert (found.accuracy, found.thresholds.tolist()) == (0.5, [12, 2])


@pytest.mark.parametrize("far", [0, 0.01, 0.07, 0.29, 0.5])
def test_tar_is_on_scikit_learns_curve(far):
    same = np.arange(200) % 2
    scores = np.random.default_rng(0).normal(same).round(1)
    false, true, _ = roc_curve(same, scores, drop_intermediate=False)
    assert hx.metrics.tar_at_far(scores, same, far=far) == true[false <= far].max()


def test_ranks_count_people_and_ties_count_against():
    gallery, names = [[1, 0], [1, 0.1], [9, 2], [0, 1], [0, 1]], list("aabcd")
    probes = [[1, 0], [1, 0], [0, 1]], list("abc")
    assert hx.metrics.match_ranks(*probes, gallery, names).tolist() == [1, 2, 2]
    assert hx.metrics.match_ranks(*probes, gallery, names, metric="euclidean").tolist() == [1, 4, 2]
    with pytest.raises(hx.UserError, match="row 0: 'e' is not in the gallery"):
        hx.metrics.match_ranks([[1, 0]], ["e"], gallery, names)


def test_lfws_list_has_ten_folds_of_600_pairs():
    listed = pair_lists.read(real_data("lfw_pairs.txt"))
    assert np.bincount(listed.folds).tolist() == [600] * 10
    assert np.bincount(listed.folds, listed.same).tolist() == [300] * 10
    assert listed.paths[0] == ("Abel_Pacheco/Abel_Pacheco_0001", "Abel_Pacheco/Abel_Pacheco_0004")


@pytest.mark.parametrize("text", [LFW, LFW.replace("\t", " "), "\r\n".join(PATHS), TABLE])
def test_each_kind_of_list_names_the_same_images(people, text):
    (people / "pairs.txt").write_text(text)
    pairs = benchmarks.read_pairs(people / "pairs.txt", None, lambda images: images)
    found = [pairs.images.store.name(at) for at in pairs.rows.ravel()]
    assert found == [str((people / path).with_suffix(".png")) for path in PATHS]
    assert (pairs.same.tolist(), pairs.people) == ([True, False] * 2, {"ann", "bob", "cy"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LFW.replace("cy\t1", "cy\t7"), "line 5: there is no image cy/cy_0007"),
        (LFW[:-11], "announces 4 pairs in its first line, but lists 3"),
        (LFW.replace("ann\t1\t2", "ann\t1"), "line 2 is neither"),
        ("\n".join(PATHS[:-1]), "line 7 has no partner"),
        (TABLE.replace("no", "same"), "4 pairs of one person and 0 of two"),
        ("", "is not a list of pairs"),
    ],
)
def test_a_bad_list_gets_its_line(people, text, message):
    (people / "pairs.txt").write_text(text)
    with pytest.raises(hx.UserError, match=message):
        benchmarks.read_pairs(people / "pairs.txt", None, lambda images: images)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("form", ["lists", "arrays", "scalars"])
def test_bin_files_are_read_however_they_were_pickled(tmp_path, protocol, form):
    images, same = [b"\xff\xd8\x00", b"", b"c", b"\x80"], [True, False]
    stored = images if form == "lists" else [np.frombuffer(x, np.uint8)[:, None] for x in images]
    flags = {"lists": same, "arrays": np.array(same), "scalars": list(np.array(same, ">i4"))}[form]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((stored, flags), protocol))
    found, found_same = bins.read(tmp_path / "a.bin")
    assert (found, found_same.tolist()) == (images, same)


def test_python_2_wrote_its_images_as_text(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\x80\x02](U\x02\xff\xd8U\x01ae]\x88a\x86.")
    assert bins.read(tmp_path / "a.bin")[0] == [b"\xff\xd8", b"a"]


def test_a_bin_file_cannot_run_code(tmp_path):
    class Call:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    made = str(tmp_path / "made")
    calls = [
        (os.mkdir, (made,)),
        (open, (made, "w")),
        (np.save, (made, 1)),
        (codecs.open, (made, "w")),
    ]
    for call in calls:
        (tmp_path / "a.bin").write_bytes(pickle.dumps(([Call(*call)] * 2, [True])))
        with pytest.raises(hx.UserError, match=r"asks to run.*Nothing in it was run"):
            bins.read(tmp_path / "a.bin")
    assert [path.name for path in tmp_path.iterdir()] == ["a.bin"]


def test_a_run_is_evaluated_on_faces_by_its_config_and_the_commands(people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (people / "pairs.txt").write_text(LFW)
    class_folders(tmp_path / "probes", ("ann", "cy"), 2, first=5)
    faces = {"verify": "people/pairs.txt", "gallery": "people", "probes": "probes", "flip": True}
    config = tiny_config({"faces": faces, "epochs": 2}, "distarc:images")
    with pytest.warns(UserWarning, match=r"1 people who are also in the training data \(cy\)"):
        run = hx.train(config, "run", data=class_folders(tmp_path / "train", ("cy", "di")))
    assert run.results["identification/rank1"] == 1
    with contextlib.chdir(people):
        assert run.evaluate() == pytest.approx(run.results, abs=1e-5)

    assert main(["verify", "run", "people/pairs.txt", "--flip", "--out=verified"]) == 0
    assert main(["identify", "run", "people", "probes", "--flip", "--out=identified"]) == 0
    for folder in ("verified", "identified"):
        results = json.loads((tmp_path / folder / "results.json").read_text())
        assert results and results.items() <= run.results.items()
    assert (tmp_path / "verified" / "verification.png").exists()
    assert main(["identify", "run", "probes", "people"]) == 2  # Bob is not in that gallery.


def test_training_on_30_people_beats_the_untrained_network_on_10_others(tmp_path):
    chosen = split_people(real_data("orl_faces"), tmp_path)
    chosen |= {"data.image_size": 32, "batch_size": 32, "data.validation_fraction": 0}
    chosen |= {"augment.shift": 2, "augment.flip": True, "logging.plots": False, "num_devices": 1}

    def accuracy(name, options):
        config = hx.get_config("distarc:images", chosen | options)
        run = hx.train(config, tmp_path / name, data=tmp_path / "train")
        return run.results["verification/orl/accuracy"]

    assert accuracy("trained", {"epochs": 20}) > accuracy("not", {"epochs": 1, "model.frozen": "*"})


def split_people(faces, folder):
    """Links the training people into `folder`, lists the others' pairs, and returns the options."""
    people = sorted(path.name for path in faces.iterdir())
    (folder / "train").mkdir(parents=True, exist_ok=True)
    for name in people[:30]:
        if not (folder / "train" / name).exists():
            (folder / "train" / name).symlink_to(faces / name)
    images = [f"{name}/{name}_{number:04d}.png" for name in people[30:] for number in range(1, 11)]
    pairs = [(a, b, int(a[:3] == b[:3])) for a, b in itertools.combinations(images, 2)]
    shuffled = [pairs[at] for at in np.random.RandomState(0).permutation(len(pairs))]
    chosen = [pair for kind in (0, 1) for pair in [p for p in shuffled if p[2] == kind][:450]]
    lines = ["first,second,linked", *(",".join(map(str, pair)) for pair in chosen)]
    (folder / "orl.csv").write_text("\n".join(lines))
    return {"faces.verify": str(folder / "orl.csv"), "faces.images": str(faces)}
